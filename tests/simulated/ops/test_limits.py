"""Calls that a kernel refuses although the op exists."""

import pytest
import torch
import torch.nn.functional as F
from simulated.ops.comparing import assert_as_on_cpu, leaf

import torchport

mac = pytest.mark.sim_mps


@pytest.mark.parametrize("size", [3, 10, (9, 2)])
@pytest.mark.parametrize("pool", [F.adaptive_avg_pool2d, F.adaptive_max_pool2d])
def test_uneven_adaptive_pooling(pool, size, round_trips):
    assert_as_on_cpu(lambda x: pool(x, size), leaf(2, 3, 7, 7))
    assert round_trips() == []


def test_calls_that_the_device_accepts_are_not_substituted(runtime):
    assert_as_on_cpu(lambda x: F.adaptive_avg_pool2d(x, 2), leaf(1, 1, 4, 4))
    assert_as_on_cpu(lambda rnn, x: rnn(x), torch.nn.LSTM(3, 4), leaf(5, 2, 3))
    assert [each for each in runtime.events.as_json()["substitutions"] if "aten::" in each["what"]] == []


def test_other_errors_pass_through_a_guard(runtime):
    with pytest.raises((RuntimeError, ValueError), match="Expected 3D or 4D"):
        torch.ops.aten._adaptive_avg_pool2d(torch.ones(4, 4, device="mps"), [2, 2])


def test_hot_ops_have_no_guard_on_a_current_mac():
    def kernels():
        hot = ("mm", "addmm", "_mps_convolution", "copy_", "add.Tensor", "empty.memory_format", "empty_strided")
        lines = [line for name in hot for line in torch._C._dispatch_dump(f"aten::{name}").splitlines()]
        return [line for line in lines if line.startswith("MPS")]

    before = kernels()
    with torchport.enable(device="mps", quiet=True):
        torch.ones(1, device="mps")
        assert kernels() == before


@mac(torch="2.13", macos="14.6")
def test_long_convolutions(round_trips):
    layer = torch.nn.Conv1d(2, 2, 5, padding=3, dilation=2)
    assert_as_on_cpu(lambda conv, x: conv(x), layer, leaf(1, 2, 140_000), tolerance=1e-3)
    assert round_trips() == []
    assert_as_on_cpu(F.conv1d, torch.randn(1, 1, 2), torch.randn(70_000, 1, 2))
    assert round_trips() == ["aten::_mps_convolution (long)"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_transposed_convolution_in_3d(dtype, round_trips):
    inputs = (leaf(*shape, dtype=dtype) for shape in ((1, 2, 3, 3, 3), (2, 1, 2, 2, 2), (1,)))
    assert_as_on_cpu(lambda *args: F.conv_transpose3d(*args, stride=2), *inputs, tolerance=0.2)
    assert round_trips() == []


@mac(torch="2.4")
def test_limits_of_old_releases(runtime):
    assert_as_on_cpu(F.conv_transpose3d, leaf(1, 2, 3, 3, 3), leaf(2, 1, 2, 2, 2))
    assert_as_on_cpu(lambda a, b: (a @ b, a[None] @ b[None], a[0] @ b[0]), *torch.randint(2**28, (2, 4, 4)))
    for options in ({"padding_mode": "border"}, {"mode": "bicubic"}):
        sample = lambda *args: F.grid_sample(*args, align_corners=True, **options)  # noqa: B023, E731
        assert_as_on_cpu(sample, leaf(1, 2, 4, 4), leaf(1, 3, 3, 2))


@pytest.mark.parametrize("batch_first", [False, True])
def test_lstm_projections(batch_first, round_trips):
    rnn = torch.nn.LSTM(3, 5, 2, proj_size=2, bidirectional=True, batch_first=batch_first)
    assert_as_on_cpu(lambda rnn, x: rnn(x), rnn, leaf(4, 2, 3))
    assert_as_on_cpu(torch.inference_mode()(lambda rnn, x: rnn(x)), rnn, torch.randn(4, 3))
    assert round_trips() == []


def test_attention_dropout_without_gradients(round_trips):
    query, values = torch.zeros(1, 4, 64, 64, device="mps"), torch.eye(64, device="mps").expand(1, 2, 64, 64)
    weights = F.scaled_dot_product_attention(query, values, values, dropout_p=0.5, enable_gqa=True)
    assert weights.unique().tolist() == [0, 2 / 64] and 0.45 < (weights == 0).float().mean() < 0.55
    assert round_trips() == []


@mac(torch="2.13", macos="14.6")
@pytest.mark.filterwarnings("ignore:index_reduce")
def test_int64_reductions(runtime):
    def reduce(x, index):
        return x.index_reduce(0, index, x + 1, "amax"), x.clone().scatter_reduce_(0, index, -x, "amin")

    assert_as_on_cpu(reduce, torch.arange(4) + 2**40, torch.tensor([0, 0, 3, 1]))


@mac(memory="64MB")
def test_isin_of_large_sets_needs_little_memory(round_trips):
    assert_as_on_cpu(torch.isin, torch.randint(10**6, (200_000,)), torch.randint(10**6, (100_000,)))
    assert round_trips() == []


@mac(torch="2.4", macos="13.6")
def test_complex_numbers_before_macos_14(runtime):
    assert_as_on_cpu(lambda x: torch.fft.irfft(torch.fft.rfft(x) * 2.5j), leaf(8))
    assert_as_on_cpu(
        lambda x: (x * 1e-8, x + 1, x.copysign(-2.0)), torch.full([2], 6e4, dtype=torch.float16), tolerance=0
    )
    assert torch.randn(3, dtype=torch.complex64, device="mps").abs().is_mps


def test_norms_with_a_dtype(runtime):
    assert_as_on_cpu(
        lambda x: (x.norm(dtype=torch.float32), torch.norm(x.float(), "nuc", dtype=torch.float32)),
        leaf(3, 3, dtype=torch.float16),
    )


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_backward(runtime):
    from torch.nn.attention.flex_attention import flex_attention

    def attend(query, key, value):
        if query.is_cpu:  # which has no backward either
            return F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return flex_attention(query, key, value, lambda score, b, h, i, j: torch.where(i >= j, score, -torch.inf))

    assert_as_on_cpu(attend, *(leaf(1, 2, 8, 16) for _ in range(3)))


def test_integer_linear(round_trips):
    assert_as_on_cpu(F.linear, *(torch.randint(2**28, shape) for shape in ((2, 3, 4), (5, 4), (5,))))
    assert round_trips() == []


def test_what_is_wrapped_can_still_be_scripted_and_traced(runtime):
    def norm(x):
        return torch.norm(x.half().float(), p=2.0)

    encoder = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
    assert torch.jit.script(norm)(torch.ones(4, device="mps")).item() == 2
    nodes = torch.fx.symbolic_trace(torch.nn.Sequential(encoder)).graph.nodes
    assert [node.op for node in nodes] == ["placeholder", "call_module", "output"]


def test_out_arguments_that_kernels_mishandle(runtime):
    def compute(x):
        solution = torch.linalg.lu_solve(*torch.linalg.lu_factor(x), x[:, :2], out=x.new_empty(0))
        return solution, torch.mode(x, out=(x.new_empty(0), x.new_empty(0, dtype=torch.int64)))

    assert_as_on_cpu(compute, torch.randn(3, 3))
