"""What tensor subclasses, function modes and dispatch modes are shown."""

import pytest
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

from torchport.core.runtime import Runtime

aten = torch.ops.aten


class Calls(TorchFunctionMode):
    def __init__(self, **forced):
        super().__init__()
        self.seen, self.forced = [], forced

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append((function, args[1:], kwargs))
        return function(*args, **{**(kwargs or {}), **self.forced})


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.append((op, (kwargs or {}).get("device")))
        return op(*args, **(kwargs or {}))


class Boxed(torch.Tensor):
    def __new__(cls, inner):
        box = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)
        box.inner = inner
        return box

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(Boxed, lambda box: box.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, Boxed, op(*args, **kwargs))


def test_a_function_mode_sees_each_placement_once_and_as_written(target):
    ones, host = torch.ones, torch.ones(1)
    with Calls() as calls:
        made = ones(1, device="cuda"), host.to("cuda:0"), host.cuda()
    assert calls.seen == [
        (ones, (), {"device": "cuda"}),
        (torch.Tensor.to, ("cuda:0",), {}),
        (torch.Tensor.cuda, (), {}),
    ]
    assert all(each.is_cuda for each in made) and not host.is_cuda


def test_a_function_mode_chooses_the_device(target):
    with Calls(device="cuda"):
        placed = torch.ones(1)
    with Calls(device="cpu"):
        kept = torch.ones(1, device="cuda")
    assert placed.is_cuda and not kept.is_cuda


def test_a_subclass_moves_what_it_holds(target):
    class Scaled(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            if function in (torch.Tensor.to, torch.Tensor.cuda, torch.Tensor.cpu):
                result.scale = function(args[0].scale, *args[1:], **(kwargs or {}))
            return result

    x = torch.ones(2).as_subclass(Scaled)
    x.scale = torch.ones(1)
    for moved in (x.cuda(), x.to(device="cuda")):
        assert type(moved) is Scaled and moved.is_cuda and moved.scale.is_cuda and not moved.cpu().scale.is_cuda


def test_a_wrapper_subclass_has_gradients(target):
    box = Boxed(torch.ones(2, device="cuda")).requires_grad_()
    (box * 3).sum().backward()
    assert box.device == torch.device("cuda:0") and box.grad.is_cuda and box.grad.inner.tolist() == [3, 3]


def test_a_dispatch_mode_sees_the_gpu_and_the_ops_of_cuda(on_mps):
    with Ops() as ops:
        x = torch.ones(1, 2, 2).cuda().requires_grad_()
        indices = torch.tril_indices(2, 2, device="cuda")
        F.max_pool2d(F.linear(x, x[0]), 2)
    assert (aten._to_copy.default, x.device) in ops.seen and indices.is_cuda
    assert {aten.mm.default, aten.max_pool2d_with_indices.default} <= {op for op, _ in ops.seen}


@pytest.mark.parametrize("is_trained", [False, True])
def test_flops_of_attention_and_of_a_linear_layer(target, is_trained):
    x = torch.ones(1, 2, 16, 8, device="cuda", requires_grad=is_trained)
    weight = torch.ones(4, 8, device="cuda", requires_grad=True)
    with FlopCounterMode(display=False) as attention:
        F.scaled_dot_product_attention(x, x, x)
    with FlopCounterMode(display=False) as layer:
        F.linear(x, weight).sum().backward()
    assert attention.get_total_flops() == 2 * 2 * (2 * 16 * 16 * 8)
    assert layer.get_total_flops() == (2 + is_trained) * (2 * 32 * 8 * 4)


def test_a_tensor_prints_with_its_device(target):
    x = torch.ones(2, device="cuda", dtype=torch.float16, requires_grad=True)
    assert repr(x) == "tensor([1., 1.], device='cuda:0', dtype=torch.float16, requires_grad=True)"
    assert repr(x.detach().float().cpu()) == "tensor([1., 1.])"
    assert "device='cuda:0'" in repr(torch.nn.Linear(1, 1).cuda().weight)


@pytest.mark.parametrize(
    ("home", "is_reported"), [("torch.distributed.tensor.debug._comm_mode", False), ("program", True)]
)
def test_only_a_programs_dispatch_mode_is_reported(target, home, is_reported):
    with type("Watch", (Ops,), {"__module__": home})():
        torch.ones(1, device="cuda")
    assert ("dispatch-mode" in [row["code"] for row in Runtime.active.events.as_json()["substitutions"]]) == is_reported
