"""Doubles that dynamo's own graph does not show."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint


def keep_small_part(x):
    """In float32 the small part is lost, and this gives zeros."""
    return ((x.double() * 1e-9 + 1 - 1) * 1e9).float()


opaque = torch.compiler.allow_in_graph(lambda x: keep_small_part(x))


class DoubleInBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return keep_small_part(gradient)


HIDING = {
    "allow_in_graph": lambda x: opaque(x) + 1,
    "checkpoint": lambda x: checkpoint(keep_small_part, x, use_reentrant=False) + 1,
    "backward": lambda x: DoubleInBackward.apply(x) + 1,
}


def compile_and_run(runtime, function):
    torch.compiler.reset()
    x = torch.tensor([1.0, 4.0], device="cuda", requires_grad=True)
    y = torch.compile(function, backend="aot_eager", fullgraph=True)(x)
    y.sum().backward()
    return y.tolist(), x.grad.tolist(), {row["code"] for row in runtime.events.as_json()["substitutions"]}


@pytest.mark.parametrize("name", HIDING)
def test_a_hidden_double_is_computed_exactly(runtime, name):
    values, gradient, codes = compile_and_run(runtime, HIDING[name])
    assert values == pytest.approx([2, 5]) and gradient == pytest.approx([1, 1])
    assert "eager-float64" in codes


def test_a_graph_without_doubles_is_still_compiled(runtime):
    values, _, codes = compile_and_run(runtime, lambda x: x * 0.1 + torch.arange(2, device=x.device))
    assert values == pytest.approx([0.1, 1.4]) and "eager-float64" not in codes
