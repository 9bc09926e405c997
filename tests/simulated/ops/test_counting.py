"""histc and bincount give CUDA's values and dtypes on every target."""

import pytest
import torch

import torchport

mac = pytest.mark.sim_mps
EXPERTS = [3, 0, 3, 1, 3, 0]


def on_gpu(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device="cuda")


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
@mac(torch="2.11")
def test_integer_histc(dtype, target):
    counts = torch.histc(on_gpu(EXPERTS, dtype).view(2, 3).T, bins=4, min=0, max=3)
    assert counts.is_cuda and counts.dtype == dtype and counts.tolist() == [2, 1, 0, 3]


def test_the_bounds_of_integer_histc(target):
    assert on_gpu([-1, 0, 3, 4, 9]).histc(4, 0, 3).tolist() == [1, 0, 0, 1]
    assert on_gpu([2, 4, 10]).histc(2).tolist() == [2, 1]
    assert on_gpu([5, 5]).histc(3).tolist() == [0, 2, 0]
    assert on_gpu([0, 1, 2]).histc(2, 0.9, 2.9).tolist() == [1, 2]
    assert on_gpu([0, 255], torch.uint8).histc(256, 0, 256).nonzero().tolist() == [[0], [255]]
    assert on_gpu([2**60, 2**60 + 1, 2**60 + 3]).histc(3).tolist() == [1, 1, 1]
    assert on_gpu([], torch.int32).histc().tolist() == [0] * 100
    assert on_gpu(7).histc(2, 0, 7).tolist() == [0, 1]
    with pytest.raises(RuntimeError, match="max must be larger than min"):
        on_gpu(EXPERTS).histc(4, 3, 0)
    with pytest.raises(RuntimeError, match="bins must be > 0"):
        on_gpu(EXPERTS).histc(0)


def test_histc_with_out_and_with_floats(target):
    out = on_gpu([], torch.int64)
    assert torch.histc(on_gpu(EXPERTS), 4, 0, 3, out=out) is out and out.tolist() == [2, 1, 0, 3]
    assert on_gpu([0.4, 0.6, 0.7]).histc(2, 0, 1).tolist() == [1.0, 2.0]


def test_integer_histc_is_traced(target):
    count = torch.compile(lambda experts: experts.histc(4, 0, 3) + 1, backend="aot_eager", fullgraph=True)
    counts = count(on_gpu(EXPERTS, torch.int32))
    assert counts.dtype == torch.int32 and counts.tolist() == [3, 2, 1, 4]


def test_the_cpu_refuses_integers_again_afterwards():
    with torchport.enable("cpu", written_for="cuda", quiet=True):
        assert on_gpu(EXPERTS).histc(1).tolist() == [6]
    with pytest.raises(RuntimeError, match="not implemented for 'Long'"):
        torch.tensor(EXPERTS).histc(1)


@pytest.mark.parametrize(
    "dtype, weights, total",
    [(torch.bfloat16, [1.5, 0.25], 1.75), (torch.float16, [6e4, 6e4], 12e4), (torch.int32, [2**30] * 2, 2**31)],
)
def test_bincount_adds_other_weights_in_float64(dtype, weights, total, target):
    counts = on_gpu([1, 1]).bincount(on_gpu(weights, dtype), minlength=3)
    assert counts.dtype == torch.float64 and counts.tolist() == [0, total, 0]


def test_bincount_keeps_float32_weights_and_a_macs_own_programs():
    with torchport.enable("mps", written_for="cuda", quiet=True):
        assert on_gpu([1]).bincount(on_gpu([0.5])).dtype == torch.float32
    bins = torch.tensor([0, 2, 2], device="mps")
    bare = bins.bincount(bins.int())
    with torchport.enable("mps", written_for="mps", quiet=True):
        torch.testing.assert_close(bins.bincount(bins.int()), bare)
