"""Values and types that CUDA's kernels give at the edges."""
import math

import torch
import torch.nn.functional as F
from torch import nn


def gpu(values, dtype=None):
    return torch.tensor(values, device="cuda", dtype=dtype)


def case_half_sum_accumulates_in_float():
    assert torch.ones(6000, device="cuda", dtype=torch.half).sum().item() == 6000


def case_bfloat16_mean_accumulates_in_float():
    assert torch.full((4096, 3), 3.0, device="cuda", dtype=torch.bfloat16).mean(0).tolist() == [3, 3, 3]


def case_half_times_large_python_number():
    assert (gpu([2.0**-10], torch.half) * 2.0**20).item() == 1024


def case_half_times_host_scalar_tensor_stays_half():
    y = gpu([2.0], torch.half) * torch.tensor(3.0, dtype=torch.float64)
    assert y.dtype == torch.half and y.item() == 6


def case_float_vector_times_gpu_double_scalar_stays_float():
    y = gpu([2.0]) * gpu(3.0, torch.float64)
    assert y.dtype == torch.float32 and y.cuda() is y and y.item() == 6


def case_long_times_double_is_exact():
    assert (gpu([2**40 + 1]) * gpu([1.0], torch.float64)).long().item() == 2**40 + 1


def case_float_sum_asked_for_in_double():
    total = gpu([2.0**25, 1, 1, 1]).sum(dtype=torch.float64)
    assert total.item() == 2**25 + 3 and total.is_cuda


def case_cumulative_product_asked_for_in_double():
    alphas = torch.full((200,), 0.5, device="cuda").cumprod(0, dtype=torch.float64)
    assert alphas[-1].item() == 0.5**200


def case_float_power_gives_doubles():
    y = torch.float_power(gpu([10.0]), 60)
    assert y.dtype == torch.float64 and math.isclose(y.item(), 1e60)


def case_large_longs_keep_every_bit():
    x = gpu([2**60 + 1, 2**60 + 3, 2**60 + 2])
    assert x.argmax().item() == 1 and (x % 4).tolist() == [1, 3, 2] and x.cumsum(0)[-1].item() == 3 * 2**60 + 6


def case_hash_wraps_round():
    assert (gpu([2**62 + 5]) * 4 ^ 1).item() == 21


def case_stable_sort_puts_nan_last():
    assert gpu([1.0, math.nan, 0, 1]).sort(stable=True).indices.tolist() == [2, 0, 3, 1]


def case_repeated_indices_accumulate():
    x = torch.zeros(2, device="cuda", dtype=torch.float64)
    x.index_put_((gpu([0, 0, 1]),), gpu([1.0, 2, 3], torch.float64), accumulate=True)
    assert x.tolist() == [3, 3]


def case_fully_masked_attention_row_is_finite():
    q = torch.ones(1, 1, 2, 8, device="cuda")
    out = F.scaled_dot_product_attention(q, q, q, attn_mask=gpu([[True, False], [False, False]]))
    assert out[0, 0, 0].tolist() == [1] * 8 and out.isfinite().all()


def case_half_softmax_to_float():
    y = torch.softmax(gpu([0.0, -20], torch.half), 0, dtype=torch.float32)
    assert math.isclose(y[1].item(), math.exp(-20), rel_tol=1e-4)


def case_autocast_exponential_does_not_overflow():
    with torch.autocast("cuda"):
        x = gpu([20.0], torch.half)
        results = [x.exp(), x**4, F.softplus(x), x.expand(4000).cumsum(0), x.expand(4).prod()]
    assert all(r.dtype == torch.float32 and r.isfinite().all() for r in results)


def case_autocast_refuses_binary_cross_entropy():
    try:
        with torch.autocast("cuda"):
            F.binary_cross_entropy(gpu([0.5]), gpu([1.0]))
    except RuntimeError as error:
        assert "autocast" in str(error)
    else:
        raise AssertionError("no error")


def case_autocast_einsum_and_transposed_convolution():
    x = torch.ones(1, 2, 3, 3, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        results = [torch.einsum("bchw,bdhw->cd", x, x), nn.ConvTranspose2d(2, 2, 2).cuda()(x), F.prelu(x, gpu([0.1]))]
    assert {r.dtype for r in results} == {torch.bfloat16}


def case_autocast_norm_layers_give_float():
    x = torch.randn(2, 4, 3, device="cuda").half()
    with torch.autocast("cuda"):
        types = [F.layer_norm(x, (3,)).dtype, F.group_norm(x, 2).dtype, nn.BatchNorm1d(4).cuda()(x).dtype]
    assert types == [torch.float32, torch.float32, torch.float16]


def case_autocast_leaves_in_place_and_out_calls_alone():
    a, out = torch.ones(2, 2, device="cuda"), torch.empty(2, 2, device="cuda")
    with torch.autocast("cuda"):
        assert torch.mm(a, a, out=out).dtype == a.clone().addmm_(a, a).dtype == torch.float32


def case_autocast_leaves_a_downloaded_tensor_alone():
    with torch.autocast("cuda"):
        features = torch.full((1, 1), 1.0001, device="cuda").cpu()
        product = features @ features
    assert product.dtype == torch.float32 and product.item() > 1.0001


def case_autocast_applies_to_a_cast_double():
    x = torch.ones(2, 2, device="cuda", dtype=torch.float64).float()
    with torch.autocast("cuda"):
        assert (x @ x).dtype == torch.half


def case_autocast_cell_and_linalg():
    x = torch.eye(3, device="cuda")
    with torch.autocast("cuda"):
        assert nn.GRUCell(3, 3).cuda()(x).dtype == torch.half and torch.linalg.inv(x).dtype == torch.float32


def case_weighted_bincount_of_doubles():
    counts = torch.bincount(gpu([0, 1, 1]), gpu([1e-12, 1, 1e-12], torch.float64))
    assert counts.is_cuda and counts.tolist() == [1e-12, 1 + 1e-12]


def case_mask_from_doubles_edits_floats():
    x = torch.zeros(2, device="cuda")
    x[gpu([1.0, 1 + 1e-12], torch.float64) > 1] = 7
    assert x.tolist() == [0, 7]


def case_doubles_joined_with_floats():
    joined = torch.cat([gpu([1.0]), gpu([1 + 1e-12], torch.float64)])
    assert joined.is_cuda and joined.tolist() == [1, 1 + 1e-12]


def case_double_bits_viewed_as_longs_write_through():
    x = gpu([1.0], torch.float64)
    x.view(torch.int64).add_(1)
    assert x.item() == math.nextafter(1, 2)


def case_float_compared_with_numpy_style_threshold():
    assert (gpu([0.1]) == 0.1).item() and not (gpu([0.1]).double() == 0.1).item()


def case_double_fourier_round_trip():
    x = torch.linspace(0, 1, 9, device="cuda", dtype=torch.float64)
    spectrum = torch.fft.rfft(x)
    assert spectrum.dtype == torch.complex128 and (torch.fft.irfft(spectrum, 9) - x).abs().max() < 1e-14


def case_rotary_table_from_double_angles():
    angles = torch.outer(gpu([100000.0], torch.float64), gpu([1 / 3], torch.float64))
    table = torch.polar(torch.ones_like(angles), angles).to(torch.complex64)
    assert abs((table * gpu([1 + 0j])).real.item() - math.cos(100000 / 3)) < 1e-6


def case_float8_weights_round_to_nearest():
    assert gpu([0.3, 17.0, 448.0]).to(torch.float8_e4m3fn).float().tolist() == [0.3125, 16, 448]


def case_float8_slice_written_in_place():
    cache = torch.zeros(2, 2, device="cuda", dtype=torch.float8_e5m2)
    cache[1] = gpu([1.0, 2.0]).to(cache.dtype)
    assert cache.float().tolist() == [[0, 0], [1, 2]]


def case_singular_matrix_is_an_error():
    try:
        torch.linalg.cholesky(-torch.eye(2, device="cuda"))
    except torch.linalg.LinAlgError:
        assert torch.linalg.cholesky_ex(-torch.eye(2, device="cuda")).info.is_cuda
    else:
        raise AssertionError("no error")


def case_sparse_values_scaled_in_place():
    matrix = torch.eye(2, device="cuda").to_sparse().coalesce()
    matrix.values().mul_(3)
    assert (matrix @ torch.ones(2, 1, device="cuda")).flatten().tolist() == [3, 3]


def case_column_compressed_matrix_sees_its_values():
    values = gpu([1.0, 2.0])
    matrix = torch.sparse_csc_tensor(gpu([0, 1, 2]), gpu([0, 1]), values, (2, 2), device="cuda")
    values[1:].mul_(5)
    assert matrix.to_dense().tolist() == [[1, 0], [0, 10]]
