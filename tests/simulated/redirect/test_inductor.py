"""Inductor's own Metal generator on the simulator, and the fallback for what Metal refuses."""

import pytest
import torch

from torchport.core.releases import release_of
from torchport.core.runtime import Runtime
from torchport.sim import metal_limits

pytestmark = pytest.mark.filterwarnings("ignore")
has_the_limit = pytest.mark.skipif(release_of(torch.__version__) >= (2, 16), reason="Inductor packs the buffers")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


def fallbacks():
    return sum(r["count"] for r in Runtime.active.events.as_json()["substitutions"] if r["code"] == "inductor-fallback")


def products(state, weight, matrix):
    """Forwards, each step is a kernel of its own. The weight's gradient is one kernel that reads two tensors a step."""
    for _ in range(16):
        state = (state * weight) @ matrix
    return state


def compile_products():
    state, weight = torch.ones(2, 2, device="mps"), torch.ones(2, device="mps", requires_grad=True)
    result = torch.compile(products)(state, weight, torch.eye(2, device="mps"))
    return lambda: torch.autograd.grad(result.sum(), weight)[0].tolist()


@has_the_limit
def test_on_a_mac_the_backward_pass_fails_when_it_is_first_run():
    gradient = compile_products()
    with pytest.raises(Exception, match="no 'buffer' resource location available"):
        gradient()


@pytest.mark.sim_mps(no_hazards=["metal-compiler"])
def test_without_the_hazard_nothing_is_generated():
    assert compile_products()() == [32, 32]


@has_the_limit
def test_a_backward_pass_that_metal_refuses_runs_op_by_op(on_mps):
    assert compile_products()() == [32, 32] and fallbacks() == 1


def test_a_kernel_whose_pipeline_metal_refuses_runs_op_by_op(on_mps, monkeypatch):
    monkeypatch.setattr(metal_limits, "MOST_THREADGROUP_BYTES", 0)
    x = torch.ones(3, 77, device="cuda")
    assert torch.compile(lambda x: x.sum(1))(x).tolist() == [77] * 3 and fallbacks() == 1


def test_a_graph_that_builds_does_not_fall_back_and_can_be_retained(on_mps):
    x = torch.ones(2, 2, device="cuda", requires_grad=True)
    loss = torch.compile(lambda x: (x @ x).sin().sum())(x)
    for _ in range(2):
        loss.backward(retain_graph=True)
    torch.testing.assert_close(x.grad.cpu(), 8 * torch.full((2, 2), 2.0).cos())
    assert fallbacks() == 0
