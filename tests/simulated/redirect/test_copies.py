"""Copies between the device and the host give what CUDA's give, by every route."""

import io
import types

import pytest
import torch

import torchport
from torchport.compat.kernels import registered
from torchport.core.runtime import Runtime

F64, aten, mac = torch.float64, torch.ops.aten, pytest.mark.sim_mps
VALUES = [0.5, 1.5, 2.5]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture(params=["cuda", "mps"])
def gpu(request):
    with torchport.enable("mps", written_for=request.param, quiet=True):
        yield request.param


def host(dtype=F64):
    return torch.full((3,), 8).to(dtype)


def assigned(target, index, value):
    target[index] = value
    return target


def holding(tensor):
    module = torch.nn.Module()
    module.register_buffer("x", tensor)
    return module


def loaded_into(module, x):
    module.load_state_dict({"x": x})
    return module.x


def foreach(target, x, **options):
    torch._foreach_copy_([target], [x], **options)
    return target


def by_default_on_host(x):
    with torch.device("cpu"):
        return torch.as_tensor(x, dtype=F64)


def widen(x):
    return x.to("cpu", torch.float64)


def scripted(function):
    """A copy, because torch remembers each function that it has compiled."""
    return torch.jit.script(types.FunctionType(function.__code__, globals()))


def reloaded(function):
    torch.jit.save(function, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


class Marked(torch.Tensor):
    pass


IN_PYTHON = {
    "to": widen,
    "to, by name": lambda x: x.to(device="cpu", dtype=F64),
    "to float": lambda x: x.to("cpu", float),
    "to a tensor": lambda x: x.to(host()),
    "to a tensor, not blocking": lambda x: x.to(host(), True),
    "to a tensor, by name": lambda x: x.to(tensor=host()),
    "to complex": lambda x: x.to(torch.device("cpu"), torch.complex128).real,
    "type": lambda x: x.type(torch.DoubleTensor),
    "type, by name": lambda x: x.type("torch.DoubleTensor"),
    "type_as": lambda x: x.type_as(host()),
    "copy_": lambda x: host().copy_(x),
    "copy_ into a subclass": lambda x: host().as_subclass(Marked).copy_(x),
    "copy_ from a subclass": lambda x: host().copy_(x.as_subclass(Marked)),
    "slice": lambda x: assigned(host(), slice(None), x),
    "element": lambda x: assigned(torch.tensor([0.5, 0, 2.5], dtype=F64), 1, x[1]),
    "tensor": lambda x: torch.tensor(x, dtype=F64, device="cpu"),
    "as_tensor": lambda x: torch.as_tensor(data=x, dtype=F64, device="cpu"),
    "as_tensor, by default": by_default_on_host,
    "asarray": lambda x: torch.asarray(x, dtype=F64, device="cpu"),
    "new_tensor": lambda x: host().new_tensor(x, device="cpu"),
    "sparse": lambda x: torch.sparse_coo_tensor([[0, 1, 2]], x, dtype=F64, device="cpu").to_dense(),
    "new_tensor, without options": lambda x: host().new_tensor(x),
    "new_tensor, with a dtype": lambda x: host(torch.float32).new_tensor(data=x, dtype=F64),
    "sparse, with a size": lambda x: torch.sparse_coo_tensor([[0, 1, 2]], x, (3,), dtype=F64, device="cpu").to_dense(),
    "compressed": lambda x: torch.sparse_csr_tensor([0, 3], [0, 1, 2], x, dtype=F64, device="cpu").values(),
    "module": lambda x: holding(x).to("cpu", F64).x,
    "state": lambda x: loaded_into(holding(host()), x),
    "vmap": lambda x: torch.vmap(widen)(x),
}
NATIVE = {
    "foreach": lambda x: foreach(host(), x),
    "slice_scatter": lambda x: torch.slice_scatter(host(), x),
    "select_scatter": lambda x: host()[None].select_scatter(x, 0, 0)[0],
    "aten.copy_": lambda x: aten.copy_(host(), x),
    "aten.copy": lambda x: aten.copy.default(host(), x),
    "aten._to_copy": lambda x: aten._to_copy.default(x, dtype=F64, device=torch.device("cpu")),
    "aten.to": lambda x: aten.to(x, "cpu", F64),
    "script": lambda x: scripted(widen)(x),
    "saved script": lambda x: reloaded(scripted(widen))(x),
    "trace": lambda x: torch.jit.trace(widen, x * 2, check_trace=False)(x),
}


@mac(torch="2.14")
def test_a_download_as_double(gpu):
    x = torch.tensor(VALUES, device=gpu)
    kernels = torch._C._dispatch_dump("aten::copy_")
    for route, download in IN_PYTHON.items():
        result = download(x)
        assert (result.tolist(), result.dtype, result.device.type) == (VALUES, F64, "cpu"), route
        result.zero_()  # or the next result might inherit the right values with the memory
    assert torch._C._dispatch_dump("aten::copy_") == kernels  # other copies stay as fast


@mac(torch="2.14")
@pytest.mark.parametrize("route", NATIVE)
def test_a_download_as_double_by_native_code(route, on_mps):
    assert NATIVE[route](torch.tensor(VALUES, device="cuda")).tolist() == VALUES


@mac(torch="2.14")
def test_a_compiled_download_as_double(on_mps):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: (x + 1).to("cpu", F64) - 1, backend="aot_eager")
    assert compiled(torch.tensor(VALUES, device="cuda")).tolist() == VALUES


@pytest.mark.parametrize("release", [pytest.param(each, marks=mac(torch=each)) for each in ("2.11", "2.13", "2.15")])
@pytest.mark.parametrize("policy", ["exact", "demote", "error"])
def test_on_each_release_and_under_each_policy(release, policy):
    with torchport.enable("mps", written_for="cuda", float64=policy, quiet=True):
        assert widen(torch.ones(20_000, device="cuda")).unique().tolist() == [1]
        assert widen(torch.arange(3, device="cuda")).tolist() == [0, 1, 2]
        rows = Runtime.active.events.as_json()["substitutions"]
    assert [(row["grade"], row["count"]) for row in rows if row["code"] == "staged-copy"] == [("same", 2)]


@mac(torch="2.14")
def test_a_download_as_float8(on_mps):
    assert torch.tensor(VALUES, device="cuda").to("cpu", torch.float8_e4m3fn).tolist() == VALUES


UPLOADS = {
    "to": lambda x, like: x.to(like.device, torch.float32),
    "to a tensor": lambda x, like: x.to(like),
    "type_as": lambda x, like: x.type_as(like),
    "type": lambda x, like: x.type(like.type()),
    "copy_": lambda x, like: like.copy_(x),
    "slice": lambda x, like: assigned(like, slice(None), x),
    "as_tensor": lambda x, like: torch.as_tensor(x, dtype=torch.float32, device=like.device),
    "aten.to": lambda x, like: aten.to.other(x, like),
    "then float": lambda x, like: x.to(like.device).float(),
}


@mac(torch="2.14")
@pytest.mark.parametrize("route", UPLOADS)
def test_the_gradient_of_an_upload_from_a_double(route, on_mps):
    x = torch.ones(3, dtype=F64, requires_grad=True)
    (UPLOADS[route](x, torch.zeros(3, device="cuda")) * torch.tensor(VALUES, device="cuda")).sum().backward()
    assert x.grad.tolist() == VALUES


@mac(torch="2.14")
def test_the_gradient_of_a_download_as_double(on_mps):
    x = torch.ones(3, device="cuda", requires_grad=True)
    (widen(x) * torch.tensor(VALUES, dtype=F64)).sum().backward()
    assert x.grad.tolist() == VALUES


@mac(torch="2.14")
@pytest.mark.parametrize("shape", ["scalar", "vector"])
def test_the_gradient_of_a_host_double_beside_the_device(shape, on_mps):
    def compute(device):
        x = torch.tensor(VALUES, device=device)
        weight = torch.tensor(2.0 if shape == "scalar" else [3.0, 2.0], dtype=F64, requires_grad=True)
        one = weight.reshape(-1)[-1]
        results = [x * one, one - x, x.half() / one, torch.where(x > 1, x, one), x.sum() * one, x.long().mul(one)]
        gradients = [torch.autograd.grad(each.sum(), weight, retain_graph=True)[0] for each in results]
        return [(each.dtype, each.tolist()) for each in results + gradients]

    assert compute("cuda") == compute("cpu")


def by_storage(target, source):
    target.untyped_storage().copy_(source.untyped_storage(), non_blocking=True)
    return target


def not_blocking(target, source):
    return target.copy_(source, non_blocking=True)


NOT_BLOCKING = {
    "copy_": not_blocking,
    "copy_, by position": lambda target, source: target.copy_(source, True),
    "to": lambda target, source: source.to(target.device, non_blocking=True),
    "to, by position": lambda target, source: source.to(target.device, None, True),
    "to a tensor": lambda target, source: source.to(target, True, False),
    "module": lambda target, source: holding(source).to(target.device, non_blocking=True).x,
    "type": lambda target, source: source.type(target.type(), non_blocking=True),
    "foreach": lambda target, source: foreach(target, source, non_blocking=True),
    "storage": by_storage,
    "aten": lambda target, source: aten.copy_.default(target, source, True),
    "script": lambda target, source: scripted(not_blocking)(target, source),
}


@pytest.mark.parametrize("route", NOT_BLOCKING)
def test_host_memory_has_been_read_or_written_when_a_copy_returns(route, gpu):
    source = torch.tensor(VALUES)
    uploaded = NOT_BLOCKING[route](torch.zeros(3, device=gpu), source)
    source.zero_()
    assert NOT_BLOCKING[route](host(torch.float32), uploaded).tolist() == VALUES


def test_pinned_buffers_with_streams_and_events(on_mps):
    staging, result = torch.empty(3, pin_memory=True), torch.zeros(2, 3).pin_memory()
    stream, done = torch.cuda.Stream(), torch.cuda.Event()
    for step in range(2):
        staging.fill_(step + 1)
        with torch.cuda.stream(stream):
            result[step].copy_(staging.cuda(non_blocking=True) * 2, non_blocking=True)
            done.record()
        done.synchronize()
    assert result.tolist() == [[2] * 3, [4] * 3]
    rows = Runtime.active.events.as_json()["substitutions"]
    assert [(row["grade"], row["count"]) for row in rows if row["code"] == "blocking-copy"] == [("slower", 4)]


@mac(torch="2.14")
@pytest.mark.parametrize(
    "store",
    [
        lambda target, x: assigned(target, slice(1, None), x),
        lambda target, x: [assigned(target, 1 + index, each) for index, each in enumerate(x)],
        lambda target, x: target[1:].copy_(x),
        lambda target, x: target[1:].copy_(x.float(), non_blocking=True),
        lambda target, x: foreach(target[1:], x),
        lambda target, x: aten.copy_(target[1:], x),
    ],
)
def test_a_download_to_an_odd_address(store, on_mps):
    for dtype in (torch.bfloat16, torch.bool, torch.int8):
        target = torch.zeros(4, dtype=dtype)
        store(target, torch.tensor([1, 0, 1], device="cuda").to(dtype))
        assert target.tolist() == [0, 1, 0, 1]


@mac(torch="2.14")
def test_verify_copies_rightly_too(on_mps):
    with torchport.verify(quiet=True) as verification:
        x = torch.tensor(VALUES, device="cuda")
        assert widen(x).tolist() == aten.copy_(host(), x).tolist() == not_blocking(host(), x).tolist() == VALUES
        assert assigned(torch.zeros(4, dtype=torch.bool), slice(1, None), x > 1).tolist() == [0, 0, 1, 1]
    assert not verification.findings


def test_mistakes_get_torchs_own_errors(on_mps):
    x = torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match="must match"):
        torch.zeros(2, dtype=F64).copy_(x)
    with pytest.raises(TypeError, match="must be bool"):
        host().copy_(x, non_blocking="yes")
    with pytest.raises(RuntimeError, match="Expected one of cpu"):
        x.to("nowhere", F64)


def test_an_override_sees_only_the_programs_call(on_mps):
    seen = []

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            return function(*args, **kwargs or {})

    target, x = host(torch.float32), torch.ones(3, device="cuda")
    with Watching():
        assigned(target.copy_(x), 0, 1).type_as(x)
    assert seen == ["copy_", "__setitem__", "type_as"]


def test_disable_removes_the_kernel():
    before = torch._C._dispatch_dump("aten::copy_"), registered("MPS")
    with torchport.enable("mps", written_for="cuda", quiet=True):
        aten.copy_(host(), torch.ones(3, device="cuda"))
        assert torch._C._dispatch_dump("aten::copy_") != before[0]
    assert (torch._C._dispatch_dump("aten::copy_"), registered("MPS")) == before
