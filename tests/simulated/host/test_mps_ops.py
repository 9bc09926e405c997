"""Each CPU version equals what the CPU computes by its own route."""

import pytest
import torch
import torch.nn.functional as F

from torchport.host.mps_ops import cpu_version

aten = torch.ops.aten


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def with_gradients(output, inputs):
    grad = torch.randn_like(output)
    return grad, torch.autograd.grad(output, inputs, grad)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 5, 3), (0, 3)])
def test_linear_backward(shape, dtype):
    x, weight, bias = leaves(shape, (4, 3), (4,), dtype=dtype)
    grad, expected = with_gradients(F.linear(x, weight, bias), (x, weight, bias))
    on_cpu = cpu_version(aten.linear_backward.default)
    torch.testing.assert_close(on_cpu(x, grad, weight, [True] * 3), expected)
    assert on_cpu(x, grad, weight, [False] * 3) == (None, None, None)


def test_max_pool2d_backward():
    (x,) = leaves((2, 2, 7, 6))
    window = [3, 2], [2, 2], [1, 0], [1, 1], True
    grad, (expected,) = with_gradients(F.max_pool2d(x, *window), x)
    torch.testing.assert_close(cpu_version(aten.max_pool2d_backward.default)(grad, x, *window), expected)


def test_convolution():
    x, weight, bias = leaves((2, 4, 7, 8), (6, 2, 3, 2), (6,))
    output, geometry = F.conv2d(x, weight, bias, (2, 1), (1, 0), (1, 2), 2), ([1, 0], [2, 1], [1, 2], 2)
    torch.testing.assert_close(cpu_version(aten._mps_convolution.default)(x, weight, bias, *geometry), output)
    grad, expected = with_gradients(output, (x, weight, bias))
    actual = cpu_version(aten.mps_convolution_backward.default)(x, grad, weight, *geometry, [True] * 3)
    torch.testing.assert_close(actual, expected)


def test_transposed_convolution():
    x, weight = leaves((2, 4, 5, 4), (4, 3, 3, 2))
    output = F.conv_transpose2d(x, weight, None, (2, 3), (1, 0), (0, 2), 2, (1, 2))
    geometry = [1, 0], [0, 2], [2, 3], [1, 2], 2
    torch.testing.assert_close(cpu_version(aten._mps_convolution_transpose.default)(x, weight, *geometry), output)
    grad, expected = with_gradients(output, (x, weight))
    actual = cpu_version(aten.mps_convolution_transpose_backward.default)(x, grad, weight, *geometry, [True] * 2)
    torch.testing.assert_close(actual, expected)


def test_attention_with_a_boolean_mask_and_grouped_heads():
    query, key, value = leaves((1, 4, 3, 2), (1, 2, 5, 2), (1, 2, 5, 2))
    mask = torch.ones(3, 5, dtype=torch.bool).tril()
    actual, _ = cpu_version(aten._scaled_dot_product_attention_math_for_mps.default)(query, key, value, mask, scale=0.3)
    expected = F.scaled_dot_product_attention(query, key, value, mask, scale=0.3, enable_gqa=True)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("shapes", [((2, 3, 2), (2, 5, 2), (2, 5, 4)), ((2, 4, 3, 2), (1, 2, 5, 2), (1, 2, 5, 2))])
def test_efficient_attention(shapes):
    inputs = leaves(*shapes, (3, 5))
    expected = F.scaled_dot_product_attention(*inputs, scale=0.3, enable_gqa=True)
    output, *saved = cpu_version(aten._scaled_dot_product_efficient_attention.default)(*inputs, True, scale=0.3)
    torch.testing.assert_close(output, expected)
    grad, gradients = with_gradients(expected, inputs)
    backward = cpu_version(aten._scaled_dot_product_efficient_attention_backward.default)
    torch.testing.assert_close(backward(grad, *inputs, output, *saved, 0.0, [True] * 4, scale=0.3), gradients)


def test_rms_norm():
    x, weight = leaves((2, 3), (3,))
    actual, _ = cpu_version(aten._fused_rms_norm.default)(x, [3], weight, 0.1)
    torch.testing.assert_close(actual, x * weight / (x.square().mean(1, keepdim=True) + 0.1).sqrt())


def test_lstm():
    lstm = torch.nn.LSTM(3, 2, 2, bidirectional=True, batch_first=True).double()
    x, *state = leaves((1, 4, 3), (4, 1, 2), (4, 1, 2))
    weights, options = list(lstm.parameters()), (True, 2, 0.0, True, True, True)
    output, final = lstm(x, tuple(state))
    torch.testing.assert_close(cpu_version(aten._lstm_mps.default)(x, state, weights, *options)[:3], (output, *final))
    grad, expected = with_gradients(output, (x, *state, *weights))
    with torch.no_grad():
        actual = cpu_version(aten.lstm_mps_backward.default)(grad, *[None] * 4, x, None, state, weights, *options)
    torch.testing.assert_close((actual[0], *actual[1], *actual[2]), expected)


def test_an_ordinary_op_has_none():
    assert cpu_version(aten.add.Tensor) is None
