"""The CPU target's sides where no op shows them: in compiled graphs, and in the gradients of host scalars."""

import pytest
import torch

import torchport
from torchport.core.runtime import Runtime


@pytest.fixture(autouse=True)
def on_cpu():
    with torchport.enable("cpu", written_for="cuda", quiet=True):
        torch.compiler.reset()
        yield


def compiled(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True)


def test_each_output_has_its_own_side():
    step = compiled(lambda x, host: (x * 2, (x * 2).cpu() + 1, host + 1, host.cuda() + 1, torch.ones(2), x.new_ones(2)))
    results = step(torch.ones(2, device="cuda"), torch.ones(2))
    assert [each.is_cuda for each in results] == [True, False, False, True, False, True]


def test_a_download_into_a_buffer_leaves_it_on_the_host():
    x, host = torch.ones(2, device="cuda"), torch.zeros(2)
    results = compiled(lambda: (host.copy_(x), host + 1, x.type(torch.FloatTensor)))()
    assert x.is_cuda and not any(each.is_cuda for each in (host, *results))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, host: x * host[0],
        lambda x, host: torch.where(x > 0, host.sum().exp(), x),
        lambda x, host: (x * 1)[:1].mul_(host[0]),
        lambda x, host: (x * 1).copy_(host) * x,
    ],
)
def test_the_gradient_of_a_host_operand_is_on_the_host(use):
    x, host = torch.ones(2, device="cuda", requires_grad=True), torch.ones(2, requires_grad=True)
    use(x, host).sum().backward()
    expected = torch.ones(2, requires_grad=True)
    use(x.detach().cpu(), expected).sum().backward()
    assert x.grad.is_cuda and host.grad.tolist() == expected.grad.tolist()
    assert "cuda" not in repr(host.grad)


def test_the_gradient_of_a_host_scalar_is_on_the_host():
    scale = torch.tensor(2.0, requires_grad=True)
    (grad,) = torch.autograd.grad((torch.ones(3, device="cuda") * scale).sum(), scale)
    assert grad.item() == 3 and not grad.is_cuda


def test_traced_code_sees_the_side_of_what_it_computed():
    step = compiled(lambda x: x + (10 if (x * 2).is_cuda else 0) + (1 if (x * 2).cpu().is_cuda else 0))
    assert [step(torch.zeros(1, device=side)).item() for side in ("cuda", "cpu")] == [10, 0]


def test_a_move_copies_only_from_the_other_side():
    step = compiled(lambda x: x.to("cuda", non_blocking=True).add_(1) * 1)
    there, host = torch.zeros(1, device="cuda"), torch.zeros(1)
    assert step(there).item() == step(host).item() == there.item() == 1 and host.item() == 0


def test_each_side_draws_from_its_own_stream():
    def draw(x):
        return x + torch.rand(4, device="cuda"), torch.rand(4)

    x, results = torch.zeros(4, device="cuda"), []
    for function in (draw, compiled(draw)):
        torch.manual_seed(3)
        results.append((function(x), torch.rand(1), torch.rand(1, device="cuda")))
    torch.testing.assert_close(results[0], results[1], rtol=0, atol=0)


def test_the_gradient_of_a_compiled_upload_comes_back():
    host, x = torch.ones(2, requires_grad=True), torch.ones(2, device="cuda", requires_grad=True)
    compiled(lambda host, x: (host.cuda() * x).sum())(host, x).backward()
    assert x.grad.is_cuda and not host.grad.is_cuda


@pytest.mark.parametrize(
    "refused", [lambda x: x.numpy(), lambda x: torch.rand(2, device="cuda", generator=torch.Generator())]
)
def test_a_call_that_cuda_refuses_is_reported(refused):
    def codes():
        return [row["code"] for row in Runtime.active.events.as_json()["substitutions"]]

    x = torch.ones(2, device="cuda")
    x.cpu().numpy(), x.numpy(force=True)
    for generator in (None, torch.Generator("cuda"), torch.cuda.default_generators[0]):
        torch.rand(2, device="cuda", generator=generator)
    assert "mixed-sides" not in codes()
    assert len(refused(x)) == 2 and "mixed-sides" in codes()
