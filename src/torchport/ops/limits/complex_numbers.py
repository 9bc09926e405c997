"""The ops whose mps kernels take no complex numbers, and how to find out whether this device has those limits."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from torchport.backends.mps.errors import is_error
from torchport.compat.patching import Function

LINEAR_ALGEBRA = """
    linalg_inv_ex linalg_inv_ex.inverse cholesky_inverse cholesky_inverse.out _cholesky_solve_helper
    linalg_lu_factor linalg_lu_factor.out linalg_lu_factor_ex linalg_lu_factor_ex.out linalg_lu linalg_lu.out
    linalg_lu_solve lu_unpack lu_unpack.out _linalg_solve_ex _linalg_solve_ex.result
    linalg_solve_triangular linalg_solve_triangular.out triangular_solve triangular_solve.X
    _linalg_det _linalg_det.result _linalg_slogdet _linalg_slogdet.sign linalg_qr linalg_qr.out
""".split()  # noqa: SIM905
CHOLESKY = ("linalg_cholesky_ex", "linalg_cholesky_ex.L", "cholesky", "cholesky.out")
FREQUENT = """
    repeat gather gather.out index_fill_.int_Scalar index_fill_.int_Tensor
    scatter.src scatter_.src scatter.src_out scatter.value scatter_.value scatter.value_out
    scatter_add scatter_add_ scatter_add.out cumsum cumsum_ cumsum.out cumprod cumprod_ cumprod.out
    linalg_vector_norm linalg_vector_norm.out norm.ScalarOpt_dim norm.out norm.ScalarOpt_dim_dtype norm.dtype_out
""".split()  # noqa: SIM905


def refuses_frequent_ops(device: torch.device) -> bool:
    """torch 2.12 lifted all of these limits, so one op tells."""
    try:
        torch.empty(1, dtype=torch.complex64, device=device).repeat(1)
    except (RuntimeError, TypeError) as error:
        return is_error(error, "complex-op")
    return False


def misses_cholesky(device: torch.device) -> Function:
    """An `is_unsafe` for Cholesky factors, which tries the device at the first complex matrix.

    Until torch 2.13 the float32 kernel runs on the complex data: https://github.com/pytorch/pytorch/pull/191836
    """
    samples: list[Tensor] = []

    @functools.cache
    def is_wrong() -> bool:
        factor = torch.tensor([[2, 0], [1 + 1j, 3]], dtype=torch.complex64, device="cpu")
        samples.append((factor @ factor.mH).to(device))
        return not torch.allclose(torch.linalg.cholesky_ex(samples[-1]).L.cpu(), factor, atol=1e-4)

    def is_unsafe(matrix: Tensor, *_: Any, **__: Any) -> bool:
        return matrix.is_complex() and not any(matrix is each for each in samples) and is_wrong()

    return is_unsafe
