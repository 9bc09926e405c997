"""Launches under torch.compile and torch.export."""

import pytest
import torch

from torchport.core.errors import NotPortableError

SOURCE = """
    tuned = triton.autotune([triton.Config({"BLOCK": block}) for block in (4, 8)], ["n"])(add)

    def step(x):
        y = x * 2
        tuned[grid](y, 1.0, y.numel())
        torch.library.wrap_triton(add)[(triton.cdiv(y.numel(), 4),)](y[1:], 2.0, y.numel() - 1)
        return y.square()

    @torch.library.triton_op("sample::shifted", mutates_args=())
    def shifted(x: torch.Tensor) -> torch.Tensor:
        y = x.clone()
        torch.library.wrap_triton(tuned)[grid](y, 3.0, y.numel())
        return y

    shifted.register_autograd(lambda context, gradient: gradient)

    class Layer(torch.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function = function

        def forward(self, x):
            return self.function(x) * x
"""


@pytest.fixture
def sample(on_mps, program):
    yield program(SOURCE)
    torch.compiler.reset()


def test_a_launch_breaks_the_graph_even_under_fullgraph(sample):
    compiled = torch.compile(sample.step, backend="aot_eager", fullgraph=True)
    for size in (3, 6):
        assert compiled(torch.ones(size, device="cuda")).tolist() == [9] + [25] * (size - 1)


def test_a_triton_op_stays_whole_in_a_graph(sample):
    graphs, x = [], torch.ones(5, device="cuda", requires_grad=True)
    layer = sample.Layer(sample.shifted)
    out = torch.compile(layer, backend=lambda graph, inputs: graphs.append(graph) or graph)(x)
    out.sum().backward()
    assert (out.tolist(), x.grad.tolist(), len(graphs)) == ([4] * 5, [5] * 5, 1)
    assert torch.export.export(layer, (x,)).module()(x).tolist() == [4] * 5


def test_export_stops_at_a_bare_launch(sample):
    with pytest.raises(NotPortableError, match="Triton kernel add .* without data.*triton_op"):
        torch.export.export(sample.Layer(sample.step), (torch.ones(5, device="cuda"),))
