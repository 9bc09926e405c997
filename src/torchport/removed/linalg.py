"""The linear algebra that `torch.linalg` replaced. The old names remain, as functions that only raise."""

from __future__ import annotations

import functools
from collections import namedtuple
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torchport.compat.patching import Function
from torchport.compat.private_attributes import RUN_WHILE_TRACING
from torchport.compat.private_modules import STUB_MODULE
from torchport.core.events import Substitution
from torchport.removed.records import Process

Eigen = namedtuple("Eigen", "eigenvalues eigenvectors")
LeastSquares = namedtuple("LeastSquares", "solution QR")
Solution = namedtuple("Solution", "solution LU")
Factors = namedtuple("Factors", "Q R")


def symeig(input: Tensor, eigenvectors: bool = False, upper: bool = True) -> Eigen:
    triangle = "U" if upper else "L"
    if eigenvectors:
        return Eigen(*torch.linalg.eigh(input, triangle))
    return Eigen(torch.linalg.eigvalsh(input, triangle), input.new_empty(0))


def eig(input: Tensor, eigenvectors: bool = False) -> Eigen:
    """A real matrix gets real results: a row of two parts for each value, and two columns for each complex pair."""
    if input.dim() != 2:
        raise RuntimeError("torch.eig takes one matrix. Use torch.linalg.eig for a batch.")
    values, vectors = torch.linalg.eig(input) if eigenvectors else (torch.linalg.eigvals(input), input.new_empty(0))
    if input.is_complex():
        return Eigen(values, vectors)
    if eigenvectors:  # the second of a pair is the conjugate of the first, whose imaginary part belongs in its column
        vectors = torch.where(values.imag < 0, -vectors.imag, vectors.real)
    return Eigen(torch.stack([values.real, values.imag], dim=1), vectors)


def lstsq(input: Tensor, A: Tensor) -> LeastSquares:
    """As LAPACK's gels: below a tall system's solution are rows whose squares add up to the residual."""
    targets = input.unsqueeze(1) if input.dim() == 1 else input
    if A.dim() != 2 or targets.dim() != 2 or len(A) != len(targets):
        raise RuntimeError("torch.lstsq takes two matrices with the same number of rows.")
    is_tall, rank = A.shape[0] >= A.shape[1], min(A.shape)
    factors, scales = torch.geqrf(A if is_tall else A.mT)
    if not factors.diagonal().all():
        raise RuntimeError("torch.lstsq needs a matrix of full rank. Use torch.linalg.lstsq.")
    if is_tall:
        rotated = torch.ormqr(factors, scales, targets, transpose=True)
        solved = torch.linalg.solve_triangular(factors[:rank].triu(), rotated[:rank], upper=True)
        return LeastSquares(torch.cat([solved, rotated[rank:]]), factors)
    solved = torch.linalg.solve_triangular(factors[:rank].triu().mT, targets, upper=False)
    padded = torch.cat([solved, solved.new_zeros(A.shape[1] - rank, solved.shape[1])])
    return LeastSquares(torch.ormqr(factors, scales, padded), factors.mT)


def solve(input: Tensor, A: Tensor) -> Solution:
    batch = torch.broadcast_shapes(input.shape[:-2], A.shape[:-2])
    factors, pivots = torch.linalg.lu_factor(A.expand(*batch, *A.shape[-2:]))
    return Solution(torch.linalg.lu_solve(factors, pivots, input), factors)


def matrix_rank(input: Tensor, tol: float | None = None, symmetric: bool = False) -> Tensor:
    if isinstance(tol, bool):  # there was also a form without `tol`
        tol, symmetric = None, tol
    rank: Tensor = torch.linalg.matrix_rank(input, atol=tol, rtol=None if tol is None else 0.0, hermitian=symmetric)
    return rank


def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    factor: Tensor = torch.linalg.cholesky(input, upper=upper)
    return factor


def qr(input: Tensor, some: bool = True) -> Factors:
    return Factors(*torch.linalg.qr(input, "reduced" if some else "complete"))


# Each with what computes it now, and the release from which the old name raises.
FUNCTIONS: dict[Function, str] = {
    solve: "torch.linalg.lu_solve",  # 1.12
    eig: "torch.linalg.eig",  # 1.13
    lstsq: "torch.geqrf",  # 1.13
    matrix_rank: "torch.linalg.matrix_rank",  # 1.13
    symeig: "torch.linalg.eigh",  # 2.0
    cholesky: "torch.linalg.cholesky",  # by 2.16
    qr: "torch.linalg.qr",  # by 2.16
}


def install(process: Process, module: ModuleType) -> None:
    for function, replacement in FUNCTIONS.items():
        name = function.__name__
        if name not in vars(module) or getattr(vars(module)[name], "__module__", None) == STUB_MODULE:
            use = process.events.substitution(f"removed torch.{name}", replacement, "same", "removed-name")
            restored = _counted(function, use)
            process.ledger.set(module, name, restored)
            if function is not matrix_rank:  # which was never a method
                process.ledger.set(Tensor, name, restored)


def _counted(function: Function, use: Substitution) -> Function:
    def count() -> None:
        use.hit()

    setattr(count, RUN_WHILE_TRACING, True)  # or it would split a compiled graph

    @functools.wraps(function, assigned=("__name__", "__qualname__", "__doc__"))
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        count()
        result = function(*args, **kwargs)
        if out is None:
            return result
        if isinstance(result, Tensor):
            return out.resize_(result.shape).copy_(result)
        return type(result)(*(each.resize_(part.shape).copy_(part) for each, part in zip(out, result, strict=True)))

    call.__module__ = "torch"  # where pickle finds it
    return call
