import sys
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch._dynamo
from snapshots import differences, snapshot

import torchport


def use_everything():
    with torch.autocast("cuda"):
        layer = torch.nn.Linear(2, 2).cuda()
        layer(torch.ones(1, 2, device="cuda")).sum().backward()
    torch.ones(2, dtype=torch.float64).cuda().sum().item()
    torch.backends.cuda.enable_math_sdp(True)
    torch.set_default_tensor_type(torch.cuda.FloatTensor)


@pytest.mark.parametrize("device", ["mps", "cpu"])
def test_disable_puts_everything_back(device):
    for _ in range(2):  # the first round imports what torch itself loads lazily
        before = snapshot()
        with torchport.enable(device, written_for="cuda", quiet=True):
            use_everything()
            assert len(differences(before, snapshot())) > 100
    assert differences(before, snapshot()) == []
    assert torch.ones(1).device.type == "cpu" and not torch.cuda.is_available()
    with pytest.raises(AssertionError, match="not compiled with CUDA"):
        torch.ones(1).cuda()


@pytest.mark.parametrize("cycles", [20, pytest.param(1000, marks=pytest.mark.slow)])
def test_cycles_leave_nothing_behind(cycles):
    torchport.enable("mps", written_for="cuda", quiet=True)
    torchport.disable()
    before = snapshot()
    for _ in range(cycles):
        torchport.enable("mps", written_for="cuda", quiet=True)
        assert torch.ones(1, device="cuda").is_cuda
        torchport.disable()
    assert differences(before, snapshot()) == []


def test_enable_twice(on_mps):
    zeros = torch.zeros
    with torchport.enable():
        assert torch.zeros is zeros
    assert torch.zeros(1, device="cuda").is_cuda
    with pytest.raises(torchport.TorchportError, match=r"already on with device='mps'.*disable\(\)"):
        torchport.enable("cpu")


def test_names_imported_before_and_during(monkeypatch):
    library = types.ModuleType("library")
    monkeypatch.setitem(sys.modules, "library", library)
    exec("from torch import zeros\nfrom torch.cuda import is_available", vars(library))
    with torchport.enable("mps", written_for="cuda", quiet=True):
        assert library.is_available() and library.zeros(1, device="cuda").is_cuda
        ones, device_count = torch.ones, torch.cuda.device_count
    assert library.zeros is torch.zeros and device_count() == 0
    with pytest.raises(AssertionError, match="not compiled with CUDA"):
        ones(1, device="cuda")


def test_32_threads(target):
    def train(seed):
        with torch.cuda.stream(side := torch.cuda.Stream()), torch.autocast("cuda", enabled=bool(seed % 2)):
            weight = torch.full((4, 4), float(seed), device="cuda", requires_grad=True)
            for _ in range(20):
                (product := torch.ones(4, 4).cuda() @ weight).sum().backward()
            return weight.grad[0, 0].item(), product.dtype, product.is_cuda, torch.cuda.current_stream() == side

    with ThreadPoolExecutor(32) as pool:
        results = list(pool.map(train, range(32)))
    assert results == [(80, torch.float16 if seed % 2 else torch.float32, True, True) for seed in range(32)]


def test_missing_private_name_disables_only_its_feature(monkeypatch):
    monkeypatch.delattr(torch.cuda.nvtx, "_nvtx")
    start = torch.autograd.profiler.emit_nvtx.__enter__
    with torchport.enable("mps", written_for="cuda", quiet=True):
        assert torch.autograd.profiler.emit_nvtx.__enter__ is start
        assert torch.ones(1).cuda().is_cuda


def test_auto_covers_children_and_reports_at_exit(python):
    child = "import torch; torch.cuda.nvtx.mark(str(torch.ones(1).cuda()))"
    code = f"import torchport.auto, subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    done = python("-c", code, env={"TORCHPORT_DEVICE": "sim"})
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("running on mps") == 1 and "1x  NVTX range" in done.stderr
