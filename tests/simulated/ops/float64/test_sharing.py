"""Doubles that share memory with other tensors, that are of the program's own class, or that start on the host."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn


def test_bytes_and_their_double_view_see_each_others_writes():
    words = torch.zeros(4, dtype=torch.int64, device="cuda")
    doubles = words[1::2].view(torch.float64)
    doubles[0] = 1
    words.data[3] = torch.tensor(2.0, dtype=torch.float64).view(torch.int64).item()
    words[2] = 7
    assert doubles.tolist() == [1, 2] and doubles.mul_(2).sum().item() == 6
    assert words.tolist() == [0, 0x4000 << 48, 7, 0x4010 << 48]


def test_unaligned_double_view_is_refused():
    with pytest.raises(RuntimeError, match="storage_offset"):
        torch.zeros(16, dtype=torch.uint8, device="cuda")[1:9].view(torch.float64)


def test_memory_statistics_count_doubles_once():
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    x = torch.zeros(1 << 12, dtype=torch.float64, device="cuda")
    view = x[1:]
    assert torch.cuda.memory_allocated() - before == x.nbytes
    del x, view
    assert torch.cuda.memory_allocated() == before <= torch.cuda.max_memory_allocated() - (8 << 12)


class Tagged(torch.Tensor):
    pass


class Absolute(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return super().__torch_function__(torch.abs if function is torch.neg else function, types, args, kwargs)


class Scaled(nn.Parameter):
    def __new__(cls, data, requires_grad=True, scale=1):
        made = torch.Tensor._make_subclass(cls, data, requires_grad)
        made.scale = scale
        return made


MAKERS = {
    "as_subclass": lambda kind, host: host.cuda().as_subclass(kind),
    "constructor": lambda kind, host: kind(host.cuda()),
    "_make_subclass": lambda kind, host: torch.Tensor._make_subclass(kind, host.cuda()),
    "__new__": lambda kind, host: torch.Tensor.__new__(kind, host.cuda()),
    "moved": lambda kind, host: host.as_subclass(kind).to("cuda"),
    "widened": lambda kind, host: host.float().cuda().as_subclass(kind).double(),
    "promoted": lambda kind, host: torch.zeros(2, device="cuda").as_subclass(kind) + host.cuda(),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_subclass_keeps_its_class_and_its_overrides(make):
    host = torch.tensor([1.0, -2.0], dtype=torch.float64)
    assert torch.neg(make(Absolute, host)).tolist() == [1, 2]
    x = make(Tagged, host)
    results = [x, x / 3, x[0], x.float(), x.cpu(), x > 0, copy.deepcopy(x), pickle.loads(pickle.dumps(x)), type(x)(x)]
    assert all(isinstance(each, Tagged) for each in results)
    assert x.is_cuda and x.dtype == torch.float64 and (x / 3).tolist() == [1 / 3, -2 / 3]


def test_gradient_passes_through_a_subclass():
    x = torch.ones(2, device="cuda", requires_grad=True)
    x.double().as_subclass(Tagged).square().mean().backward()
    assert x.grad.tolist() == [1, 1]


def test_parameter_subclass_is_rebuilt_by_its_own_constructor():
    first = Scaled(torch.ones(2, dtype=torch.float64, device="cuda"), scale=2)
    second = type(first)(first.data * 3, scale=5)
    second.square().sum().backward()
    assert isinstance(second, Scaled) and second.scale == 5 and second.grad.tolist() == [6, 6]


@pytest.mark.parametrize(
    "half",
    [
        lambda: torch.from_numpy(np.array([0.5]))[0],
        lambda: torch.full((2,), 0.25, dtype=torch.float64).sum(),
        lambda: torch.full((1,), 0.5).double()[0],
        lambda: torch.full((1,), 0.5).to(torch.float64)[0],
        lambda: torch.tensor(np.array([0.5]))[0],
    ],
)
def test_any_host_double_can_be_an_operand(half):
    counts, half = torch.tensor([1, 2], device="cuda"), half()
    for product in (counts * half, half * counts, torch.multiply(counts, half)):
        assert product.tolist() == [0.5, 1] and product.dtype == torch.float64 and product.is_cuda


def test_script_that_writes_before_it_makes_a_double_runs_once():
    source = "def f(x):\n    x.add_(7)\n    return x.sum(dtype=torch.float64) / 3\n"
    x = torch.zeros(1, device="cuda")
    assert torch.jit.CompilationUnit(source).f(x).item() == 7 / 3 and x.item() == 7


def test_compiler_can_be_imported_after_a_double(python):
    code = (
        "import torch, torchport; torchport.enable('mps', written_for='cuda', quiet=True)\n"
        "torch.ones(1, device='cuda').double(); import torch._dynamo; print('imported')"
    )
    assert python("-c", code).stdout == "imported\n"


@pytest.mark.parametrize(
    "make", [lambda: nn.Linear(1, 1).cuda().double().weight, lambda: nn.Parameter(torch.ones(1).cuda().double())]
)
def test_a_double_parameters_class_is_reported(runtime, make):
    def grades():
        return [row["grade"] for row in runtime.events.as_json()["substitutions"] if row["code"] == "float64-class"]

    nn.Parameter(torch.ones(1).cuda().double().float())
    assert grades() == []
    assert type(parameter := make()) is not nn.Parameter and isinstance(parameter, nn.Parameter)
    assert grades() == ["differs"]
