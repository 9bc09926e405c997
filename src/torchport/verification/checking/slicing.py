"""Choosing a piece of a call that is too large to copy, such that the piece is a call in its own right."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchport.compat.schemas import map_tensors
from torchport.verification.checking import check, families
from torchport.verification.checking.calls import Call
from torchport.verification.checking.reference import UncheckableError


class Piece(NamedTuple):
    call: Call  # on views of the real arguments
    of_result: Callable[[Any], Any]


def choose(call: Call, turn: int, result_bytes: int = 0) -> Piece:
    """Turn 0 takes the end, where an index overflows; later turns move toward the start."""
    op, piece = call.op, None
    if op.is_foreach or op.family in families.FUSED_OPTIMIZERS or op.family.startswith("_amp_foreach"):
        piece = _of_lists(call, turn)
    elif op.outs:
        pass  # it may be resized
    elif op.is_elementwise and any(call.leaves()):
        piece = _of_elements(call, turn)
    elif op.family in families.ROWS:
        piece = _of_rows(call, turn, result_bytes)
    if piece is None or check.size_of(list(piece.call.arguments.values())) > check.MAX_BYTES:
        raise UncheckableError(f"it is larger than {check.MAX_BYTES >> 20} MiB and cannot be split")
    return piece


def _window(length: int, width: int, turn: int) -> slice:
    width = min(max(width, 1), length)
    stop = length - turn % -(-length // width) * width
    return slice(max(stop - width, 0), stop)


def _of_elements(call: Call, turn: int) -> Piece:
    tensors = [tensor for _, tensor in call.leaves()]
    shape = torch.broadcast_tensors(*tensors)[0].shape if len(tensors) > 1 else tensors[0].shape
    room = check.MAX_BYTES // 8 // sum(tensor.element_size() for tensor in tensors)
    windows = []
    for dimension, length in enumerate(shape):
        inner = shape[dimension + 1 :].numel()
        windows.append(_window(length, room // inner, turn))
        turn //= -(-length // max(room // inner, 1))

    def cut(tensor: Tensor) -> Tensor:
        own = zip(tensor.shape, windows[len(windows) - tensor.dim() :], strict=True)
        return tensor[tuple(window if size > 1 else slice(None) for size, window in own)] if tensor.dim() else tensor

    return Piece(call.map(lambda _, tensor: cut(tensor)), lambda result: map_tensors(cut, result))


def _of_rows(call: Call, turn: int, result_bytes: int) -> Piece | None:
    names = families.ROWS[call.op.family]
    leading = call.get(names[-1])
    along = call.get("dim")
    if leading.dim() < 2 or (along is not None and along % leading.dim() == 0) or not len(leading):
        return None
    if call.op.family.startswith("max_pool") and leading.dim() < 3:
        return None
    # A bias that is broadcast over the rows stays whole.
    split = [name for name in names if call.get(name).dim() == leading.dim() and len(call.get(name)) == len(leading)]
    row_bytes = max(check.size_of([call.get(name) for name in split]), result_bytes) // len(leading) + 1
    rows = _window(len(leading), check.MAX_BYTES // 8 // row_bytes, turn)
    piece = call.replace(**{name: call.get(name)[rows] for name in split})
    return Piece(piece, lambda result: map_tensors(lambda tensor: tensor[rows], result))


def _of_lists(call: Call, turn: int) -> Piece | None:
    length = len(call.get("self"))
    lists = {
        name: each for name, each in call.arguments.items() if isinstance(each, list | tuple) and len(each) == length
    }
    if "scalars" in call.arguments and "scalars" not in lists:  # packed in a tensor
        lists["scalars"] = call.get("scalars")
    chosen, room = [], check.MAX_BYTES // 4
    for step in range(length):
        index = (turn * 7919 - 1 - step) % length
        if (size := check.size_of([each[index] for each in lists.values()])) <= room:
            chosen.append(index)
            room -= size
    if not chosen:
        return None
    if "found_inf" in call.op.writes:  # it also depends on the tensors left out; a raised flag stays raised
        call = call.replace(found_inf=torch.ones_like(call.get("found_inf")))

    def cut(values: Any) -> Any:
        return values[chosen] if isinstance(values, Tensor) else values and [values[index] for index in chosen]

    return Piece(call.replace(**{name: cut(each) for name, each in lists.items()}), cut)
