"""Choosing pieces from all over a large call, such that each piece is a call in its own right."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchport.verification.checking import check, families
from torchport.verification.checking.calls import Call
from torchport.verification.checking.partial_reductions import on_partial_results
from torchport.verification.checking.reference import UncheckableError
from torchport.verification.checking.slice_axes import Axis, Plan, plans_for

PIECES = 64  # so that a wrong stretch of a sixtieth of the result is certain to be met
FEW_PIECES, SMALL_PIECE_BYTES = 3, 2**18  # for a kind of call that has been checked before
# Their multiples spread evenly over [0, 1), each in its own order.
_STRIDES = (0.6180339887, 0.4142135624, 0.7320508076, 0.2360679775, 0.6457513111)


class Piece(NamedTuple):
    call: Call  # on views of the real arguments
    of_result: Callable[[Any], Any]


def spread(call: Call, turn: int, result_bytes: int = 0) -> list[Piece]:
    """For a call that is too large to copy. The first piece is its end, where an index overflows.

    There are none if the call cannot be split, but the host has room for the whole after all.
    """
    pieces = _pieces(call, turn, PIECES, check.MAX_BYTES // 8, result_bytes)
    if not pieces and (shorter := on_partial_results(call)):
        return [Piece(shorter, lambda result: result)]
    if not pieces and max(check.size_of(call.arguments), result_bytes) > most_whole_bytes():
        raise UncheckableError(f"it is larger than {most_whole_bytes() >> 20} MiB and cannot be split")
    return pieces


def most_whole_bytes() -> int:
    """A check needs up to ten times the size of its call."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 0
    return max(min(3 * check.MAX_BYTES, memory // 32), check.MAX_BYTES)


def few(call: Call, turn: int, result_bytes: int) -> list[Piece]:
    """Pieces that are quick to check, at other places in each turn; none if the call cannot be split."""
    return _pieces(call, turn, FEW_PIECES, FEW_PIECES * SMALL_PIECE_BYTES, result_bytes)


def _pieces(call: Call, turn: int, count: int, room: int, result_bytes: int) -> list[Piece]:
    op = call.op
    if op.is_foreach or op.family in families.FUSED_OPTIMIZERS or op.family.startswith("_amp_foreach"):
        return _of_lists(call, turn, count, room)
    plans = [] if call.dropout else plans_for(call)
    pieces = []
    for plan in plans:
        widths = _widths(plan, room // count, result_bytes)
        size = _cost(plan, widths, result_bytes)
        if size > check.MAX_BYTES or widths == [axis.length for axis in plan.axes]:
            continue
        number = min(count // len(plans), check.MAX_BYTES // max(size, 1))
        places = dict.fromkeys(_starts(plan, widths, each, max(number, 2), turn) for each in range(max(number, 1)))
        pieces += [_piece(plan, starts, widths) for starts in places]
    return pieces


def _dimension(tensor: Tensor, dim: int | None, axis: Axis) -> int | None:
    """Where a tensor has an axis, unless it is broadcast along it."""
    has_it = dim is not None and -tensor.dim() <= dim < tensor.dim() and tensor.shape[dim] >= axis.length
    return dim if has_it else None


def _cost(plan: Plan, widths: list[int], result_bytes: int) -> int:
    """About how many bytes the host handles for one piece."""
    shares = [(axis, width / max(axis.length, 1)) for axis, width in zip(plan.axes, widths, strict=True)]
    total = max(plan.cell_bytes * math.prod(widths), result_bytes * math.prod(share for _, share in shares))
    for name, tensor in plan.call.leaves():
        own = (share for axis, share in shares if _dimension(tensor, axis.arguments.get(name), axis) is not None)
        total += tensor.numel() * tensor.element_size() * math.prod(own)
    return int(total)


def _widths(plan: Plan, room: int, result_bytes: int) -> list[int]:
    """Outer axes are narrowed first, which keeps a piece together in memory. A product is narrowed evenly."""
    widths = [axis.length for axis in plan.axes]
    while _cost(plan, widths, result_bytes) > room:
        narrower = [
            [*widths[:number], max(-(-widths[number] // 2), axis.least), *widths[number + 1 :]]
            for number, axis in enumerate(plan.axes)
            if widths[number] > axis.least
        ]
        if not narrower:
            break
        widths = min(narrower, key=lambda each: _cost(plan, each, result_bytes)) if plan.is_product else narrower[0]
    return widths


def _starts(plan: Plan, widths: list[int], number: int, count: int, turn: int) -> tuple[int, ...]:
    """Pieces are evenly spaced in the order of the elements. A product's are scattered over its later axes."""
    place = 1 - (number - turn * _STRIDES[0] % 1) / (count - 1) if number else 1.0
    cut = [index for index, axis in enumerate(plan.axes) if widths[index] < axis.length]
    starts = [0] * len(widths)
    for order, index in enumerate(cut):
        last = plan.axes[index].length - widths[index]
        if plan.is_product or index == cut[-1]:
            starts[index] = round(last * place)
            place = 1 - (number and number + turn * count) * _STRIDES[order % len(_STRIDES)] % 1
        else:
            starts[index] = min(int(place * plan.axes[index].length), last)
            place = min((place * plan.axes[index].length - starts[index]) / widths[index], 1.0)
    return tuple(starts)


def _piece(plan: Plan, starts: tuple[int, ...], widths: list[int]) -> Piece:
    windows = [slice(start, start + width) for start, width in zip(starts, widths, strict=True)]

    def cut(tensor: Tensor, dims: list[int | None]) -> Tensor:
        for axis, window, given in zip(plan.axes, windows, dims, strict=True):
            if (dim := _dimension(tensor, given, axis)) is not None and window.stop - window.start < axis.length:
                group = tensor.shape[dim] // axis.length
                tensor = tensor.narrow(dim, window.start * group, (window.stop - window.start) * group)
        return tensor

    def of_result(result: Any) -> Any:
        dims: list[int | None] = [axis.result for axis in plan.axes]
        if not isinstance(result, tuple | list):
            return cut(result, dims)
        wanted = range(len(result)) if plan.results is None else plan.results
        return tuple(cut(each, dims) if n in wanted and each is not None else each for n, each in enumerate(result))

    piece = plan.call.map(lambda name, tensor: cut(tensor, [axis.arguments.get(name) for axis in plan.axes]))
    return Piece(plan.finish(piece, windows), of_result)


def _of_lists(call: Call, turn: int, count: int, room: int) -> list[Piece]:
    """Some of the small tensors together, and pieces of a few large ones."""
    length = len(call.get("self"))
    lists = {
        name: each for name, each in call.arguments.items() if isinstance(each, list | tuple) and len(each) == length
    }
    if "scalars" in call.arguments and "scalars" not in lists:  # packed in a tensor
        lists["scalars"] = call.get("scalars")
    if "found_inf" in call.op.writes:  # it also depends on the tensors left out; a raised flag stays raised
        call = call.replace(found_inf=torch.ones_like(call.get("found_inf")))
    sizes = [check.size_of([each[index] for each in lists.values()]) for index in range(length)]
    chosen, left, large = list[int](), room, list[int]()
    for step in range(length):
        index = (-1 - (turn + step) * 7919) % length
        if sizes[index] > room // 2:
            large.append(index)
        elif sizes[index] <= left and len(chosen) < 4 * count:
            chosen.append(index)
            left -= sizes[index]
    pieces = [_of_entries(call, lists, chosen)] if chosen else []
    large = large[: max(count // 8, 1)]
    for index in large:
        one = _of_entries(call, lists, [index])
        if call.op.is_foreach and not call.op.is_elementwise:
            pieces += [one] if sizes[index] <= check.MAX_BYTES // len(large) else []
        else:
            pieces += _of_elements(one, turn, count // len(large), room // len(large))
    return pieces


def _of_entries(call: Call, lists: dict[str, Any], chosen: list[int]) -> Piece:
    def cut(values: Any) -> Any:
        return values[chosen] if isinstance(values, Tensor) else values and [values[index] for index in chosen]

    return Piece(call.replace(**{name: cut(each) for name, each in lists.items()}), cut)


def _of_elements(one: Piece, turn: int, count: int, room: int) -> list[Piece]:
    """Pieces of a call whose lists hold one large tensor each."""
    shape = one.call.get("self")[0].shape
    names = [name for name, _ in one.call.leaves() if isinstance(one.call.get(name), list)]
    if any(each.dim() and each.shape != shape for name, each in one.call.leaves() if name in names):
        return []
    plan = Plan(one.call, [Axis(shape[dim], dict.fromkeys(names, dim), dim) for dim in range(-len(shape), 0)])
    widths = _widths(plan, room // count, 0)

    def within(piece: Piece) -> Piece:
        return Piece(piece.call, lambda result: result and piece.of_result(one.of_result(result)))

    return [within(_piece(plan, _starts(plan, widths, each, count, turn), widths)) for each in range(count)]
