"""The CPU versions of CUDA's kernels agree with autograd on the CPU, and TF32 is allowed for only where it is on."""

import pytest
import torch
import torch.nn.functional as F

from torchport.verification.checking.calls import Call, op_of
from torchport.verification.checking.comparison import Comparison, Outcome
from torchport.verification.checking.cpu_versions import attention, layers
from torchport.verification.checking.reference import run_on_host

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def on_cpu(op, *args, **kwargs):
    with torch.no_grad():
        return run_on_host(Call.bind(op_of(op), args, kwargs))[1]


def leaves(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def test_attention(monkeypatch):
    monkeypatch.setattr(attention, "MAX_SCORES", 40)
    inputs = leaves((2, 4, 5, 8), (2, 2, 5, 8), (2, 2, 5, 8))
    output = F.scaled_dot_product_attention(*inputs, is_causal=True, enable_gqa=True)
    upstream = torch.randn_like(output)
    torch.testing.assert_close(on_cpu(aten._scaled_dot_product_flash_attention.default, *inputs, 0.0, True)[0], output)
    rest = output, None, None, None, 5, 5, 0.0, True, None, None
    found = on_cpu(aten._scaled_dot_product_flash_attention_backward.default, upstream, *inputs, *rest)
    torch.testing.assert_close(found, torch.autograd.grad(output, inputs, upstream))


def test_cudnn_lstm():
    layer, (input, hidden, cell) = torch.nn.LSTM(3, 4, 2).double(), leaves((5, 2, 3), (2, 2, 4), (2, 2, 4))
    weights, output = list(layer.parameters()), layer(input, (hidden, cell))[0]
    given, options = (input, weights, 4, None, hidden, cell), (2, 4, 0, 2, False, 0.0, True, False, [], None)
    torch.testing.assert_close(on_cpu(aten._cudnn_rnn.default, *given, *options)[0], output)
    seeds = torch.ones_like(output), None, None
    *found, for_weights = on_cpu(aten._cudnn_rnn_backward.default, *given, output, *seeds, *options, None, [True] * 4)
    expected = torch.autograd.grad(output.sum(), [input, hidden, cell, *weights])
    torch.testing.assert_close((*found, *for_weights), expected)


def test_fused_cells():
    gates, kept, cell, hidden = leaves((2, 12), (2, 12), (2, 3), (2, 4))
    identity = torch.eye(12, dtype=torch.float64)
    expected = torch.lstm_cell(gates + kept, (cell, cell), identity, torch.zeros(12, 3).double())
    torch.testing.assert_close(on_cpu(aten._thnn_fused_lstm_cell.default, gates, kept, cell), expected)
    active = (gates + kept).sigmoid()
    active = torch.cat([active[:, :6], (gates + kept)[:, 6:9].tanh(), active[:, 9:]], 1)
    upstream = torch.randn_like(cell), torch.randn_like(cell)
    found = on_cpu(aten._thnn_fused_lstm_cell_backward_impl.default, *upstream, cell, expected[1], active, False)
    torch.testing.assert_close(found[:2], torch.autograd.grad(expected, [gates, cell], upstream))
    (weight,) = leaves((12, 4))
    found = on_cpu(aten._thnn_fused_gru_cell.default, gates, hidden @ weight.T, hidden)
    torch.testing.assert_close(found[0], torch.gru_cell(gates, hidden, identity, weight))


def test_normalisations():
    input, weight, upstream = leaves((4, 3, 3), (3,), (4, 3, 3))
    expected = torch.autograd.grad(F.batch_norm(input, None, None, weight, training=True), [input, weight], upstream)
    found = on_cpu(aten.cudnn_batch_norm_backward.default, input, upstream, weight, *[None] * 4, 1e-5, None)
    torch.testing.assert_close(found[:2], expected)
    inverse_root = (input.square().mean(-1) + 1e-5).rsqrt()
    found = on_cpu(aten._fused_rms_norm_backward.default, upstream, input, [3], inverse_root, weight, [True, True])
    torch.testing.assert_close(
        found, torch.autograd.grad(F.rms_norm(input, [3], weight, 1e-5), [input, weight], upstream)
    )


def test_a_convolution_in_batches(monkeypatch):
    monkeypatch.setattr(layers, "MAX_UNFOLDED", 1)
    input, weight, upstream = leaves((3, 2, 6), (4, 2, 3), (3, 4, 4))
    geometry = [1], [0], [1], False, [0], 1
    for op, args in (
        (aten.convolution.default, (input, weight, None, *geometry)),
        (aten.convolution_backward.default, (upstream, input, weight, [4], *geometry, [True] * 3)),
    ):
        torch.testing.assert_close(on_cpu(op, *args), op(*args))


@pytest.fixture
def precision(request):
    before, torch.backends.cuda.matmul.fp32_precision = torch.backends.cuda.matmul.fp32_precision, request.param
    yield
    torch.backends.cuda.matmul.fp32_precision = before


@pytest.mark.parametrize("precision, is_right", [("tf32", True), ("ieee", False)], indirect=["precision"])
def test_tf32(precision, is_right):
    factors = torch.randn(30, 500), torch.randn(500, 30)
    left, right = ((each.view(torch.int32) & -8192).view(torch.float32) for each in factors)
    call = Call.bind(op_of(aten.mm.default), factors, {})
    verdict = Comparison(call, torch.device("cuda"), Outcome([left @ right], [])).verdict()
    assert (verdict.problem is None) == is_right
