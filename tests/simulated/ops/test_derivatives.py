"""Second and forward derivatives of the layers that the device fuses, against those of host tensors in float64."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel


class Attention(nn.Module):
    def forward(self, x):
        with sdpa_kernel(SDPBackend.MATH):
            return F.scaled_dot_product_attention(x, x.flip(-1), x * 2, is_causal=True)


class Recurrent(nn.LSTM):
    def forward(self, x):
        with torch.backends.cudnn.flags(enabled=False):
            return super().forward(x[0])[0]


LAYERS = {
    "linear": lambda: nn.Linear(4, 3),
    "convolution": lambda: nn.Conv2d(2, 3, 2),
    "transposed": lambda: nn.ConvTranspose2d(2, 3, 2, stride=2),
    "pooling": lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "rms_norm": lambda: nn.RMSNorm(4, 1e-5).requires_grad_(False),
    "attention": Attention,
    "lstm": lambda: Recurrent(4, 3, 2, batch_first=True, bidirectional=True),
}


def second(layer, x):
    x = x.requires_grad_()
    wanted = [x, *(each for each in layer.parameters() if each.requires_grad)]
    slopes = torch.autograd.grad(layer(x).sin().sum(), wanted, create_graph=True)
    return torch.autograd.grad(sum(each.square().sum() for each in slopes), wanted)


def dual(layer, x):
    with forward_ad.dual_level():
        return [forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x.cos()))).tangent]


def jvp(layer, x):
    return torch.func.jvp(layer, (x,), (x.cos(),))


def hessian(layer, x):
    return [torch.func.hessian(lambda y: layer(y).sin().sum())(x)]


@pytest.mark.parametrize(
    ("name", "derivative"),  # CUDA has no forward derivative of an LSTM
    [(name, each) for name in LAYERS for each in (second, dual, jvp, hessian) if name != "lstm" or each is second],
)
def test_as_on_the_host(on_mps, name, derivative):
    torch.manual_seed(0)
    layer, x = LAYERS[name](), torch.randn(1, 2, 4, 4)
    expected = derivative(copy.deepcopy(layer).double(), x.double())
    found = derivative(layer.cuda(), x.cuda())
    torch.testing.assert_close([each.cpu().double() for each in found], list(expected), rtol=1e-3, atol=1e-3)


def test_attention_in_float64_is_not_fused(target):
    inputs = [torch.rand(1, 1, 2, 2, device="cuda", dtype=torch.float64, requires_grad=True) for _ in range(3)]

    def attend(*tensors):
        return F.scaled_dot_product_attention(*tensors, is_causal=True)

    assert torch.autograd.gradgradcheck(attend, inputs, fast_mode=True)
    recorded, plain = (
        torch.autograd.grad(attend(*inputs).sin().sum(), inputs, create_graph=on) for on in (True, False)
    )
    torch.testing.assert_close(recorded, plain)
