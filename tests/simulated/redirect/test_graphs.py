"""CUDA graphs and streams, beyond the sample cases."""

import functools
import weakref

import pytest
import torch
from torch import nn

from torchport.compat.opaque_calls import call_opaque
from torchport.core.errors import NotPortableError

pytestmark = pytest.mark.usefixtures("target")


def capture(step):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()
    return graph, result


def test_dropped_tensors_are_freed_in_capture_and_in_replay():
    x, made, most = torch.ones(4, device="cuda"), weakref.WeakSet(), []

    def note(tensor):
        made.add(tensor.untyped_storage())
        most.append(len(made))

    def chain():
        y = x
        for _ in range(20):
            call_opaque(note, y := y + 1)
        return y

    graph, out = capture(chain)
    x.fill_(2)
    graph.replay()
    assert out.tolist() == [22] * 4 and len(most) == 40 and max(most) <= 3


STEPS = {
    "view written": lambda x: (y := x * 2, y[1:, ::2].add_(1), y.t() + 0)[-1],
    "only a view is kept": lambda x: (x + 1)[1],
    "other dtype": lambda x: (x + 1).view(torch.int32) + 1,
    "conjugate": lambda x: torch.complex(x, x).conj().imag * 2,
    "resized out": lambda x: torch.add(x, 1, out=torch.empty(0, device="cuda")) * 2,
    "several results": lambda x: sum(torch.sort(-x)),
    "reshape that copies": lambda x: x.t().reshape(-1) + x.t().contiguous().flatten(),
    "one hot": lambda x: nn.functional.one_hot(x.long(), 12),
    "repeat of a known size": lambda x: x.repeat_interleave(torch.full((2,), 2, device="cuda"), 0, output_size=4),
    "double": lambda x: (y := x.double() / 3, y[0].mul_(2), y.sum(0))[-1],
    "host constant": lambda x: x * torch.ones(()).add_(1),
}


@pytest.mark.parametrize("inference", [False, True])
def test_replay_equals_eager(inference):
    for name, step in STEPS.items():  # one test, because switching torchport on costs far more than a step
        x = torch.zeros(2, 3, device="cuda")
        with torch.inference_mode(inference):
            graph, out = capture(functools.partial(step, x))
        for start in (1, 4):
            x.copy_(torch.arange(start, start + 6).view(2, 3))
            graph.replay()
            assert out.tolist() == step(x).tolist(), name


def test_random_temporaries_come_from_the_gpus_stream():
    def step():
        return torch.empty(4, device="cuda").normal_() + torch.rand(4, device="cuda")

    graph, out = capture(step)
    torch.manual_seed(1)
    host_state = torch.get_rng_state()
    graph.replay()
    assert torch.equal(host_state, torch.get_rng_state())
    torch.manual_seed(1)
    assert torch.equal(out, step())


def test_one_graph_feeds_another():
    x = torch.ones(2, device="cuda")
    first, *middle = capture(lambda: x * 2)
    second, out = capture(lambda: middle.pop() + 1)
    x.fill_(5)
    first.replay()
    second.replay()
    assert out.tolist() == [11, 11]


def test_pinned_memory_is_read_at_replay():
    row, scalar = torch.zeros(2).pin_memory(), torch.zeros(()).pin_memory()
    graph, out = capture(lambda: row.to("cuda", non_blocking=True) + scalar.to("cuda", non_blocking=True))
    row.fill_(1), scalar.fill_(2)
    graph.replay()
    assert out.tolist() == [3, 3]


def test_opaque_call_runs_only_at_replay():
    def add(total, amount):
        total += amount.tolist()[0]

    x, total = torch.ones(1, device="cuda"), torch.zeros(1, device="cuda")
    graph, _ = capture(lambda: call_opaque(add, total, x * 2))
    assert total.item() == 0
    graph.replay()
    x.fill_(5)
    graph.replay()
    assert total.item() == 12


def test_reading_values_is_refused_only_during_capture():
    x = torch.ones(1, device="cuda")
    for read in (lambda: x.tolist(), lambda: x.cpu().item(), lambda: bool(x), lambda: x[x > 0]):
        with pytest.raises(NotPortableError, match="stream is capturing"):
            capture(read)
        assert read()


def test_graphed_callable_trains():
    torch.manual_seed(0)
    net, x = nn.LSTM(2, 2).cuda(), torch.randn(3, 1, 2, device="cuda")
    expected = torch.autograd.grad(net(x)[0].square().sum(), net.weight_ih_l0)[0]
    torch.cuda.make_graphed_callables(net, (torch.zeros_like(x),))(x)[0].square().sum().backward()
    torch.testing.assert_close(net.weight_ih_l0.grad, expected)


def test_backward_sees_each_forward_ops_stream():
    side, other, seen = torch.cuda.Stream(), torch.cuda.Stream(), []

    def note(grad):
        seen.append(torch.cuda.current_stream())
        with torch.cuda.stream(other):
            assert torch.cuda.current_stream() == other

    x = torch.ones(2, device="cuda", requires_grad=True)
    with torch.cuda.stream(side):
        y = x * 2
    z = y * 2
    y.register_hook(note), z.register_hook(note)
    z.sum().backward()
    assert seen == [torch.cuda.default_stream(), side] and torch.cuda.current_stream() == torch.cuda.default_stream()
