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
    dim = given["dim"]
    chosen, inside = picked(given["self"], dim, indices)
    if given.get("sorted") is False:
        values, order = values.sort(dim)
        chosen = chosen.gather(dim, order)
    used = torch.zeros(torch.atleast_1d(given["self"]).shape, dtype=torch.bool, device="cpu")
    distinct = used.scatter_(dim, indices * inside, True).count_nonzero(dim)
    stable = [indices.masked_fill(chosen != chosen, 0)] if given.get("stable") else []  # CUDA orders NaNs by their bits
    return [values, chosen, inside, distinct, *stable]


def selection(given: dict[str, Any], results: list[Any]) -> list[Any]:
    return results if len(results) == 1 else [results[0], *picked(given["self"], given["dim"], results[1])]


def first_index(source: Any, dim: int, indices: Any) -> list[Any]:
    """As `picked`, and then the indices: torch documents that the first of equal values wins, but not of NaNs."""
    chosen, inside = picked(source, dim, indices)
    return [chosen, inside, indices.reshape(chosen.shape).masked_fill(chosen != chosen, 0)]


def extreme(given: dict[str, Any], results: list[Any]) -> list[Any]:
    return results if len(results) == 1 else [results[0], *first_index(given["self"], given["dim"], results[1])]


def position(given: dict[str, Any], results: list[Any]) -> list[Any]:
    if given["dim"] is None:
        return first_index(given["self"].flatten(), 0, results[0].flatten())
    return first_index(given["self"], given["dim"], results[0])


def most_frequent(given: dict[str, Any], results: list[Any]) -> list[Any]:
    chosen, inside = picked(given["self"], given["dim"], results[1])
    return [(given["self"] == chosen).sum(given["dim"]), chosen == results[0].reshape(chosen.shape), inside]


def pooled_2d(given: dict[str, Any], results: list[Any]) -> list[Any]:
    return [results[0], *picked(given["self"].flatten(-2), -1, results[1].flatten(-2))]


def pooled_3d(given: dict[str, Any], results: list[Any]) -> list[Any]:
    return [results[0], *picked(given["self"].flatten(-3), -1, results[1].flatten(-3))]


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
    """Where indices repeat, any of the values may win, but one of them must."""
    if given.get("accumulate") or given.get("reduce") or "value" in given:
        return results
    result = results[0]
    places = torch.arange(result.numel(), dtype=torch.int32, device="cpu").view(result.shape)
    if "src" in given:
        places = places.gather(given["dim"], given["index"].long())
        values = torch.atleast_1d(given["src"])[tuple(map(slice, places.shape))] if places.numel() else places
    elif "values" in given:
        places, values = torch.ops.aten.index(places, given["indices"]), given["values"]
    elif "output_size" in given:
        planes = -len(given["output_size"])
        places, values = places.flatten(planes).gather(-1, given["indices"].flatten(planes)), given["self"]
    elif "dim" in given:
        places, values = places.index_select(given["dim"], given["index"]), given["source"]
    else:
        places, values = places.take(given["index"]), given["source"]
    if values.numel() != places.numel():
        values = values.reshape(values.shape[max(values.dim() - places.dim(), 0) :]).expand(places.shape)
    places, values = places.flatten(), values.flatten()
    held = result.flatten()[places]
    counts, matches = torch.zeros(2, result.numel(), dtype=torch.int32, device="cpu")
    counts.index_add_(0, places, torch.ones_like(places))
    matches.index_add_(0, places, ((held == values) | ((held != held) & (values != values))).int())
    is_repeated = (counts > 1).view(result.shape)
    return [result.masked_fill(is_repeated, 0), ~is_repeated | (matches > 0).view(result.shape)]


def attended(given: dict[str, Any], results: list[Any]) -> list[Any]:
    """Rounding decides what is left of a row's scores under a finite mask of them all. It need only be finite."""
    mask = given.get("attn_bias", given.get("attn_mask"))
    if mask is None or not mask.is_floating_point() or not mask.numel():
        return results
    largest = mask.amax(-1, keepdim=True)
    is_swamped = largest.isfinite() & (largest < -5000)
    return [torch.where(is_swamped, results[0] * 0, results[0])] if is_swamped.any() else results


def thresholded(given: dict[str, Any], results: list[Any]) -> list[Any]:
    """CUDA rounds the threshold to half precision, and the CPU does not."""
    rounded = torch.tensor(given["threshold"], device="cpu").to(given["self"].dtype)
    if rounded.dtype not in (torch.float16, torch.bfloat16) or rounded.item() <= given["threshold"]:
        return results
    return [results[0].masked_fill(given["self"] == rounded, 0)]


def representable(given: dict[str, Any], results: list[Any]) -> list[Any]:
    """A float that the integer type cannot hold may become anything."""
    source, result = given.get("src", given["self"]), results[0]
    is_integer = not (result.is_floating_point() or result.is_complex() or result.dtype == torch.bool)
    if not (is_integer and isinstance(source, torch.Tensor) and source.is_floating_point()):
        return results
    limits, source = torch.iinfo(result.dtype), source.double()
    return [result.masked_fill(~((source > limits.min - 1.0) & (source < limits.max + 1.0)), 0)]


def evenly_spaced(given: dict[str, Any], results: list[Any]) -> list[Any]:
    """Integers are truncated from floats, which may lie on either side of a whole number."""
    result = results[0]
    if result.is_floating_point() or result.is_complex() or not result.numel():
        return results
    exact = torch.linspace(given["start"], given["end"], given["steps"], dtype=torch.float64, device="cpu")
    exact = given["base"] ** exact if "base" in given else exact
    is_near = (result - exact).abs() <= 1 + 1e-5 * exact.abs().max()
    is_doubtful = (exact - exact.round()).abs() <= 1e-5 * (1 + exact.abs().max())
    is_truncated_first = any(float(given[end]) % 1 for end in ("start", "end"))
    return [result.masked_fill(is_near & (is_doubtful | is_truncated_first), 0)]


_FAMILIES: dict[Form, str] = {
    ordering: "sort topk",
    extreme: "max min",
    selection: "median nanmedian kthvalue cummax cummin",
    position: "argmax argmin",
    most_frequent: "mode",
    pooled_2d: "max_pool2d_with_indices adaptive_max_pool2d fractional_max_pool2d",
    pooled_3d: "max_pool3d_with_indices adaptive_max_pool3d fractional_max_pool3d",
    distinct_values: "_unique _unique2 unique_dim unique_consecutive unique_dim_consecutive",
    likelihood: "nll_loss_forward nll_loss2d_forward",
    with_statistics: "native_layer_norm native_group_norm _weight_norm_interface",
    written_once: "scatter index_put _index_put_impl _unsafe_index_put index_copy put max_unpool2d max_unpool3d",
    attended: """_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention
        _scaled_dot_product_attention_math_for_mps""",
    thresholded: "threshold threshold_backward",
    representable: "_to_copy copy",
    evenly_spaced: "linspace logspace",
}
FORMS = {family: form for form, families in _FAMILIES.items() for family in families.split()}
# Where a form holds the indices whose order among equal values torch documents.
TIE_ORDER = {"argmax": 2, "argmin": 2, "max": 3, "min": 3, "sort": 4}
