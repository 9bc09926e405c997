"""What a program registers for CUDA's autocast and autograd, and its test of whether CUDA has started."""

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
    assert x.grad.item() == 1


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
