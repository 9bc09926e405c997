"""Ops with more than one right answer, brought to a form in which all right answers agree.

A form takes the arguments by name and the results, all on the host, and returns what to compare. Reproducers
embed these functions, so they use nothing but torch and each other.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

Form = Callable[[dict[str, Any], list[Any]], list[Any]]


def picked(source: Any, dim: int, indices: Any) -> list[Any]:
    """The values that indices point at, and whether each index is in range."""
    source = torch.atleast_1d(source)
    indices = torch.atleast_1d(indices) if indices.dim() >= source.dim() else indices.unsqueeze(dim)
    inside = indices.clamp(0, max(source.shape[dim] - 1, 0))
    return [source.gather(dim, inside), inside == indices]


def ordering(given: dict[str, Any], results: list[Any]) -> list[Any]:
    values, indices = torch.atleast_1d(results[0]), torch.atleast_1d(results[1])
    if given.get("stable"):
        return [values, indices]
    dim = given["dim"]
    chosen, inside = picked(given["self"], dim, indices)
    if given.get("sorted") is False:
        values, order = values.sort(dim)
        chosen = chosen.gather(dim, order)
    used = torch.zeros(torch.atleast_1d(given["self"]).shape, dtype=torch.bool, device="cpu")
    return [values, chosen, inside, used.scatter_(dim, indices * inside, True).count_nonzero(dim)]


def selection(given: dict[str, Any], results: list[Any]) -> list[Any]:
    return results if len(results) == 1 else [results[0], *picked(given["self"], given["dim"], results[1])]


def position(given: dict[str, Any], results: list[Any]) -> list[Any]:
    if given["dim"] is None:
        return picked(given["self"].flatten(), 0, results[0].flatten())
    return picked(given["self"], given["dim"], results[0])


def most_frequent(given: dict[str, Any], results: list[Any]) -> list[Any]:
    chosen, inside = picked(given["self"], given["dim"], results[1])
    return [(given["self"] == chosen).sum(given["dim"]), chosen == results[0].reshape(chosen.shape), inside]


def pooled_2d(given: dict[str, Any], results: list[Any]) -> list[Any]:
    return [results[0], *picked(given["self"].flatten(-2), -1, results[1].flatten(-2))]


def pooled_3d(given: dict[str, Any], results: list[Any]) -> list[Any]:
    return [results[0], *picked(given["self"].flatten(-3), -1, results[1].flatten(-3))]


def singular_values(given: dict[str, Any], results: list[Any]) -> list[Any]:
    left, values, right = results
    if not given["compute_uv"]:
        return [values]
    rank = values.shape[-1]
    return [values, left[..., :rank] * values.unsqueeze(-2) @ right[..., :rank, :], left.mH @ left, right @ right.mH]


def symmetric_spectrum(given: dict[str, Any], results: list[Any]) -> list[Any]:
    values, vectors = results
    if not given["compute_v"]:
        return [values]
    return [values, vectors * values.unsqueeze(-2) @ vectors.mH, vectors.mH @ vectors]


def spectrum(given: dict[str, Any], results: list[Any]) -> list[Any]:
    values = results[0]
    parts = [values.real.sort()[0], values.imag.sort()[0]]
    if len(results) == 1:
        return parts
    matrix, vectors = given["self"].to(values.dtype), results[1]
    return [*parts, matrix + matrix @ vectors - vectors * values.unsqueeze(-2), vectors.abs().square().sum(-2)]


def orthogonal_triangular(given: dict[str, Any], results: list[Any]) -> list[Any]:
    orthogonal, upper = results
    if given["mode"] == "r":
        return [upper.mH @ upper, upper.tril(-1)]
    return [orthogonal @ upper, orthogonal.mH @ orthogonal, upper.tril(-1)]


def reflectors(given: dict[str, Any], results: list[Any]) -> list[Any]:
    packed, scales = results
    rank = scales.shape[-1]
    return [torch.linalg.householder_product(packed[..., :rank], scales) @ packed[..., :rank, :].triu()]


def lower_upper(given: dict[str, Any], results: list[Any]) -> list[Any]:
    order, lower, upper = results if results[1].dtype == results[0].dtype else torch.lu_unpack(*results[:2])
    return [order @ lower @ upper if order.numel() else lower @ upper, lower.triu(1), upper.tril(-1)]


def triangular_factor(given: dict[str, Any], results: list[Any]) -> list[Any]:
    """What is left in a factor after a failure is undefined."""
    factor, status = results
    return [factor.masked_fill((status != 0)[..., None, None], 0), status != 0]


def distinct_values(given: dict[str, Any], results: list[Any]) -> list[Any]:
    asked = [True, given.get("return_inverse"), given.get("return_counts")]
    return [result for result, wanted in zip(results, asked, strict=False) if wanted]


def likelihood(given: dict[str, Any], results: list[Any]) -> list[Any]:
    """The total weight is only defined for a mean."""
    return results if given["reduction"] == 1 else results[:1]


def with_statistics(given: dict[str, Any], results: list[Any]) -> list[Any]:
    """Each backend keeps its statistics in a dtype and shape of its own choice."""
    return [results[0], *(each.flatten().double() for each in results[1:])]


def written_once(given: dict[str, Any], results: list[Any]) -> list[Any]:
    """Where indices repeat, any of the values may win."""
    if given.get("accumulate") or given.get("reduce") or "value" in given:
        return results
    counts = torch.zeros(results[0].shape, device="cpu")
    if "src" in given:
        counts.scatter_add_(given["dim"], given["index"].long(), torch.ones(given["index"].shape, device="cpu"))
    elif "values" in given:
        torch.ops.aten.index_put_(counts, given["indices"], torch.ones((), device="cpu"), True)
    elif "output_size" in given:
        planes = -len(given["output_size"])
        indices = given["indices"].flatten(planes)
        counts.flatten(planes).scatter_add_(-1, indices, torch.ones(indices.shape, device="cpu"))
    elif "dim" in given:
        counts.index_add_(given["dim"], given["index"], torch.ones(given["source"].shape, device="cpu"))
    else:
        counts.put_(given["index"], torch.ones(given["index"].shape, device="cpu"), accumulate=True)
    is_uniform = "values" in given and given["values"].numel() == 1
    return results if is_uniform else [results[0].masked_fill(counts > 1, 0)]


def representable(given: dict[str, Any], results: list[Any]) -> list[Any]:
    """A float that the integer type cannot hold may become anything."""
    source, result = given.get("src", given["self"]), results[0]
    is_integer = not (result.is_floating_point() or result.is_complex() or result.dtype == torch.bool)
    if not (is_integer and isinstance(source, torch.Tensor) and source.is_floating_point()):
        return results
    limits, source = torch.iinfo(result.dtype), source.double()
    return [result.masked_fill(~((source > limits.min - 1.0) & (source < limits.max + 1.0)), 0)]


_FAMILIES: dict[Form, str] = {
    ordering: "sort topk",
    selection: "max min median nanmedian kthvalue cummax cummin",
    position: "argmax argmin",
    most_frequent: "mode",
    pooled_2d: "max_pool2d_with_indices adaptive_max_pool2d fractional_max_pool2d",
    pooled_3d: "max_pool3d_with_indices adaptive_max_pool3d fractional_max_pool3d",
    singular_values: "_linalg_svd linalg_svd",
    symmetric_spectrum: "_linalg_eigh",
    spectrum: "linalg_eig _linalg_eigvals linalg_eigvals",
    orthogonal_triangular: "linalg_qr",
    reflectors: "geqrf",
    lower_upper: "linalg_lu linalg_lu_factor_ex",
    triangular_factor: "linalg_cholesky_ex linalg_inv_ex",
    distinct_values: "_unique _unique2 unique_dim unique_consecutive unique_dim_consecutive",
    likelihood: "nll_loss_forward nll_loss2d_forward",
    with_statistics: "native_layer_norm native_group_norm _weight_norm_interface",
    written_once: "scatter index_put _index_put_impl _unsafe_index_put index_copy put max_unpool2d max_unpool3d",
    representable: "_to_copy copy",
}
FORMS = {family: form for form, families in _FAMILIES.items() for family in families.split()}
