"""Extensions with kernels only for the CPU. NumPy plays their C++: it takes only host memory, and writes unseen."""

import importlib.util
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import torchport
from torchport.core.runtime import Runtime

KINDS = {"cpu_only": "data_ptr", "portable": "", "metal": "data_ptr Metal.framework"}
LINKER_OPTION = "-Wl,-undefined,dynamic_lookup" if sys.platform == "darwin" else "-Wl,--no-as-needed"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, libraries = tmp_path_factory.mktemp("extensions"), Path(torch.__file__).with_name("lib")
    for kind, marks in KINDS.items():
        source = ["-x", "c", Path(__file__).with_name("extension.c"), f"-I{sysconfig.get_path('include')}"]
        linking = ["-shared", "-fPIC", LINKER_OPTION, f"-L{libraries}", "-lc10", "-o", folder / kind]
        subprocess.run(["g++", *source, f'-DMARKS="{marks}"', *linking], check=True)
    return folder


def accumulate(out, values):
    out.detach().numpy()[...] += values.detach().numpy()


class AddSquare(torch.autograd.Function):
    @staticmethod
    def forward(ctx, out, x):
        ctx.save_for_backward(x)
        ctx.mark_dirty(out)
        accumulate(out, x * x)
        return out

    @staticmethod
    def backward(ctx, upstream):
        return upstream, torch.from_numpy(2 * upstream.numpy() * ctx.saved_tensors[0].detach().numpy())


@pytest.fixture
def load(built, tmp_path, monkeypatch):
    library = torch.library.Library("sample", "FRAGMENT")

    def register_ops():
        library.define("add_square(Tensor out, Tensor x) -> Tensor")
        library.impl("add_square", AddSquare.apply, "CompositeImplicitAutograd")
        library.define("accumulate(Tensor out, Tensor values) -> ()")
        library.impl("accumulate", accumulate, "CPU")
        library.define("doubled(Tensor x) -> Tensor")
        library.impl("doubled", lambda x: torch.from_numpy(2 * x.numpy()), "CPU")

    def load(kernel=None, kind="cpu_only", as_library=False):
        monkeypatch.setattr(sys, "register_ops", register_ops, raising=False)
        monkeypatch.setattr(sys, "kernel", kernel, raising=False)
        path = shutil.copy(built / kind, tmp_path / "sample.so")  # a library's constructor runs once for each file
        if as_library:
            return torch.ops.load_library(path)
        spec = importlib.util.spec_from_file_location("sample", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    yield load
    sys.modules.pop("sample", None)
    torch.ops.loaded_libraries.discard(str(tmp_path / "sample.so"))
    library._destroy()


def check_add_square(function):
    x, base = (torch.arange(3.0, device="cuda", requires_grad=True) for _ in range(2))
    out = base * 10
    assert function(out, x).tolist() == out.tolist() == [0, 11, 24]
    assert_close(torch.autograd.grad(out.sum(), (base, x)), (torch.full_like(x, 10), 2 * x.detach()))


@pytest.mark.parametrize("as_library", [False, True])
def test_ops(on_mps, load, as_library):
    load(as_library=as_library)
    check_add_square(torch.ops.sample.add_square)
    out = torch.ones(2, device="cuda")
    torch.ops.sample.accumulate(out, torch.ops.sample.doubled(out))
    with torch.inference_mode():
        assert torch.ops.sample.add_square(out.clone(), out).tolist() == [12, 12]
    rows = {row["what"] for row in Runtime.active.events.as_json()["substitutions"] if row["code"] == "round-trip"}
    assert rows == {"sample::add_square", "sample::accumulate", "sample::doubled"}


def test_a_function_with_its_own_backward_pass(on_mps, load):
    check_add_square(load(AddSquare.apply).call)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_a_write_through_a_pointer_reaches_a_view_and_only_that(on_mps, load, dtype):
    whole, values = torch.zeros(2, 3, dtype=dtype, device="cuda"), torch.tensor([1, 2], dtype=dtype, device="cuda")
    load(accumulate).call(whole[:, 1], values=values)
    assert whole.tolist() == [[0, 1, 0], [0, 2, 0]]


def test_an_input_that_is_only_read_is_not_written(on_mps, load):
    x = torch.tensor([torch.nan, 1], device="cuda", requires_grad=True)
    repeated = x.expand(3, 2)  # which refuses writes
    first, rest = load(lambda tensors: (tensors[0], [tensors[0].sum(0), tensors[0].is_cpu])).call([repeated])
    assert first is repeated and rest[0].is_cuda and rest[0][1] == 3 and rest[1] is True


def test_a_parameter_is_updated_and_an_output_is_resized(on_mps, load):
    weight, out = torch.nn.Parameter(torch.ones(2, device="cuda")), torch.empty(0, device="cuda")
    load(lambda weight, out: accumulate(weight, out.resize_(2).fill_(3))).call(weight, out)
    assert (weight.tolist(), out.tolist(), weight.is_leaf) == ([4, 4], [3, 3], True)


def test_half_precision_is_widened_if_the_kernel_lacks_it(on_mps, load):
    def kernel(x):
        if x.dtype == torch.float16:
            raise RuntimeError("\"kernel\" not implemented for 'Half'")
        return x + 1

    x = torch.ones(2, dtype=torch.float16, device="cuda")
    assert_close(load(kernel).call(x), 2 * x)


@pytest.mark.parametrize("kind", KINDS)
def test_only_a_library_that_needs_the_host_is_staged(on_mps, load, kind):
    assert load(lambda x: x.is_cpu, kind).call(torch.ones(1, device="cuda")) == (kind == "cpu_only")


def test_what_was_loaded_before_enable_is_staged_until_disable(load):
    module = sys.modules["sample"] = load(AddSquare.apply)
    original = module.call
    with torchport.enable("mps", written_for="cuda", quiet=True):
        check_add_square(module.call)
        check_add_square(torch.ops.sample.add_square)
    assert module.call is original


def test_torch_clusters_nearest_takes_its_path_for_the_cpu(target, tmp_path, monkeypatch):
    (tmp_path / "torch_cluster.py").write_text(
        "import torch\n"
        "def nearest(x, y, batch_x=None):\n"
        "    assert not (x.is_cuda or batch_x.is_cuda) and x.dtype == torch.float32\n"
        "    return torch.from_numpy(abs(x.numpy()[:, None] - y.numpy()).argmin(1))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    nearest = importlib.import_module("torch_cluster").nearest
    del sys.modules["torch_cluster"]
    for device in ("cuda", "cpu"):
        x = torch.tensor([1, 5], dtype=torch.float16, device=device)
        found = nearest(x, x.flip(0), batch_x=x.long())
        assert (found.device.type, found.tolist()) == (device, [1, 0])
