import importlib
import sys

import numpy as np
import pytest
import torch

import torchport

LIBRARY = """
import triton
import triton.language as tl

@triton.jit
def kernel(x): tl.store(x, 5.0)

def always(x):
    assert x.is_cuda
    kernel[(1,)](x)

def double(x):
    assert x.is_cuda
    if x.is_cuda:
        return always(x)
    return x * 2
"""


@pytest.mark.parametrize("real", ["mps", "cpu"])
def test_a_triton_branch_is_passed_by_and_a_bare_launch_runs(real, tmp_path, monkeypatch):
    (tmp_path / "with_kernel.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    with torchport.enable(device=real, written_for="cuda"):
        library, x = importlib.import_module("with_kernel"), torch.ones(1).cuda()
        assert library.double(x).tolist() == [2]
        library.always(x)
        assert x.tolist() == [5]
    del sys.modules["with_kernel"]


def test_numpy_gets_a_copy_of_an_mps_tensor():
    x = torch.tensor([1.5], device="mps")
    with torchport.enable(device="mps", written_for="mps"):
        assert x.numpy().tolist() == np.asarray(x).tolist() == np.asarray(x, dtype="float64").tolist() == [1.5]
        with pytest.raises(RuntimeError, match="requires grad"):
            x.clone().requires_grad_().numpy()
    with pytest.raises(TypeError):
        x.numpy()


def test_numpy_of_a_cuda_tensor_fails_as_on_cuda():
    with torchport.enable(device="mps", written_for="cuda"), pytest.raises(TypeError, match="to numpy"):
        np.asarray(torch.ones(1).cuda())
