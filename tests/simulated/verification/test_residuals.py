"""Decompositions and solvers are judged by their equations, not by their distance from the CPU's result."""

import pytest
import torch
from broken_kernels import altered
from torch import linalg
from verified_programs import findings_of, rand, reproduced_finding

aten = torch.ops.aten


def definite(size=6):
    return rand(size, size) @ rand(size, size).t() + torch.eye(size, device="mps")


def hilbert(size):
    steps = torch.arange(size, device="mps")
    return 1 / (steps[:, None] + steps + 1)


def factor():
    return linalg.cholesky(definite().cpu()).to("mps")


PROGRAMS = {
    aten._linalg_svd.default: lambda: aten._linalg_svd(rand(2, 7, 5)),
    aten._linalg_eigh.default: lambda: linalg.eigh(rand(6, 6), "U"),
    aten.linalg_eig.default: lambda: aten.linalg_eig(rand(6, 6)),
    aten.linalg_qr.default: lambda: linalg.qr(rand(7, 5)),
    aten.geqrf.default: lambda: torch.geqrf(rand(7, 5)),
    aten.linalg_lu_factor_ex.default: lambda: linalg.lu_factor_ex(rand(6, 6)),
    aten.linalg_cholesky_ex.default: lambda: linalg.cholesky_ex(definite(), upper=True),
    aten.linalg_inv_ex.default: lambda: linalg.inv_ex(definite()),
    aten.cholesky_inverse.default: lambda: torch.cholesky_inverse(factor()),
    aten._linalg_solve_ex.default: lambda: linalg.solve_ex(definite(), rand(6)),
    aten.cholesky_solve.default: lambda: torch.cholesky_solve(rand(6, 2), factor()),
    aten.linalg_solve_triangular.default: lambda: linalg.solve_triangular(
        factor(), rand(2, 6), upper=False, left=False
    ),
    aten.linalg_lstsq.default: lambda: linalg.lstsq(rand(9, 3), rand(9, 2)),
    aten.linalg_pinv.atol_rtol_tensor: lambda: linalg.pinv(rand(9, 3)),
    aten._linalg_det.default: lambda: linalg.det(definite()),
}


def first_times(factor):
    return lambda result, *_: (result[0] * factor, *result[1:]) if isinstance(result, tuple) else result * factor


@pytest.mark.parametrize("op", PROGRAMS, ids=str)
def test_a_result_that_is_a_little_off_leaves_a_residual(op):
    with altered(op, first_times(1 + 2**-22)):
        assert findings_of(PROGRAMS[op]) == []
    wrong, right = (altered(op, first_times(factor)) for factor in (1.002, 1))
    assert reproduced_finding(wrong, PROGRAMS[op], right).kind == "residual"


def test_another_solution_of_an_ill_conditioned_system_is_right():
    def by_qr(result, matrix, target):
        orthogonal, upper = linalg.qr(matrix.cpu())
        solution = linalg.solve_triangular(upper, orthogonal.t() @ target.cpu(), upper=True)
        assert (solution - result[0]).norm() > 0.05 * result[0].norm()
        return solution, *result[1:]

    with altered(aten._linalg_solve_ex.default, by_qr):
        assert findings_of(lambda: linalg.solve_ex(hilbert(12), rand(12, 2))) == []


@pytest.mark.parametrize("matrix, count", [(lambda: hilbert(7), 0), (definite, 1)])
def test_cholesky_may_fail_only_where_rounding_could_make_it(matrix, count):
    with altered(aten.linalg_cholesky_ex.default, lambda result, *_: (result[0] * 0, result[1] + 1)):
        assert len(findings_of(lambda: linalg.cholesky_ex(matrix()))) == count


def test_eigenvalues_out_of_order():
    with altered(aten._linalg_eigh.default, lambda result, *_: (result[0].flip(0), result[1].flip(1))):
        (finding,) = findings_of(lambda: linalg.eigh(definite()))
    assert "in order" in finding.message
