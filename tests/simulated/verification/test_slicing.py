"""Calls that are too large to copy."""

import pytest
import torch
from broken_kernels import altered, kernel
from torch.nn import functional

import torchport
from torchport.verification.checking import check, slicing

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(check, "MAX_BYTES", 2**16)
    monkeypatch.setattr(slicing, "PIECES", 16)


def rand(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to("mps")


def attention(**options):
    return aten._scaled_dot_product_attention_math_for_mps(*[rand(2, 3, 80, 4)] * 3, **options)


def convolution_gradients():
    options = None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, [True, True, False]
    return aten.convolution_backward(rand(20, 8, 8, 8), rand(20, 8, 10, 10), rand(8, 8, 3, 3), *options)


CALLS = {
    "elementwise": (aten.neg.default, lambda: -rand(30000)),
    "factory": (aten.full.default, lambda: torch.full((300, 100), 2.0, device="mps")),
    "broadcast": (aten.atan2.default, lambda: rand(200, 1).atan2(rand(1, 200))),
    "product": (aten.addmm.default, lambda: rand(150).addmm(rand(150, 80), rand(80, 150))),
    "rows": (aten.sum.dim_IntList, lambda: rand(40, 30, 20).sum(1)),
    "columns": (aten._softmax.default, lambda: rand(60, 400).softmax(0)),
    "sort": (aten.sort.stable, lambda: rand(200, 100).sort(stable=True)),
    "whole sum": (aten.sum.default, lambda: rand(300, 100).t().sum()),
    "whole mean": (aten.mean.default, lambda: rand(30001).mean()),
    "whole norm": (aten.linalg_vector_norm.default, lambda: torch.linalg.vector_norm(rand(30001), 3)),
    "norm": (
        aten.native_layer_norm.default,
        lambda: aten.native_layer_norm(rand(8, 50, 50), [50], rand(50), None, 0.1),
    ),
    "pool": (aten.avg_pool2d.default, lambda: functional.avg_pool2d(rand(2, 30, 20, 20), 2)),
    "gradients": (aten.convolution_backward.default, convolution_gradients),
    "attention": (aten._scaled_dot_product_attention_math_for_mps.default, attention),
    "causal": (aten._scaled_dot_product_attention_math_for_mps.default, lambda: attention(is_causal=True)),
}


def spoil_the_middle(result, *_):
    flat = (result[0] if isinstance(result, tuple) else result).view(-1)
    flat[len(flat) * 4 // 10 : len(flat) * 6 // 10 + 1] += 1
    return result


@pytest.mark.parametrize(("op", "program"), CALLS.values(), ids=CALLS)
def test_a_wrong_stretch_in_the_middle_is_found(op, program):
    with torchport.verify(quiet=True) as clean:
        right = program()
    assert not clean.findings and not clean.coverage["unchecked"] and clean.coverage["checked_in_part"]
    spoilt = spoil_the_middle(torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.cpu().contiguous(), right))
    wrong = torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.to("mps"), spoilt)
    with kernel(op, lambda *_, **__: wrong), torchport.verify(quiet=True) as verification:
        program()
    assert [finding.overload for finding in verification.findings] == [op.name()]


def test_what_cannot_be_split_is_checked_whole_if_there_is_room():
    with altered(aten.cumsum.default, spoil_the_middle), torchport.verify(quiet=True) as verification:
        rand(20000).cumsum(0), rand(60000).cumsum(0)
    assert [finding["count"] for finding in verification.findings] == [1]
    assert [each["op"] for each in verification.coverage["unchecked"]] == ["aten::cumsum"]


def test_a_large_tensor_in_a_list_is_cut_too():
    tensors = [rand(30000), rand(5)]
    with torchport.verify(quiet=True) as clean:
        torch._foreach_mul_(tensors, 2), torch._foreach_neg(tensors)
    assert not clean.findings and clean.coverage["checked_in_part"] == 2
    with altered(aten._foreach_neg.default, lambda r, *_: [spoil_the_middle(r[0]), r[1]]), torchport.verify() as found:
        torch._foreach_neg(tensors)
    assert [finding.op for finding in found.findings] == ["aten::_foreach_neg"]
