import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from torchport.standins.apex import amp
from torchport.standins.apex.larc import LARC
from torchport.standins.apex.optimizers import FusedAdam


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1)).cuda()


def single_weight(level, **options):
    model = nn.Linear(1, 1, bias=False).cuda()
    nn.init.ones_(model.weight)
    return amp.initialize(model, torch.optim.SGD(model.parameters(), lr=1), opt_level=level, **options)


def backward(loss, optimizer, **options):
    with amp.scale_loss(loss, optimizer, **options) as scaled:
        scaled.backward()


def value(number):
    return torch.tensor([[number]], device="cuda")


@pytest.mark.parametrize(
    ("level", "weights", "norm", "inside"),
    [("O0", *[torch.float32] * 3), ("O1", torch.float32, torch.float32, torch.float16)]
    + [("O2", torch.float16, torch.float32, torch.float16), ("O3", *[torch.float16] * 3)],
)
def test_each_level_trains_as_float32_does(target, level, weights, norm, inside):
    model, plain, seen = network(), network(), set()
    optimizer, plain_optimizer = (torch.optim.SGD(each.parameters(), 0.05, 0.9) for each in (model, plain))
    model, optimizer = amp.initialize(model, optimizer, opt_level=level, loss_scale=128)
    schedules = [torch.optim.lr_scheduler.StepLR(each, 1, 0.5) for each in (optimizer, plain_optimizer)]
    model[0].register_forward_hook(lambda module, inputs, out: seen.add(out.dtype))
    for x in torch.randn(3, 2, 16, 4, device="cuda"):
        model.zero_grad()
        plain.zero_grad()
        for half, delay in zip(x, (level == "O1", False), strict=True):  # gradients add up, delayed or not
            backward(F.mse_loss(model(half), half[:, :1]), optimizer, delay_unscale=delay)
            F.mse_loss(plain(half), half[:, :1]).backward()
        for each in (optimizer, plain_optimizer, *schedules):
            each.step()
    assert (model[0].weight.dtype, model[1].weight.dtype, seen) == (weights, norm, {inside})
    assert_close(model.state_dict(), plain.state_dict(), atol=0 if level == "O0" else 5e-3, rtol=1e-4)


def test_masters_collect_updates_too_small_for_half_and_start_from_a_loaded_checkpoint(target):
    model, optimizer = single_weight("O2")
    model.load_state_dict({"weight": value(2.0)})
    for _ in range(8):
        backward(model(value(2.0**-12)).sum() / 2, optimizer)
        optimizer.step()
    assert model.weight.item() == next(amp.master_params(optimizer)).item() == 2 - 2**-10


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_an_overflow_skips_one_step_and_the_scale_resumes(target, level, capsys):
    model, optimizer = single_weight(level)
    for weight in (1, 0.5):  # the first scale, 65536, is more than float16 holds
        optimizer.zero_grad()
        backward(model(value(0.5)).sum(), optimizer)
        optimizer.step()
        assert model.weight.item() == weight
    assert capsys.readouterr().out.count("Gradient overflow") == 1
    assert amp.state_dict() == {"loss_scaler0": {"loss_scale": 32768, "unskipped": 1}}
    amp.load_state_dict({"loss_scaler0": {"loss_scale": 4.0, "unskipped": 1999}})
    backward(model(value(0.5)).sum(), optimizer)
    assert amp._amp_state.loss_scalers[0].loss_scale() == 8


def test_a_copy_of_the_model_runs_its_own_weights(target):
    model, _ = single_weight("O1")
    average = copy.deepcopy(model)
    nn.init.zeros_(average.weight)
    assert (model(value(3.0)).item(), average(value(3.0)).item()) == (3, 0)


def test_marked_functions_cast_only_under_o1(target):
    x, seen = value(1.0), []
    widen, promote = amp.float_function(lambda x: x @ x), amp.promote_function(lambda a, b: a.dtype)
    assert widen(x.half()).dtype == torch.float16
    model, _ = single_weight("O1")
    amp.register_half_function(torch, "sigmoid")
    model.register_forward_hook(lambda module, inputs, out: seen.append(out.item()))
    assert (widen(x.half()).dtype, promote(x.half(), x), torch.sigmoid(x).dtype) == (x.dtype, x.dtype, torch.float16)
    model(value(1 + 2.0**-20))
    with amp.disable_casts():
        model(value(1 + 2.0**-20))
    assert seen == [1, 1 + 2.0**-20]


def test_misuse(target):
    with pytest.raises(RuntimeError, match="Call amp.initialize"):
        backward(value(1.0), [])
    with pytest.raises(RuntimeError, match="with the letter O, not '01'"):
        single_weight("01")
    with pytest.raises(RuntimeError, match="O1 keeps float32 weights"):
        single_weight("O1", master_weights=True)
    model, optimizer = single_weight("O2", enabled=False)
    backward(model(value(3.0)).sum(), optimizer)
    assert model.weight.grad.dtype == torch.float32 and model.weight.grad.item() == 3


@pytest.mark.parametrize("clip", [False, True])
def test_larc(target, clip):
    weight = nn.Parameter(torch.tensor([3.0, 4.0], device="cuda"))
    start, weight.grad = weight.detach().clone(), torch.tensor([0.0, 2.0], device="cuda")
    optimizer = LARC(torch.optim.SGD([weight], lr=0.5, weight_decay=0.1), clip=clip)
    want = start - (1 if clip else 0.5) * 0.02 * 5 / (2 + 0.1 * 5) * (weight.grad + 0.1 * start)
    optimizer.step()
    assert_close(weight.detach(), want)
    assert optimizer.state_dict()["param_groups"][0]["weight_decay"] == 0.1


def test_a_captured_adam_step_keeps_counting(on_mps):
    weights = [nn.Parameter(torch.ones(2, device="cuda")) for _ in range(2)]
    captured, plain = FusedAdam(weights[:1], 0.1, capturable=True), FusedAdam(weights[1:], 0.1)
    weights[0].grad = weights[1].grad = torch.ones(2, device="cuda")
    captured.step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured.step()
    for _ in range(3):
        graph.replay()
    for _ in range(4):
        plain.step()
    assert_close(*weights)


def test_o1_widens_nested_outputs_and_narrows_none(target):
    class Outputs(nn.Module):
        def forward(self, x):
            return {"packed": nn.utils.rnn.pack_sequence([x @ x]), "others": [x.double(), x.long()]}

    out = amp.initialize(Outputs())(value(1.0))
    dtypes = [each.dtype for each in (out["packed"].data, *out["others"])]
    assert dtypes == [torch.float32, torch.float64, torch.int64]
