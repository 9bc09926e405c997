"""A finding's program fails on the device, and works under `run` exactly where `lint` says so."""

import zipfile

import pytest
import torch

import torchport
from torchport.lint.engine import lint

PRELUDE = "import numpy as np\nimport torch\nx = torch.ones(2)\n"
SEED_CUDA = "if torch.cuda.is_available(): torch.cuda.manual_seed(1)"
OPTIONS = "import argparse\np = argparse.ArgumentParser()\n"
PROGRAMS = [
    ("TP001", "x.cuda()"),
    ("TP001", "x.to({}.get('device', 'cuda'))"),
    ("TP001", "x.to('cuda:1')"),
    ("TP001", "list(map(torch.Tensor.cuda, [x]))"),
    ("TP002", "assert not x.to('cuda' if torch.cuda.is_available() else 'cpu').is_cpu"),
    ("TP003", "def f(use_cuda=True):\n    return x.cuda() if use_cuda else x\nf()"),
    ("TP004", "y = x.to(0)\n(y.cpu().numpy() if y.is_cuda else y.numpy())"),
    ("TP005", "device = 'cpu'\ndevice.type"),
    ("TP006", "torch.cuda.FloatTensor(2)"),
    ("TP007", "y = x.to(0)[None]\nwith torch.autocast('cuda'):\n    assert (y @ y.T).dtype == torch.float16"),
    ("TP008", "torch.cuda.synchronize()"),
    ("TP009", "torch.cuda.Event()"),
    ("TP010", "def f():\n    torch.cuda.manual_seed(1)\n    return torch.rand(4, device=0)\nassert f().equal(f())"),
    ("TP013", "torch.from_numpy(np.linspace(0, 1, 3)).to(x.to(0).device)"),
    ("TP013", "m = torch.nn.Identity()\nm.register_buffer('b', x.double())\nm.to(0)"),
    ("TP014", "torch.mode(x.to(0))"),
    ("TP015", "if x.to(0).is_mps:\n    raise ValueError('mps has no bfloat16')"),
    ("TP016", "import vllm"),
    ("TP017", "assert torch.cuda.is_available()"),
    ("TP018", "torch.cuda.get_device_name()"),
    ("TP018", "torch.cuda.set_device(1)"),
    ("TP018", "torch.cuda.utilization()"),
    ("TP018", "torch.cuda.reset_peak_memory_stats(1)"),
    ("TP018", "torch.cuda.set_per_process_memory_fraction(1.0, 1)"),
    ("TP018", "gpu = 1\ntorch.cuda.get_rng_state(gpu)"),
    ("TP001", "gpu = 1\nx.to('cuda:' + str(gpu))"),
    ("TP001", "gpu = 0\nx.cuda(gpu)"),
    ("TP001", f"{OPTIONS}p.add_argument('--gpu', default='1')\nargs = p.parse_args([])\nx.to('cuda:' + args.gpu)"),
    ("TP006", "torch.cuda.FloatTensor(2, device=1)"),
    ("TP008", "torch.cuda.synchronize(1)"),
    ("TP009", "torch.cuda.Stream(device=1)"),
    ("TP009", "torch.cuda.Event(interprocess=True).ipc_handle()"),
    ("TP019", "4 // torch.cuda.device_count()"),
    ("TP024", f"def f():\n    {SEED_CUDA}\n    return torch.rand(4, device=0)\nassert f().equal(f())"),
]
if torch.__version__ < "2.14":
    PROGRAMS += [("TP020", "x.pin_memory()"), ("TP020", "torch.zeros(2, pin_memory=True)")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("code", "program"), PROGRAMS)
def test_the_verdict_is_what_happens(tmp_path, code, program):
    def works():
        try:
            exec(PRELUDE + program, {"__name__": "program"})
        except Exception:
            return False
        return True

    (tmp_path / "a.py").write_text(PRELUDE + program)
    (finding,) = lint([str(tmp_path)]).findings
    assert finding.code == code and not works()
    with torchport.enable(device="mps", written_for="cuda", quiet=True):
        assert works() == (finding.under_run.verdict == "handled" or "--written-for cuda" in finding.under_run.note)
    if finding.under_run.verdict == "partly":
        with torchport.enable(device="mps", written_for="cuda", quiet=True, gpus=2):
            assert works()


@pytest.mark.parametrize("saved_on", [0, 1])
def test_a_checkpoint_loads_with_as_many_gpus_as_the_note_says(tmp_path, saved_on):
    (tmp_path / "a.py").write_text("import torch\ntorch.load(path)")
    (finding,) = lint([str(tmp_path)]).findings
    assert finding.under_run.note.endswith("if the first GPU saved it, else with --gpus")
    torch.save(torch.ones(2), tmp_path / "host.pt")
    with zipfile.ZipFile(tmp_path / "host.pt") as host, zipfile.ZipFile(tmp_path / "gpu.pt", "w") as gpu:
        for name in host.namelist():
            gpu.writestr(name, host.read(name).replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:%d" % saved_on))
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load(tmp_path / "gpu.pt")
    with torchport.enable(device="mps", written_for="cuda", quiet=True, gpus=saved_on + 1):
        assert torch.load(tmp_path / "gpu.pt").is_cuda
