"""The axes along which an op's work falls into parts that do not affect each other."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchport.host import HOST
from torchport.verification.checking import families, memory
from torchport.verification.checking.calls import Call

LEAST_ROWS = 16  # of a product: its allowance depends on the typical size of its results


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_REDUCTIONS = _names("""
    sum nansum mean prod amax amin aminmax max min argmax argmin all any var std var_mean std_mean logsumexp norm
    linalg_vector_norm median nanmedian kthvalue mode count_nonzero
""")
# The result has the argument's dimensions, and only those named by `dim` or `dims` mix elements.
_ALONG = _names("""
    _softmax _log_softmax _safe_softmax _softmax_backward_data _log_softmax_backward_data cumsum cumprod logcumsumexp
    cummax cummin sort topk flip roll glu cat index_select
""")
# Each plane of the last two dimensions, or each volume of the last three, is worked on alone.
_PLANES = _names("""
    max_pool2d max_pool2d_with_indices max_pool2d_with_indices_backward max_pool2d_backward avg_pool2d
    avg_pool2d_backward _adaptive_avg_pool2d _adaptive_avg_pool2d_backward adaptive_max_pool2d upsample_nearest2d
    _upsample_nearest_exact2d upsample_bilinear2d _upsample_bilinear2d_aa upsample_bicubic2d _upsample_bicubic2d_aa
    reflection_pad2d replication_pad2d tril triu
""")
_VOLUMES = _names("max_pool3d_with_indices avg_pool3d upsample_nearest3d upsample_trilinear3d replication_pad3d")
# The left and the right factor.
_PRODUCTS = {
    **dict.fromkeys(("mm", "bmm"), ("self", "mat2")),
    **dict.fromkeys(("addmm", "_addmm_activation"), ("mat1", "mat2")),
    "baddbmm": ("batch1", "batch2"),
}
_FILLING = _names("zeros ones full rand randn randint new_zeros new_ones new_full")
_BY_QUERY = ("query", "grad_out", "grad_out_", "out", "attn_bias", "attn_mask")


class Axis(NamedTuple):
    length: int
    arguments: dict[str, int]  # the dimension of each argument that has this axis. It may be broadcast there
    result: int  # its dimension in the results
    least: int = 1


class Plan(NamedTuple):
    call: Call
    axes: list[Axis]
    results: tuple[int, ...] | None = None  # those that have the axes, if not all do
    cell_bytes: int = 0  # what it computes for one index on every axis, if that can outweigh its arguments
    finish: Callable[[Call, list[slice]], Call] = lambda piece, windows: piece
    is_product: bool = False  # its arguments have different axes


def plans_for(call: Call) -> list[Plan]:
    op, family = call.op, call.op.family
    if family in _FILLING and not op.outs and isinstance(call.get("size"), list):
        axes = [Axis(length, {}, dim) for dim, length in enumerate(call.get("size"))]
        return [Plan(call, axes, finish=lambda piece, cuts: piece.replace(size=[c.stop - c.start for c in cuts]))]
    if op.is_elementwise:
        return _elementwise(call)
    if op.outs:  # it may be resized
        return []
    if family in _REDUCTIONS or family in _ALONG:
        return _along(call)
    if family in _PLANES or family in _VOLUMES:
        return _leading(call, "self", 2 if family in _PLANES else 3)
    if family in _PRODUCTS:
        return _matrix_product(call, *_PRODUCTS[family])
    if family in families.ATTENTION:
        return _attention(call)
    if family in families.BATCH_NORMS:
        channels = {name: int(name == "input") for name, _ in call.leaves()}
        return [Plan(call, [Axis(call.get("input").shape[1], channels, 1)], (0,))]
    return _OTHERS[family](call) if family in _OTHERS else []


def _elementwise(call: Call) -> list[Plan]:
    if not (tensors := [tensor for name, tensor in call.leaves() if name not in call.op.outs]):
        return []
    shape = torch.broadcast_tensors(*tensors)[0].shape if len(tensors) > 1 else tensors[0].shape
    if any(call.get(name).shape != shape for name in call.op.outs):
        return []
    names = [name for name, _ in call.leaves()]
    return [Plan(call, [Axis(shape[dim], dict.fromkeys(names, dim), dim) for dim in range(-len(shape), 0)])]


def _along(call: Call) -> list[Plan]:
    tensors = [(name, tensor) for name, tensor in call.leaves() if name != "index"]
    shape, given = tensors[0][1].shape, call.get("dims" if "dims" in call.op.defaults else "dim")
    if not shape or given is None or given == [] or any(each.dim() != len(shape) for _, each in tensors):
        return []
    mixed = {each % len(shape) for each in ([given] if isinstance(given, int) else given)}
    dropped = mixed if call.op.family in _REDUCTIONS and not call.get("keepdim") else set()
    axes = [
        Axis(length, {name: dim for name, _ in tensors}, dim - sum(each < dim for each in dropped))
        for dim, length in enumerate(shape)
        if dim not in mixed
    ]
    return [Plan(call, axes)]


def _leading(call: Call, name: str, inner: int, whole: tuple[str, ...] = ()) -> list[Plan]:
    """All dimensions of the named argument but its `inner` last ones."""
    names = [each for each, _ in call.leaves() if each not in whole]
    shape = call.get(name).shape
    return [Plan(call, [Axis(shape[dim], dict.fromkeys(names, dim), dim) for dim in range(len(shape) - inner)])]


def _matrix_product(call: Call, left: str, right: str) -> list[Plan]:
    one, other = call.get(left), call.get(right)
    axes = [Axis(len(one), {"self": -3, left: -3, right: -3}, -3)] if one.dim() == 3 else []
    added = {} if left == "self" else {"self": -1}
    axes.append(Axis(one.shape[-2], {"self": -2, left: -2}, -2, LEAST_ROWS))
    axes.append(Axis(other.shape[-1], {**added, right: -1}, -1, LEAST_ROWS))
    return [Plan(call, axes, cell_bytes=one.element_size(), is_product=True)]


def _linear(call: Call) -> list[Plan]:
    rows, weight = call.get("input"), call.get("weight")
    if weight.dim() != 2:
        return []
    axes = [
        Axis(rows.shape[dim], {"input": dim}, dim, LEAST_ROWS if dim == -2 else 1) for dim in range(-rows.dim(), -1)
    ]
    axes.append(Axis(len(weight), {"weight": 0, "bias": -1}, -1, LEAST_ROWS))
    return [Plan(call, axes, cell_bytes=rows.element_size(), is_product=True)]


def _convolution(call: Call) -> list[Plan]:
    axes = [Axis(len(call.get("input")), {"input": 0}, 0)]
    if call.get("groups") == 1 and not call.get("transposed"):
        axes.append(Axis(len(call.get("weight")), {"weight": 0, "bias": 0}, 1, LEAST_ROWS))
    return [Plan(call, axes)]


def _only_gradient(call: Call, number: int) -> Call:
    return call.replace(output_mask=[each == number for each in range(len(call.get("output_mask")))])


def _convolution_backward(call: Call) -> list[Plan]:
    plans, weight = [], call.get("weight")
    if call.get("output_mask")[0]:
        batch = Axis(len(call.get("input")), {"grad_output": 0, "input": 0}, 0)
        plans.append(Plan(_only_gradient(call, 0), [batch], (0,)))
    if call.get("output_mask")[1] and call.get("groups") == 1 and not call.get("transposed"):
        made = Axis(weight.shape[0], {"grad_output": 1, "weight": 0}, 0, least=2)
        read = Axis(weight.shape[1], {"input": 1, "weight": 1}, 1, least=2)
        plans.append(Plan(_only_gradient(call, 1).replace(bias_sizes=None), [made, read], (1,), is_product=True))
    return plans


def _layer_norm(call: Call) -> list[Plan]:
    return _leading(call, "input", len(call.get("normalized_shape")), whole=("weight", "bias"))


def _layer_norm_backward(call: Call) -> list[Plan]:
    plans = _layer_norm(_only_gradient(call, 0)) if call.get("output_mask")[0] else []
    return [plan._replace(results=(0,)) for plan in plans]


def _group_norm(call: Call) -> list[Plan]:
    axes = [Axis(len(call.get("input")), {"input": 0}, 0)]
    return [Plan(call, axes, finish=lambda piece, _: piece.replace(N=len(piece.get("input"))))]


def _embedding(call: Call) -> list[Plan]:
    axes = [Axis(length, {"indices": dim}, dim) for dim, length in enumerate(call.get("indices").shape)]
    return [Plan(call, [*axes, Axis(call.get("weight").shape[1], {"weight": 1}, -1)])]


def _attention(call: Call) -> list[Plan]:
    query, key, value = (call.get(name) for name in ("query", "key", "value"))
    if not query.dim() == key.dim() == value.dim() >= 3 or key.shape[:-2] != value.shape[:-2]:
        return []
    is_backward = call.op.family.endswith("_backward")
    axes = []
    for dim in range(-query.dim(), -2):  # a head of keys goes with all the heads of queries that share it
        arguments = {**dict.fromkeys((*_BY_QUERY, "key", "value"), dim), "logsumexp": dim + query.dim()}
        shorter, longer = sorted((query.shape[dim], key.shape[dim]))
        axes.append(Axis(shorter if shorter > 1 or is_backward else longer, arguments, dim))
    scores = key.shape[-2] * query.element_size()
    if is_backward:
        return [Plan(call, axes, (0, 1, 2), scores * query.shape[-2])]
    axes.append(Axis(query.shape[-2], dict.fromkeys(_BY_QUERY, -2), -2, LEAST_ROWS))
    return [Plan(call, axes, (0,), scores, functools.partial(_keeping_causality, query.shape[-2]))]


def _keeping_causality(length: int, piece: Call, windows: list[slice]) -> Call:
    """Rows from the middle of a causal call must see the keys that they saw there."""
    rows, key, query = windows[-1], piece.get("key"), piece.get("query")
    if not piece.get("is_causal") or rows.stop - rows.start == length:
        return piece
    if "flash" in piece.op.family:  # it aligns the mask with the last row
        seen = key.shape[-2] - length + rows.stop
        return piece.replace(key=key[..., : max(seen, 1), :], value=piece.get("value")[..., : max(seen, 1), :])
    name = "attn_mask" if "attn_mask" in piece.op.defaults else "attn_bias"
    mask: Tensor = torch.full((rows.stop - rows.start, key.shape[-2]), -torch.inf, dtype=query.dtype, device=HOST)
    mask = mask.triu(rows.start + 1)
    if piece.get(name) is not None:
        given = memory.to_host(piece.get(name))
        mask = torch.where(given, mask, -torch.inf) if given.dtype == torch.bool else mask + given
    return piece.replace(**{name: memory.to_device(mask, query.device)}, is_causal=False)


_OTHERS: dict[str, Callable[[Call], list[Plan]]] = {
    "linear": _linear,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "native_layer_norm": _layer_norm,
    "_fused_rms_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "native_group_norm": _group_norm,
    "embedding": _embedding,
    "constant_pad_nd": lambda call: _leading(call, "self", len(call.get("pad")) // 2),
    "mv": lambda call: _leading(call, "self", 1, whole=("vec",)),
}
