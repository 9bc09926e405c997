"""The steps of a synchronised batch norm, and Fourier transforms in half precision."""

import pytest
import torch
import torch.nn.functional as F


def test_the_steps_over_two_unequal_parts_make_one_batch_norm(target):
    torch.manual_seed(0)
    x, weight, bias = (torch.randn(*shape, device="cuda", requires_grad=True) for shape in ((5, 3, 2), (3,), (3,)))
    grad, running, expected_running = (
        torch.randn_like(x),
        torch.ones(2, 3, device="cuda"),
        torch.ones(2, 3, device="cuda"),
    )
    expected = F.batch_norm(x, *expected_running, weight, bias, True, 0.1, 1e-3)
    expected_grads = torch.autograd.grad(expected, (x, weight, bias), grad)
    with torch.no_grad():
        means, inverses = map(
            torch.stack, zip(*(torch.batch_norm_stats(part, 1e-3) for part in x.split(3)), strict=True)
        )
        counts = torch.tensor([6.0, 4.0], device="cuda")
        stats = torch.batch_norm_gather_stats_with_counts(x, means, inverses, *running, 0.1, 1e-3, counts)
        *sums, of_weight, of_bias = torch.batch_norm_backward_reduce(grad, x, *stats, weight, True, True, True)
        of_input = torch.batch_norm_backward_elemt(grad, x, *stats, weight, *sums, counts.int())
        torch.testing.assert_close(torch.batch_norm_elemt(x, weight, bias, *stats, 1e-3), expected)
    torch.testing.assert_close((of_input, of_weight, of_bias), expected_grads)
    torch.testing.assert_close(running, expected_running)


def test_statistics_of_half_input_are_float32(target):
    mean, inverse = torch.batch_norm_stats(torch.tensor([[-600.0], [600.0]], device="cuda").half(), 0)
    assert mean.dtype == torch.float32 and inverse.item() == pytest.approx(1 / 600)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_half_transform_and_its_inverse(target):
    x = torch.arange(8.0, device="cuda").half().requires_grad_()
    spectrum = torch.fft.rfft(x, norm="ortho")
    back = torch.fft.irfft(spectrum, norm="ortho")
    back.sum().backward()
    assert spectrum.dtype == torch.complex32 and spectrum.is_cuda
    torch.testing.assert_close((back, x.grad), (x, torch.ones_like(x)), atol=1e-2, rtol=0)
