"""Programs that work on a Mac with plain python, and that being shown CUDA could break."""

import importlib

import pytest
import torch
from projects import project  # noqa: F401

from torchport.core.errors import NotPortableError
from torchport.core.runtime import Runtime

GUARD = "import torch\ntry:\n import absent_ext as ext\nexcept ImportError:\n pass\n"
FUNCTION = "class Fused(torch.autograd.Function):\n @staticmethod\n def forward(ctx, x):\n  return ext.forward(x)\n"
CHOICE = "def double(x):\n assert x.is_cuda\n if {}:\n  return {}\n return x * 2\n"
DIRECT = CHOICE.format("x.is_cuda", "ext.forward(x)")
MISSING = {
    "unbound": GUARD + DIRECT,
    "None": GUARD.replace("pass", "ext = None") + CHOICE.format("x.device.type == 'cuda'", "ext.forward(x)"),
    "it fails to load": GUARD.replace("absent_ext", "broken") + DIRECT,
    "it fails to build": "from torch.utils.cpp_extension import load\ntry:\n ext = load('e', ['e.cu'])\n"
    "except Exception:\n ext = None\n" + DIRECT,
    "an autograd function": GUARD
    + FUNCTION
    + CHOICE.format("torch.cuda.is_available() and x.is_cuda", "Fused.apply(x)"),
    "another module": "from functions import fused\n" + CHOICE.format("x.is_cuda", "fused(x)"),
    "a question before the import": "import torch\ntorch.cuda.is_available()\n" + GUARD + DIRECT,
    "an import in the branch": "def double(x):\n if x.is_cuda:\n  from . import _C\n  return _C.f(x)\n return x * 2",
    "in place": GUARD + "def f(x): ext.f(x)\ndef double(x):\n if x.is_cuda: f(x)\n else: x.mul_(2)\n return x",
    "a flag": GUARD + "def double(x):\n fast = x.is_cuda\n return ext.forward(x) if fast else x * 2",
}


def rows():
    return {(row["what"], row["replacement"], row["grade"]) for row in Runtime.active.events.as_json()["substitutions"]}


def test_a_branch_that_needs_a_missing_extension_is_not_taken(project, target):  # noqa: F811
    project.write({"broken": "raise ImportError('libcudart')", "functions": GUARD + FUNCTION + "fused = Fused.apply"})
    for index, (name, source) in enumerate(MISSING.items()):
        project.write({f"sample{index}/__init__": source})
        doubled = importlib.import_module(f"sample{index}").double(torch.arange(2.0, device="cuda"))
        assert doubled.is_cuda and doubled.tolist() == [0, 2], name
    assert "the branches of sample0 that need a missing extension" in {row[0] for row in rows()}


@pytest.mark.parametrize(
    "source",
    [
        GUARD.replace("absent_ext", "present") + DIRECT,
        GUARD.replace("pass", "import present as ext") + DIRECT,
        GUARD + "def log(x, on=False):\n if on: ext.log(x)\n return x * 3\n" + CHOICE.format("x.is_cuda", "log(x)"),
        GUARD.replace("pass", "ext = None")
        + "def f(x):\n if ext is None: return x * 3\n return ext.forward(x)\n"
        + CHOICE.format("x.is_cuda", "f(x)"),
    ],
)
def test_a_branch_that_can_run_is_taken(project, on_mps, source):  # noqa: F811
    sample = project.run(source, present="def forward(x): return x * 3")
    assert sample.double(torch.ones(1, device="cuda")).item() == 3


MAIN = "def main():\n ext.start()\n return torch.ones(1).cuda()\n"
LEAVES = (
    "def run(kernel_size=3):\n if not torch.cuda.is_available():\n  return {}\n import absent_plots\n return {}\nrun()"
)


@pytest.mark.parametrize(
    "source",
    [
        "if torch.cuda.is_available():\n main()\nelse:\n print('no GPU')",
        "device = torch.ones(1).cuda().device\nif device.type == 'cuda':\n main()\nelse:\n print('no GPU')",
        "if torch.ones(1).to(0).is_cuda:\n main()",
        "def on_cpu(): return torch.ones(1)\nresult = main() if torch.cuda.is_available() else on_cpu()",
        LEAVES.format(1, 0),
        LEAVES.format("", "kernel_size"),
    ],
)
def test_a_missing_import_does_not_make_the_whole_program_be_skipped(project, on_mps, source):  # noqa: F811
    with pytest.raises((NameError, ModuleNotFoundError)):
        project.run(GUARD + MAIN + source)


def test_only_an_extension_is_skipped_without_an_alternative(project, on_mps):  # noqa: F811
    source = "import torch\nif torch.cuda.is_available():\n import {}\n raise AssertionError"
    project.run(source.format("absent_cuda"))
    project.write({"forgetful": source.format("absent_plotting")})
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("forgetful")


def test_reserving_memory_keeps_the_program_on_the_gpu(project, on_mps):  # noqa: F811
    source = """
        import torch
        def occupy_memory(): torch.empty(8, device="cuda")
        on_gpu = False
        if torch.cuda.is_available():
            occupy_memory()
            on_gpu = True
        """
    assert project.run(source).on_gpu


PROBE = """
    import torch
    try:
        {}torch.mps.current_allocated_memory()
        kind = "mps"
    except RuntimeError:
        kind = "cuda"
    """
BACKEND = (
    "import torch\nfrom .probe import kind\nseen = getattr(torch, kind).is_available(), torch.ones(1).to(kind).device"
)


def test_a_library_that_probes_for_mps_is_not_contradicted(project, target):  # noqa: F811
    library = project.run("import library", **{"library/__init__": BACKEND, "library/probe": PROBE.format("")}).library
    kind = "mps" if target == "mps" else "cuda"
    assert library.seen == (True, torch.device(kind, 0))
    assert torch.cuda.is_available()


@pytest.mark.parametrize(
    ("start", "sees_mps"),
    [
        ("try:\n torch.zeros(1, device='mps')\n kind = 'mps'", True),
        ("try:\n torch.mps.synchronize()\n kind = 'mps'", True),
        ("try:\n torch.mps.empty_cache()", False),
        ("try:\n torch.mps.empty_cache()\n cleared = True", False),
        ("try:\n torch.mps.manual_seed(0)\n seed = 0", False),
        ("import time\ntry:\n torch.mps.synchronize()\n start = time.time()", False),
        ("try:\n torch.mps.synchronize()  # so that ready = True\n pass", False),
        ("first = torch.cuda.is_available()\ntry:\n torch.ones(1).to('mps')\n kind = 'mps'", False),
    ],
)
def test_other_probes_count_if_they_come_first_and_choose(project, on_mps, start, sees_mps):  # noqa: F811
    source = f"import torch\n{start}\nexcept RuntimeError:\n pass\nseen = torch.backends.mps.is_available()"
    assert project.run(source).seen == sees_mps


def test_a_reading_of_mps_memory_is_no_probe(project, target):  # noqa: F811
    assert project.run(PROBE.format("used = ") + "shown = torch.cuda.is_available()").shown


METAL = "def memory_efficient_attention(q, k, v): return q.device.type"


@pytest.mark.parametrize(
    "sign",
    [{"xformers/kernels.metal": ""}, {"xformers/a": "torch.mps.compile_shader"}, {"mslk/attention.metallib": ""}],
)
def test_an_installed_package_with_metal_kernels_is_used(project, target, sign):  # noqa: F811
    project.install("xformers", {"xformers/__init__": "", "xformers/ops": METAL, **sign}, requires="mslk>=1")
    x = torch.ones(1, 2, 1, 4, device="cuda")
    out = project.run("import xformers.ops").xformers.ops.memory_efficient_attention(x, x, x)
    assert out == "mps" if target == "mps" else torch.equal(out, x)


def test_ctranslate2_runs_on_the_cpu(project, on_mps):  # noqa: F811
    mock = '''
        def get_cuda_device_count(): return 0
        def get_supported_compute_types(device, device_index=0): return {"cpu": {"float32", "int8_float32"}}[device]
        class Whisper:
            def __init__(self, path, device="cpu", *, device_index=0, compute_type="default", flash_attention=False):
                """(model_path: str, device: str)"""
                self.given = path, device, device_index, compute_type, flash_attention
        '''
    library = project.run("import ctranslate2", ctranslate2=mock).ctranslate2
    model = library.Whisper("cuda", device="cuda", device_index=[0, 1], compute_type="float16", flash_attention=True)
    assert model.given == ("cuda", "cpu", 0, "float32", False)
    assert library.Whisper("m", "cuda", compute_type={"cuda": "int8_float16"}).given[1:4] == ("cpu", 0, "int8_float32")
    assert library.Whisper("m", "cpu", compute_type="float16").given[3] == "float16"
    assert "float32" in library.get_supported_compute_types("cuda")
    assert ("CTranslate2's compute type float16", "float32", "differs") in rows()


def test_onnxruntime_uses_its_other_providers(project, on_mps):  # noqa: F811
    mock = """
        def get_available_providers(): return ["CPUExecutionProvider"]
        class InferenceSession:
            def __init__(self, path, sess_options=None, providers=None, provider_options=None):
                self.given = providers, provider_options
        class IOBinding:
            def bind_output(self, name, device_type="cpu", device_id=0, buffer_ptr=None): return device_type, device_id
        """
    library = project.run("import onnxruntime", onnxruntime=mock).onnxruntime
    cuda, session = "CUDAExecutionProvider", library.InferenceSession
    assert session("m", providers=[(cuda, {"device_id": 0})]).given == (["CPUExecutionProvider"], None)
    assert session("m", None, [cuda, "CoreML"], [{"a": 1}, {"b": 2}]).given == (["CoreML"], [{"b": 2}])
    assert library.IOBinding().bind_output("y", "cuda", 1) == ("cpu", 0)
    with pytest.raises(NotPortableError, match=r"cannot use the address of a tensor on mps.*session\.run"):
        library.IOBinding().bind_output("y", "cuda", buffer_ptr=64)


def test_faiss_keeps_its_index_on_the_cpu(project, target):  # noqa: F811
    mock = """
        from copy import deepcopy as clone_index
        METRIC_INNER_PRODUCT, METRIC_L2 = 0, 1
        def get_num_gpus(): return 0
        class Index: ...
        class Kmeans: ...
        IndexBinary = IndexIVFPQ = ParameterSpace = Kmeans
        class IndexIVFFlat(Index):
            def __init__(self, *given): self.given = given
        class IndexFlat(Index):
            def __init__(self, d, metric): self.d, self.metric = d, metric
        """
    utils = """
        import faiss
        def search(self, x, out=None):
            assert x.device.type == "cpu"
            return x + 1, x * 2 if out is None else out.copy_(x * 2)
        faiss.Index.search = search
        """
    files = {"faiss/__init__": mock, "faiss/contrib/__init__": "", "faiss/contrib/torch_utils": utils}
    faiss = project.run("import faiss.contrib.torch_utils", **files).faiss
    options = faiss.GpuClonerOptions()
    options.useFloat16 = True
    index = faiss.GpuIndexFlatIP(faiss.StandardGpuResources(), 8)
    copy = faiss.index_cpu_to_all_gpus(index, co=options)
    assert copy is not index and (copy.d, copy.metric) == (8, faiss.METRIC_INNER_PRODUCT)
    assert ("faiss's float16 on the GPU", "float32", "differs") in rows()
    inverted = faiss.GpuIndexIVFFlat(faiss.StandardGpuResources(), index, 8, 100, faiss.METRIC_INNER_PRODUCT)
    assert inverted.given == (index, 8, 100, faiss.METRIC_INNER_PRODUCT)
    x, out = torch.full((1,), 3.0, device="cuda"), torch.zeros(1, device="cuda")
    first, second = index.search(x, out=out)
    assert first.is_cuda and second is out and (first.item(), out.item()) == (4, 6)


@pytest.mark.parametrize("decoupled", [True, False])
def test_deepspeed_s_adam_needs_no_compiler(project, on_mps, decoupled):  # noqa: F811
    builder = "class CPUAdamBuilder:\n def load(self): raise RuntimeError('Ninja is required')"
    project.write({"deepspeed/__init__": "", "deepspeed/ops/adam/cpu_adam": builder})
    ops = importlib.import_module("deepspeed.ops.adam.cpu_adam").CPUAdamBuilder().load()
    torch.manual_seed(0)
    want = torch.randn(5, requires_grad=True)
    weight, mean, square = want.detach().cuda(), torch.zeros(5).cuda(), torch.zeros(5).cuda()
    reference = (torch.optim.AdamW if decoupled else torch.optim.Adam)([want], 0.1, (0.8, 0.9), 1e-3, 0.2)
    ops.create_adam(0, 0.1, 0.8, 0.9, 1e-3, 0.2, decoupled, False)
    for step in range(1, 4):
        want.grad = torch.randn(5)
        ops.adam_update(0, step, 0.1, 0.8, 0.9, 1e-3, 0.2, True, weight, want.grad.cuda(), mean, square)
        reference.step()
    torch.testing.assert_close(weight.cpu(), want.detach())


def test_deepspeed_s_outline_of_an_accelerator_is_completed(project, on_mps):  # noqa: F811
    outline = "class MPS_Accelerator:\n def communication_backend_name(self): ..."
    project.write({"deepspeed/__init__": "", "deepspeed/accelerator/mps_accelerator": outline})
    accelerator = importlib.import_module("deepspeed.accelerator.mps_accelerator").MPS_Accelerator()
    assert accelerator.communication_backend_name() == "gloo"
    assert accelerator.FloatTensor([2]).is_cuda and accelerator.ByteTensor(2, 3).shape == (2, 3)
    assert accelerator.total_memory() == torch.cuda.mem_get_info()[1]
