"""A launch's arguments as one block of words, and the compiled function that unpacks them for each thread."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numba import types

from torchport.core.errors import not_portable
from torchport.kernels.numba.arrays import DeviceArray, as_cuda_array
from torchport.kernels.numba.requests import to_pointer


class Layout(NamedTuple):
    dtype: np.dtype
    ndim: int | None  # None for a scalar
    is_contiguous: bool


class Argument(NamedTuple):
    array: DeviceArray
    layout: Layout


def flatten(values: Sequence[Any], found: list[Argument], declared: Sequence[Any] | None = None) -> tuple[Any, ...]:
    """Appends each array and scalar to `found`, and returns their layouts, nested as the tuples are."""
    layouts: list[Any] = []
    for position, value in enumerate(values):
        if isinstance(value, tuple):
            layouts.append(flatten(value, found))
        elif value is None:
            layouts.append(None)
        else:
            found.append(_argument(value, declared[position] if declared else None))
            layouts.append(found[-1].layout)
    return tuple(layouts)


def _argument(value: Any, declared: Any) -> Argument:
    if isinstance(value, int | float | complex | np.number | np.bool_):
        scalar = np.array(value).astype(str(declared)) if isinstance(declared, types.Number) else np.array(value)
        return Argument(DeviceArray(scalar), Layout(scalar.dtype, None, True))
    if not isinstance(value, np.ndarray | torch.Tensor | DeviceArray):
        raise not_portable(f"a numba.cuda kernel was given a {type(value).__name__}", "Pass arrays and numbers.")
    array = DeviceArray(value) if isinstance(value, np.ndarray) else as_cuda_array(value)
    return Argument(array, Layout(array.dtype, array.ndim, array.is_c_contiguous()))


def words_of(array: DeviceArray, address: int) -> list[int]:
    return [address, *array.shape, *array.strides]


def compile_thread(function: Any, layouts: tuple[Any, ...]) -> Any:
    """A C function of the words, which returns 1 if the kernel raised."""
    names = {"carray": numba.carray, "as_strided": np.lib.stride_tricks.as_strided, "to_pointer": to_pointer}
    used = 0

    def take(count: int) -> str:
        nonlocal used
        used += count
        return "(" + "".join(f"words[{word}], " for word in range(used - count, used)) + ")"

    def unpacked(layouts: tuple[Any, ...]) -> Iterator[str]:
        for layout in layouts:
            if not isinstance(layout, Layout):
                yield "None, " if layout is None else f"({''.join(unpacked(layout))}), "
                continue
            names[dtype := f"dtype{used}"] = layout.dtype
            start, shape, strides = f"to_pointer{take(1)}", take(layout.ndim or 0), take(layout.ndim or 0)
            if layout.ndim is None:
                yield f"carray({start}, 1, {dtype})[0], "
            elif layout.is_contiguous:
                yield f"carray({start}, {shape}, {dtype}), "
            else:
                yield f"as_strided(carray({start}, 1, {dtype}), {shape}, {strides}), "

    call = f"kernel({''.join(unpacked(layouts))})"
    names["kernel"] = function
    exec(f"def thread(words):\n try:\n  {call}\n except Exception:\n  return 1\n return 0", names)
    return numba.cfunc(types.int32(types.CPointer(types.int64)))(names["thread"])
