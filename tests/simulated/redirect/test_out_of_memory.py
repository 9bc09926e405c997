"""CUDA's out-of-memory error from any op, and that other errors stay as they are."""

import errno
import gc
import pickle
import sys

import pytest
import torch

import torchport


def outer_product():
    x = torch.ones(1, device="cuda").expand(1 << 28)
    return x[:, None] * x[None, :]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 matches the first handler by the class raised")
def test_an_op_raises_cudas_error(target):
    with pytest.raises(torch.cuda.OutOfMemoryError, match=r"^CUDA out of memory\. The real device said: (?!CUDA)") as e:
        outer_product()
    assert e.type is torch.OutOfMemoryError
    assert type(RuntimeError(f"step failed: {e.value}")) is RuntimeError


def test_other_errors_are_untouched():
    with torchport.enable("cpu", written_for="cuda", quiet=True):

        class Mixed(OSError, RuntimeError):
            pass

        class Own(RuntimeError):
            def __new__(cls, *args):
                return super().__new__(cls, *args)

        class Late(RuntimeError, OSError):
            pass

        assert Mixed(errno.ENOENT, "gone").errno == errno.ENOENT
        assert type(Own("Invalid buffer size: 1")) is Own
        assert pickle.loads(pickle.dumps(RuntimeError(1, 2))).args == (1, 2)
        with pytest.raises(TypeError, match="keyword"):
            RuntimeError(text="")
    assert type(RuntimeError("Invalid buffer size: 1")) is RuntimeError and Late("x").args == Own("x").args == ("x",)


def test_statistics_follow_ops_resizes_and_moves(target):
    gc.collect()
    before, size = torch.cuda.memory_allocated(), 1 << 16
    x, host = torch.ones(size, dtype=torch.uint8, device="cuda") + 1, torch.ones(size)
    host = x.cpu(), host + 1
    assert torch.cuda.memory_allocated() - before == size
    x.resize_(3 * size)
    assert torch.cuda.memory_allocated() - before == 3 * size
    del x
    assert torch.cuda.memory_allocated() == before


def test_fraction_limits_the_device_and_not_the_host(target):
    size = 1 << 24
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_allocated() + size) / torch.cuda.mem_get_info()[1])
    try:
        host = torch.empty(2 * size, dtype=torch.uint8)
        with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
            host.cuda()
        assert host[:4].cuda().is_cuda
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
