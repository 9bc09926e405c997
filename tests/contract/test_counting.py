"""The dtypes of histc and bincount, in which mps differs from both the CPU and CUDA."""

import pytest
import torch


def on_device(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device="mps")


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_histc_takes_integers_from_torch_2_13(dtype):
    values = on_device([3, 0, 3, 1, 3, 0], dtype)
    if torch.__version__ < "2.13":
        with pytest.raises(RuntimeError, match='"histogram_mps" not implemented for'):
            values.histc(4, 0, 3)
    else:
        counts = values.histc(4, 0, 3)
        assert counts.dtype == dtype and counts.tolist() == [2, 1, 0, 3]


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_bincount_takes_integer_weights(dtype):
    counts = on_device([0, 2, 2]).bincount(on_device([5, 1, 3], dtype))
    assert counts.dtype == (torch.float32 if torch.__version__ >= "2.16" else torch.int32)
    assert counts.tolist() == [5, 0, 4]
