import copy
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from torchport.standins.apex import norms as norms
from torchport.standins.apex import optimizers as fused

START = torch.tensor([3.0, -4.0], dtype=torch.float64)
GRADS = torch.tensor([[0.6, 0.8], [-3.0, 4.0], [0.1, 0.0]], dtype=torch.float64)


def trained(make, grads=GRADS, start=START):
    weight = torch.nn.Parameter(start.clone())
    optimizer = make([weight], lr=0.1)
    for grad in grads:
        weight.grad = grad.clone()
        optimizer.step()
        assert torch.equal(weight.grad, grad)
    return weight.detach()


@pytest.mark.parametrize(
    ("ours", "torchs", "options"),
    [
        (fused.FusedAdam, torch.optim.AdamW, {"betas": (0.8, 0.9)}),
        (partial(fused.FusedAdam, adam_w_mode=False), torch.optim.Adam, {}),
        (fused.FusedSGD, torch.optim.SGD, {"momentum": 0.9, "dampening": 0.5}),
        (fused.FusedSGD, torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        (fused.FusedAdagrad, torch.optim.Adagrad, {}),
    ],
)
def test_optimizers_that_torch_has_too(ours, torchs, options):
    assert_close(*(trained(partial(make, weight_decay=0.2, **options)) for make in (ours, torchs)))


def test_adam_defaults_to_no_decay_and_can_skip_bias_correction():
    assert_close(trained(fused.FusedAdam), trained(torch.optim.Adam))
    want = START - 0.1 * (0.1 * GRADS[0]) / (0.001**0.5 * GRADS[0] + 1e-8)
    assert_close(trained(partial(fused.FusedAdam, bias_correction=False), GRADS[:1]), want)


def test_lamb_clips_the_gradient_and_scales_by_the_trust_ratio():
    weight, mean, square = START, 0, 0
    for step, grad in enumerate(GRADS, 1):
        grad = grad / max(1, grad.norm())
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        update = mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-6) + 0.01 * weight
        weight = weight - 0.1 * weight.norm() / update.norm() * update
    assert_close(trained(fused.FusedLAMB), weight)


def test_novograd_follows_the_paper():
    weight, mean, square = START, 0, GRADS[0].norm() ** 2
    for grad in GRADS:
        square = 0.999 * square + 0.001 * grad.norm() ** 2
        mean = 0.9 * mean + grad / (square.sqrt() + 1e-8) + 0.2 * weight
        weight = weight - 0.1 * mean
    options = dict(weight_decay=0.2, bias_correction=False, reg_inside_moment=True, grad_averaging=False)
    assert_close(trained(partial(fused.FusedNovoGrad, **options)), weight)


def test_half_precision_weights_are_updated_in_float32():
    tiny = torch.full((1, 2), 1e-4).half()  # its square is zero in float16
    assert_close(trained(fused.FusedAdam, tiny, START.half()), (START - 0.1).half())


def test_a_copied_or_reloaded_optimizer_continues():
    weight = torch.nn.Parameter(START.clone())
    first = fused.FusedAdam([weight], lr=0.1)
    weight.grad = GRADS[0].clone()
    first.step()
    second = fused.FusedAdam([weight])
    second.load_state_dict(copy.deepcopy(first).state_dict())
    weight.grad = GRADS[1].clone()
    second.step()
    second.zero_grad()
    assert weight.grad is None
    assert_close(weight.detach(), trained(fused.FusedAdam, GRADS[:2]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_norms(dtype):
    x, layer, rms = torch.randn(2, 3, 4).to(dtype) * 300, norms.FusedLayerNorm((3, 4)), norms.FusedRMSNorm(4)
    for parameter in (*layer.parameters(), *rms.parameters()):
        torch.nn.init.normal_(parameter)
    wide = x.double()
    centred = wide - wide.mean((1, 2), keepdim=True)
    want = centred / (centred.square().mean((1, 2), keepdim=True) + 1e-5).sqrt() * layer.weight + layer.bias
    assert_close(layer(x), want.to(dtype))
    assert_close(rms(x), (wide / (wide.square().mean(2, keepdim=True) + 1e-5).sqrt() * rms.weight).to(dtype))
    assert norms.MixedFusedLayerNorm(4)(x).dtype == torch.float32
    assert not list(norms.FusedRMSNorm(4, elementwise_affine=False).parameters())
