import runpy

import pytest
import torch
import torch.nn.functional as F
from bug_programs import program_of
from torch.utils._python_dispatch import TorchDispatchMode

from torchport.sim.bugs import catalog
from torchport.sim.simulator import Simulator


def with_bugs(*bugs):
    return Simulator.active.configured(Simulator.active.machine.options.updated(bugs=bugs))


@pytest.mark.parametrize("bug", catalog())
def test_report_fails_with_its_bug_and_passes_without(bug, tmp_path):
    program = str(program_of(bug, tmp_path))
    with with_bugs(bug), pytest.raises(AssertionError):
        runpy.run_path(program)
    runpy.run_path(program)


@pytest.mark.sim_mps(bugs=["arange-zeros", "cast-reinterprets-bits"])
def test_the_two_early_bugs_give_the_reported_values():
    assert torch.arange(10, device="mps").tolist() == [0] * 10
    assert torch.ones(10, device="mps").type(torch.int32).tolist() == [1065353216] * 10
    assert torch.tensor([1, 2, 3, 4, 5], device="mps").int().tolist() == [1, 0, 2, 0, 3]


def near_misses(device):
    """For each bug, the same op just outside its trigger."""
    generator = torch.Generator().manual_seed(0)

    def make(*shape):
        return torch.randn(*shape, generator=generator).to(device)

    query = make(2, 3, 3, 32).transpose(1, 2)
    boxes = make(2, 6)
    boxes[:, 1].clamp_(0, 0.1)
    return [
        boxes,
        torch.tensor([-(2**24), 7], device=device).abs(),
        make(3, 4).addcdiv_(make(4, 3).t(), make(3, 4)),
        make(3, 1000).argsort(0),
        torch.baddbmm(make(1, 2, 2), make(1, 2, 3), make(1, 3, 2), beta=0),
        F.batch_norm(make(4, 3, 2, 2)[:2], None, None, training=True),
        torch.tensor([0, 4], device=device).clamp_min(1),
        make(4).clamp(min=0.0) + make(4).clamp(min=1e-3),
        make(3) * torch.tensor([2.0, 3.0])[0] * make(3)[2] * 1e-8,
        F.embedding(torch.tensor([5], device=device), make(6, 4)),
        F.layer_norm(make(1, 4).bfloat16(), (4,), make(4).bfloat16()),
        F.linear(make(4, 5).t(), make(3, 4)),
        F.pad(make(1, 1, 1, 132, 496), (0, 0, 0, 0, 2, 0)),
        F.scaled_dot_product_attention(query, query, query, make(3, 3) > -9),
        make(50).topk(16).indices,
        torch.where(make(2, 2).t() > 0, make(2, 2), 0),
    ]


@pytest.mark.sim_mps(bugs=["all"])
def test_calls_outside_the_triggers_stay_right():
    torch.testing.assert_close(near_misses("mps"), near_misses("cpu"), check_device=False)


@pytest.mark.sim_mps(bugs=["linear-noncontiguous-weight"])
def test_a_dispatch_mode_sees_the_guilty_op_and_nothing_inside_it():
    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append((op, op(*args, **kwargs or {})))
            return seen[-1][1]

    seen, data, weight = [], torch.eye(2, device="mps"), torch.tensor([[1.0, 2], [3, 4]], device="mps").t()
    with Record():
        F.linear(data, weight)
    assert [(op, result.tolist()) for op, result in seen] == [(torch.ops.aten.linear.default, [[1, 3], [2, 4]])]


def test_each_bug_set_is_another_chip():
    names = [torch.backends.mps.get_name()]
    for bugs in (
        ["topk-over-16"],
        ["arange-zeros"],
        ["topk-over-16", "arange-zeros"],
        ["arange-zeros", "topk-over-16"],
    ):
        with with_bugs(*bugs):
            names.append(torch.backends.mps.get_name())
    assert len(set(names)) == 4 and names[3] == names[4]
    assert torch.backends.mps.get_name() == names[0]
