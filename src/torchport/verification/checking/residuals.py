"""Decompositions and solvers, judged by how well their results satisfy the equations that define them.

Two right algorithms can differ by the condition number times a rounding step, but each leaves a small residual. A
function here takes the arguments by name and the results, both in double precision, and the rounding step of the call.
It returns a relative residual for each claim. Reproducers embed these functions, so they use only torch and each other.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

Residuals = Callable[[dict[str, Any], list[Any], float], dict[str, Any]]


def in_double(value: Any) -> Any:
    is_inexact = isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())
    return value.to(torch.promote_types(value.dtype, torch.float64)) if is_inexact else value


def size(matrix: Any) -> Any:
    """The length of the longest column, so that one wrong column is not averaged away."""
    return torch.linalg.vector_norm(matrix, dim=-2).amax(-1)


def relative(error: Any, scale: Any) -> Any:
    return torch.where(error == 0, 0, error / scale)


def identity(matrix: Any) -> Any:
    return torch.eye(matrix.shape[-1], dtype=matrix.dtype, device="cpu")


def unit_columns(matrix: Any) -> Any:
    return size(matrix.mH @ matrix - identity(matrix))


def mirrored(matrix: Any, upper: bool) -> Any:
    """The Hermitian matrix that one triangle stands for."""
    half = matrix.triu(1) if upper else matrix.tril(-1)
    return half + half.mH + matrix.diagonal(0, -2, -1).real.diag_embed()


def is_singular(matrix: Any, eps: float) -> Any:
    """Whether rounding could make it so. An algorithm may then fail where another does not."""
    values = torch.linalg.svdvals(matrix)
    return values[..., -1] <= 4 * max(matrix.shape[-2:]) ** 0.5 * eps * values[..., 0]


def unless_singular(residual: Any, matrix: Any, eps: float) -> Any:
    failed = ~residual.isfinite()
    return residual.masked_fill(failed & is_singular(matrix, eps), 0) if failed.any() else residual


def backward_error(matrix: Any, solution: Any, target: Any, left: bool, eps: float) -> dict[str, Any]:
    if not left:
        matrix, solution, target = matrix.mT, solution.mT, target.mT
    lengths = [torch.linalg.vector_norm(each, dim=-2) for each in (matrix @ solution - target, solution, target)]
    scale = torch.linalg.matrix_norm(matrix).unsqueeze(-1) * lengths[1] + lengths[2]
    return {"A X = B": unless_singular(relative(lengths[0], scale).amax(-1), matrix, eps)}


def singular_values(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    matrix, (left, values, right) = given["A"], results
    true = torch.linalg.svdvals(matrix)
    claims = {"S holds the singular values, in order": relative((values - true).abs().amax(-1), true[..., 0])}
    if given.get("compute_uv", True):
        rank = values.shape[-1]
        product = left[..., :rank] * values.unsqueeze(-2) @ right[..., :rank, :]
        claims["U S Vh = A"] = relative(size(product - matrix), true[..., 0])
        claims["U and V are orthonormal"] = torch.maximum(unit_columns(left), unit_columns(right.mH))
    return claims


def symmetric_spectrum(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    matrix, (values, vectors) = mirrored(given["A"], given["UPLO"].upper() == "U"), results
    true = torch.linalg.eigvalsh(matrix)
    largest = true.abs().amax(-1)
    claims = {"L holds the eigenvalues, in order": relative((values - true).abs().amax(-1), largest)}
    if given["compute_v"]:
        claims["A V = V L"] = relative(size(matrix @ vectors - vectors * values.unsqueeze(-2)), largest)
        claims["V is orthonormal"] = unit_columns(vectors)
    return claims


def spectrum(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    """A repeated eigenvalue is very sensitive to rounding, but the sums of the eigenvalues' powers are not."""
    scale = torch.linalg.matrix_norm(given["self"]).clamp(min=1e-300)
    values = results[0] / scale[..., None]
    matrix = (given["self"] / scale[..., None, None]).to(values.dtype)
    traces = [torch.linalg.matrix_power(matrix, n).diagonal(0, -2, -1).sum(-1) - (values**n).sum(-1) for n in (1, 2, 3)]
    some = values[..., :: values.shape[-1] // 4 + 1, None, None]
    shifted = (matrix.unsqueeze(-3) - some * identity(matrix)).nan_to_num(1.0, 1.0, 1.0)
    claims = {
        "the eigenvalues' powers sum to the traces of A's": torch.stack(traces).abs().amax(0),
        "A - L I is singular": torch.linalg.svdvals(shifted)[..., -1].amax(-1),
    }
    for vectors in results[1:]:
        claims["A V = V L"] = size(matrix @ vectors - vectors * values.unsqueeze(-2))
        claims["each eigenvector has length 1"] = (torch.linalg.vector_norm(vectors, dim=-2) - 1).abs().amax(-1)
    return claims


def orthogonal_triangular(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    matrix, (orthogonal, upper) = given["A"], results
    claims = {"R is triangular": relative(size(upper.tril(-1)), 0)}
    if given["mode"] == "r":
        return {**claims, "Rh R = Ah A": relative(size(upper.mH @ upper - matrix.mH @ matrix), size(matrix) ** 2)}
    claims["Q R = A"] = relative(size(orthogonal @ upper - matrix), size(matrix))
    return {**claims, "Q is orthonormal": unit_columns(orthogonal)}


def reflectors(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    packed, scales = results
    rank = scales.shape[-1]
    factors = [torch.linalg.householder_product(packed[..., :rank], scales), packed[..., :rank, :].triu()]
    return orthogonal_triangular({"A": given["self"], "mode": "reduced"}, factors, eps)


def lower_upper(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    matrix, claims = given["A"], {}
    if results[1].dtype != results[0].dtype:
        pivots = results[1].clamp(1, matrix.shape[-2])
        claims["the pivots are rows of A"] = relative((pivots != results[1]).sum(-1), 0)
        results = list(torch.lu_unpack(results[0], pivots))
    order, lower, upper = results
    product = order @ lower @ upper if order.numel() else lower @ upper
    claims["L and U are triangular"] = relative(size(lower.triu(1)) + size(upper.tril(-1)), 0)
    claims["P L U = A"] = relative(size(product - matrix), size(matrix))
    return {claim: unless_singular(residual, matrix, eps) for claim, residual in claims.items()}


def cholesky(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    """Rows and columns are scaled to a unit diagonal, as the algorithm's own errors are."""
    matrix, lower = mirrored(given["self"], given["upper"]), results[0].mH if given["upper"] else results[0]
    roots = matrix.diagonal(0, -2, -1).abs().sqrt().clamp(min=1e-150)
    matrix, lower = matrix / roots.unsqueeze(-1) / roots.unsqueeze(-2), lower / roots.unsqueeze(-1)
    diagonal = lower.diagonal(0, -2, -1)
    form = size(lower.triu(1)) + (diagonal - diagonal.abs()).abs().amax(-1)
    residual = unless_singular(size(lower @ lower.mH - matrix) / size(matrix) + form, matrix, eps)
    for status in results[1:]:
        if status.any():
            may_fail = is_singular(matrix, eps) | (torch.linalg.eigvalsh(matrix)[..., 0] <= 0)
            residual = torch.where(status != 0, relative(~may_fail * 1.0, 0), residual)
    return {"L is the Cholesky factor of A, if there is one": residual}


def inverse(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    """An algorithm makes either the left residual small or the right one."""
    matrix, result = given["A"], results[0]
    error = torch.minimum(*(size(each - identity(matrix)) for each in (matrix @ result, result @ matrix)))
    residual = error / (torch.linalg.matrix_norm(matrix) * size(result))
    for status in results[1:]:
        if status.any():
            residual = torch.where(status != 0, relative(~is_singular(matrix, eps) * 1.0, 0), residual)
    return {"A X = I": residual}


def from_factor(factor: Any, upper: bool) -> Any:
    lower = factor.triu().mH if upper else factor.tril()
    return lower @ lower.mH


def cholesky_inverse(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    return inverse({"A": from_factor(given["self"], given["upper"])}, results, eps)


def solution(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    matrix, result, target = given["A"], results[0], given["B"]
    if target.dim() == 1 or target.shape == matrix.shape[:-1]:
        result, target = result.unsqueeze(-1), target.unsqueeze(-1)
    return backward_error(matrix, result, target, given["left"], eps)


def cholesky_solution(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    matrix = from_factor(given["input2"] if "input2" in given else given["A"], given["upper"])
    return backward_error(matrix, results[0], given["self"], True, eps)


def lower_upper_solution(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    order, lower, upper = torch.lu_unpack(given["LU"], given["pivots"])
    matrix = order @ lower @ upper
    return backward_error(matrix.mH if given["adjoint"] else matrix, results[0], given["B"], given["left"], eps)


def triangular_solution(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    matrix, target = (given["self"], given["B"]) if "B" in given else (given["A"], given["self"])
    skipped = int(given["unitriangular"])
    matrix = (matrix.triu(skipped) if given["upper"] else matrix.tril(-skipped)) + skipped * identity(matrix)
    matrix = matrix.mT if given.get("transpose") else matrix
    return backward_error(matrix, results[0], target, given.get("left", True), eps)


def least_squares(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    """CUDA assumes full rank, and the CPU does not."""
    matrix, result, target = given["self"], results[0], given["b"]
    if target.dim() == 1 or target.shape == matrix.shape[:-1]:
        result, target = result.unsqueeze(-1), target.unsqueeze(-1)
    norm, values = torch.linalg.matrix_norm(matrix), torch.linalg.svdvals(matrix)
    scale = norm * (norm * size(result) + size(target))
    residual = relative(size(matrix.mH @ (matrix @ result - target)), scale)
    claims = {"X minimises |A X - B|": unless_singular(residual, matrix, eps)}
    if matrix.shape[-2] < matrix.shape[-1]:
        idle = relative(size(result - torch.linalg.pinv(matrix) @ matrix @ result), size(result))
        claims["X is the shortest solution"] = (idle * values[..., -1] / norm).masked_fill(is_singular(matrix, eps), 0)
    return claims


def pseudo_inverse(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    """A singular value within rounding of the cut-off may be kept or dropped, which changes everything."""
    matrix = mirrored(given["self"], False) if given["hermitian"] else given["self"]
    absolute, share = torch.as_tensor(0.0 if given["atol"] is None else given["atol"]), given["rtol"]
    share = torch.where(absolute > 0, 0, eps * max(matrix.shape[-2:])) if share is None else share
    values = torch.linalg.svdvals(matrix)
    largest = values[..., 0]
    cut = torch.maximum(absolute, share * largest)
    true = torch.linalg.pinv(matrix, atol=cut, rtol=torch.zeros_like(cut))
    distance = (values - cut.unsqueeze(-1)).abs().amin(-1)
    residual = relative(size(results[0] - true), torch.linalg.matrix_norm(true, 2) ** 2 * largest)
    is_ambiguous = distance <= max(8, max(matrix.shape[-2:]) / 2) * eps * largest
    # Either way, A X A lacks no more of A than the values that were dropped.
    lost = (size(matrix @ results[0] @ matrix - matrix) - 2 * cut).clamp(min=0)
    either = relative(lost, largest**2 * torch.linalg.matrix_norm(results[0]))
    return {"X is the pseudo-inverse of A": torch.where(is_ambiguous, either, residual)}


def determinant(given: dict[str, Any], results: list[Any], eps: float) -> dict[str, Any]:
    """The residual is how far the singular values would have to move, in eps, to explain the result."""
    values, (sign, logarithm) = torch.linalg.svdvals(given["A"]), torch.linalg.slogdet(given["A"])
    shift = 32 * eps * values[..., :1] + 1e-300
    ceiling = (values + shift).log().sum(-1)
    got_sign, got = results if len(results) == 2 else (results[0].sgn(), results[0].abs().log())
    error = (got_sign * (got - ceiling).exp() - sign * (logarithm - ceiling).exp()).abs()
    room = 1 - (logarithm - ceiling).exp() + 4 * eps * ceiling.abs()
    is_out_of_range = (len(results) == 1) & (ceiling.abs() > (80 if eps > 1e-10 else 700))
    return {"it is the determinant of A": (32 * eps * error / room).masked_fill(is_out_of_range, 0)}


class Equations(NamedTuple):
    residuals: Residuals
    # Rounding steps allowed: this many, and this many more for each row or column of the matrix.
    steps: float = 128
    steps_per_row: float = 0.0


# Jacobi's method, which GPUs use for these, loses accuracy in proportion to the size.
_ITERATIVE = (256, 16)
_FAMILIES = {
    Equations(singular_values, *_ITERATIVE): "_linalg_svd linalg_svd",
    Equations(symmetric_spectrum, *_ITERATIVE): "_linalg_eigh",
    Equations(spectrum, *_ITERATIVE): "linalg_eig _linalg_eigvals linalg_eigvals",
    Equations(pseudo_inverse, *_ITERATIVE): "linalg_pinv",
    Equations(orthogonal_triangular, 128, 0.25): "linalg_qr",
    Equations(reflectors, 128, 0.25): "geqrf",
    Equations(lower_upper, 128, 1): "linalg_lu linalg_lu_factor_ex",
    Equations(cholesky, 128, 0.25): "linalg_cholesky_ex cholesky",
    Equations(inverse): "linalg_inv_ex",
    Equations(cholesky_inverse): "cholesky_inverse",
    Equations(solution): "_linalg_solve_ex",
    Equations(cholesky_solution): "cholesky_solve _cholesky_solve_helper",
    Equations(lower_upper_solution): "linalg_lu_solve",
    Equations(triangular_solution): "linalg_solve_triangular triangular_solve",
    Equations(least_squares): "linalg_lstsq",
    Equations(determinant): "_linalg_det _linalg_slogdet",
}
EQUATIONS = {family: equations for equations, families in _FAMILIES.items() for family in families.split()}
