"""Ops that run inside a subclass, a third party's op or a higher-order op."""

import pytest
import torch
from broken_kernels import altered
from torch._subclasses import FakeTensorMode
from torch.nn.attention.flex_attention import flex_attention
from torch.testing._internal.two_tensor import TwoTensor

import torchport

aten, higher_order = torch.ops.aten, torch.ops.higher_order


@torch.library.custom_op("inside::device_only", mutates_args=(), device_types="mps")
def device_only(x: torch.Tensor) -> torch.Tensor:
    return x.tanh()


@torch.library.custom_op("inside::anywhere", mutates_args=("x",))
def anywhere(x: torch.Tensor) -> None:
    x.copy_(x.tanh())


def in_place(x):
    anywhere(x := x.clone())
    return x


def jagged(x):
    return torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 1, 4], device="mps")).tanh().values()


def looped(x):
    count = torch.zeros((), device="mps")
    return higher_order.while_loop(lambda n, _: n < 1, lambda n, y: (n + 1, y.tanh()), (count, x), ())[1]


PROGRAMS = {
    "jagged": jagged,
    "nested subclasses": lambda x: TwoTensor(TwoTensor(x, x), TwoTensor(x, x)).tanh().a.b,
    "custom op": device_only,
    "custom op with a CPU kernel": in_place,
    "cond": lambda x: torch.cond(x.sum() > 0, torch.tanh, torch.sin, (x,)),
    "while_loop": looped,
}


def wrong_tanh():
    return altered(aten.tanh.default, lambda result, *_: result * 1.1)


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_the_inner_op_is_blamed_and_healed(program):
    x = torch.linspace(0, 1, 8, device="mps").view(4, 2)
    with torchport.verify(quiet=True) as healthy:
        right = program(x)
    assert not healthy.findings and (program is not jagged or not healthy.coverage["unchecked"])
    with wrong_tanh():
        with torchport.verify(quiet=True) as verification:
            program(x)
        with torchport.verify(heal=True, quiet=True):
            healed = program(x)
    assert {finding.op for finding in verification.findings} == {"aten::tanh"}
    torch.testing.assert_close((healed, right), (x.tanh(),) * 2)


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
def test_flex_attention_is_seen_op_by_op():
    with torchport.enable(device="mps", written_for="cuda", quiet=True):
        query = torch.randn(1, 2, 8, 16, device="cuda")
        with wrong_tanh(), torchport.verify(quiet=True) as verification:
            flex_attention(query, query, query, score_mod=lambda score, *_: score.tanh())
    assert [finding.op for finding in verification.findings] == ["aten::tanh"]


class Secretive(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        with torch._C._DisableTorchDispatch():
            return op(*args, **kwargs)


def test_what_hides_its_work_is_disclosed():
    x = torch.ones(3, device="mps")
    secretive = torch.Tensor._make_subclass(Secretive, x)
    with torchport.verify(quiet=True) as verification:
        secretive.tanh(), device_only(x)
    reasons = {each["op"]: each["reason"] for each in verification.coverage["unchecked"]}
    assert "subclass" in reasons["aten::tanh"] and reasons["inside::device_only"] == "the CPU has no kernel for it"


def test_tracing_with_fake_tensors_is_not_counted_as_unchecked():
    real = torch.ones(2, device="mps")
    with torchport.verify(quiet=True) as verification, FakeTensorMode() as tracing:
        tracing.from_tensor(real).relu()
    assert verification.coverage["unchecked"] == []
