"""What a program registers for CUDA, and its test of whether CUDA has started."""

import gc
import importlib.util
import pickle
import uuid

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import get_device_states, set_device_states
from torch.utils.flop_counter import FlopCounterMode


@pytest.fixture
def library(target):
    with torch.library._scoped_library(f"sample_{uuid.uuid4().hex}", "FRAGMENT") as made:
        made.define("square(Tensor x) -> Tensor")
        made.impl("square", lambda x: x * x, "CompositeExplicitAutograd")
        made.op = getattr(torch.ops, made.ns).square
        yield made


def half(device="cuda"):
    return torch.full((1,), 300.0, device=device, dtype=torch.float16)


def test_an_autocast_rule_casts_gpu_inputs_under_cuda_autocast_only(library):
    torch.library.register_autocast(library.op.default, "cuda", torch.float32, lib=library)
    with torch.autocast("cuda"):
        assert library.op(half()).item() == 90000
        assert library.op(half("cpu")).dtype == torch.float16
    with torch.autocast("cpu"):
        assert library.op(half()).dtype == torch.float16
    assert library.op(half()).dtype == torch.float16


def test_the_rule_of_a_decorated_op_reaches_lists(target):
    @torch.library.custom_op(f"sample::product_{target}", mutates_args=())
    def product(factors: list[torch.Tensor]) -> torch.Tensor:
        return factors[0] * factors[1]

    product.register_autocast("cuda", torch.float32)
    with torch.autocast("cuda"):
        assert product([half(), half()]).item() == 90000


def test_a_written_out_autocast_kernel(library):
    def in_float32(x):
        with torch.autocast("cuda", enabled=False):
            return library.op(x.float())

    library.impl("square", in_float32, "AutocastCUDA")
    with torch.autocast("cuda"):
        assert library.op(half()).item() == 90000
        assert (half()[None] @ half()[None].float() / 300).dtype == torch.float16  # autocast is still on


def test_an_autograd_kernel(library):
    library.impl("square", lambda x: x + (x * x - x).detach(), "AutogradCUDA")
    x = torch.tensor([3.0], device="cuda", requires_grad=True)
    library.op(x).backward()
    assert x.grad.item() == torch.func.grad(lambda y: library.op(y).sum())(x.detach()).item() == 1


@pytest.mark.parametrize("for_host", ["CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd"])
@pytest.mark.parametrize("order", [1, -1])
def test_each_side_gets_its_own_kernel(library, for_host, order):
    library.define("pick(Tensor x) -> Tensor")
    for key, kernel in [("CUDA", lambda x: x * 2), (for_host, lambda x: x * 3)][::order]:
        library.impl("pick", kernel, key)
    pick, host = getattr(torch.ops, library.ns).pick, torch.ones(1, requires_grad="Implicit" in for_host)
    assert pick(torch.ones(1, device="cuda")).item() == 2 and pick(host).item() == 3
    assert pick(torch.ones(1, device="cuda", dtype=torch.float64)).item() == 2
    if host.requires_grad:
        assert torch.autograd.grad(pick(host), host)[0].item() == 3


def test_an_autograd_kernel_leaves_the_host_alone(library):
    library.impl("square", lambda x: x + 1, "AutogradCUDA")
    assert library.op(torch.ones(1, device="cuda")).item() == 2 and library.op(torch.ones(1)).item() == 1


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
@pytest.mark.parametrize("ending", ["destroyed", "collected"])
def test_a_replaced_aten_kernel_serves_the_gpu_while_its_library_lives(target, ending):
    def doubled(keys, *args, **kwargs):
        return present.call_boxed(keys, *args, **kwargs) * 2

    x, host = torch.ones(2, 2, device="cuda"), torch.ones(2, 2)
    present, made = torch.library.get_kernel("aten::mm", "CUDA"), torch.library.Library("aten", "IMPL")
    made.impl("mm", doubled, "CUDA", with_keyset=True)
    assert (x @ x)[0, 0].item() == 4 and (host @ host)[0, 0].item() == 2
    if ending == "destroyed":
        made._destroy()
    del made
    gc.collect(1)
    assert (x @ x)[0, 0].item() == 2


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_a_fallthrough_takes_an_aten_op_out_of_autocast(target):
    x = torch.ones(1, 2, 2, device="cuda")
    with torch.library._scoped_library("aten", "IMPL") as made:
        made.impl("bmm", torch.library.fallthrough_kernel, "AutocastCUDA")
        with torch.autocast("cuda"):
            assert torch.bmm(x, x).dtype == torch.float32
    with torch.autocast("cuda"):
        assert torch.bmm(x, x).dtype == torch.float16


def test_an_autocast_kernel_that_python_did_not_see_registered(library):
    def as_in_cpp(x):
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCUDA)):
            return library.op(x.float() if torch._C.TensorBase.is_cuda.__get__(x) else x) / 3

    library.m.impl("square", "AutocastCUDA", as_in_cpp, False)
    with torch.autocast("cuda"):
        assert library.op(half()).item() == 30000 and library.op(half("cpu")).dtype == torch.float16


def test_a_cpp_autocast_kernel_casts_with_gradients_and_under_modes(target):
    from torchport.redirect.context import Redirect
    from torchport.redirect.registrations.carriers import call_as_on_cuda

    kernel = torch.library.get_kernel.__wrapped__("aten::mm", "AutocastCUDA").call_boxed
    x = torch.ones(2, 2, device="cuda", requires_grad=True)
    with FlopCounterMode(display=False) as counter:
        product = call_as_on_cuda(Redirect.active, kernel, (x, x), {})
    product.sum().backward()
    assert (type(product), product.dtype, product.is_cuda) == (torch.Tensor, torch.float16, True)
    assert x.grad.tolist() == [[4, 4], [4, 4]] and counter.get_total_flops() == 16


def test_recurrent_layers_follow_cudnn_to_float16(target):
    layer, x = torch.nn.GRU(2, 2).cuda(), torch.ones(3, 1, 2, device="cuda")
    with torch.autocast("cuda", dtype=torch.bfloat16):
        assert layer(x)[0].dtype == torch.float16
        with torch.backends.cudnn.flags(enabled=False):
            assert layer(x)[0].dtype == torch.bfloat16


def test_autocast_works_under_a_dispatch_mode(target):
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cpu"), torch.autocast("cuda"), FlopCounterMode(display=False):
        product = x @ x
        results = product, product.exp(), product.sum(), F.pad(product[None], (1, 1), "reflect")
    assert [each.dtype for each in results] == [torch.float16, torch.float32, torch.float32, torch.float16]


def test_a_reversible_layer_replays_its_dropout(target):
    x = torch.ones(64, device="cuda")
    assert torch.cuda._initialized is True and vars(torch.cuda)["_initialized"] is False
    states = get_device_states(x)
    first = F.dropout(x, 0.5)
    set_device_states(*states)
    assert torch.equal(first, F.dropout(x, 0.5))


def test_compiled_code_reads_the_flag_too(target):
    torch.compiler.reset()
    step = torch.compile(lambda x: x + 1 if torch.cuda._initialized else x, backend="eager", fullgraph=True)
    assert [step(torch.ones(1, device="cuda")).item() for _ in range(2)] == [2, 2]


@pytest.mark.parametrize("module", [torch.cuda, torch.version])
def test_a_module_with_a_class_of_ours_can_be_sent_with_a_function(target, module):
    assert pickle.loads(pickle.dumps(module)) is module  # cloudpickle leaves such a class to pickle


def test_an_extension_modules_autograd_kernel_is_found_without_autocast(library, monkeypatch):
    from torchport.redirect.registrations import native_kernels

    library.define("cube(Tensor x) -> Tensor")
    library.impl("cube", lambda x: x**3, "CompositeImplicitAutograd")
    library.m.impl("cube", "AutogradCUDA", lambda x: 7 * x + (x**3 - 7 * x).detach(), False)  # as C++ does
    spec = importlib.util.find_spec("markupsafe._speedups")  # any extension module; torch needs this one
    assert native_kernels.links_torch(torch._C.__file__) and not native_kernels.links_torch(spec.origin)
    monkeypatch.setattr(native_kernels, "links_torch", lambda path: path == spec.origin)
    spec.loader.create_module(spec)
    cube, gradients = getattr(torch.ops, library.ns).cube, []
    for side in ("cuda", "cpu"):
        x = torch.ones(1, device=side, requires_grad=True)
        gradients.append(torch.autograd.grad(cube(x), x)[0].item())
    assert gradients == [7, 3]


def register_from(module, library, *args):
    exec("library.impl(*args)", {"__name__": module, "library": library, "args": args})


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_torchs_own_overrides_for_cuda_stay_off(library):
    x = torch.ones(1, 2, 2, device="cuda")
    with torch.library._scoped_library("aten", "IMPL") as made:
        register_from("torch._native.registry", made, "mv", lambda *_: 1 / 0, "CUDA")
        register_from("torch._native.registry", library, "square", lambda *_: 1 / 0, "CUDA")
        assert library.op(x[0] @ x[0, 0]).tolist() == [4, 4]


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_a_replacement_is_the_programs_also_behind_another_patch(target):
    from torchport.core.runtime import Runtime
    from torchport.verification.healing.kernels import Registrations

    Registrations(Runtime.active, []).install()
    x = torch.ones(2, device="cuda")
    with torch.library._scoped_library("aten", "IMPL") as made:
        made.impl("dot", lambda a, b: (a + b).sum(), "CUDA")
        assert torch.dot(x, x).item() == 4


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_a_replacement_in_triton_does_not_serve_its_own_blocks(target):
    from torchport.kernels.triton import language as tl
    from torchport.kernels.triton.package.jit import jit

    @jit
    def doubled_product(a, b, out):
        at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        tl.store(out + at, 2 * tl.dot(tl.load(a + at), tl.load(b + at)))

    def product(a, b):
        out = torch.empty_like(a)
        doubled_product[(1,)](a, b, out)
        return out

    x = torch.ones(16, 16, device="cuda")
    with torch.library._scoped_library("aten", "IMPL") as made:
        for name in ("mm", "bmm"):
            made.impl(name, product, "CUDA")
        assert [(x @ x).mean().item() for _ in range(3)] == [32] * 3  # interpreted, recorded, replayed
