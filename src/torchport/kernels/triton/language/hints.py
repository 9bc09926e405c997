"""Hints to a GPU's compiler, assertions and printing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from torchport.kernels.triton.engine import dtypes, statements
from torchport.kernels.triton.engine.block import Block, aligned
from torchport.kernels.triton.engine.casts import as_block
from torchport.kernels.triton.engine.context import converted, download, now
from torchport.kernels.triton.engine.errors import NotCovered

__all__ = """assume condition debug_barrier device_assert device_print expect_zero extern_elementwise
inline_asm_elementwise max_constancy max_contiguous multiple_of static_assert static_print""".split()  # noqa: SIM905


def multiple_of(input: Any, values: Any) -> Any:
    return input


max_constancy = max_contiguous = multiple_of


def expect_zero(x: Any, mask: Any) -> Any:
    return x


def condition(arg1: Any, disable_licm: bool = False) -> Any:
    return arg1


def assume(cond: Any) -> None:
    """A promise that the compiler may use. Nothing here needs it."""


def debug_barrier() -> None:
    """A program's lines already finish one after another."""


def static_assert(cond: Any, msg: str = "") -> None:
    statements.check(bool(cond), msg)


def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
    holds = as_block(cond, dtypes.int1)
    statements.check(holds if mask is None else holds | ~as_block(mask, dtypes.int1), msg)


def static_print(*values: Any, **options: Any) -> None:
    """Triton prints as it compiles, so each text appears once for a kernel and its constants."""
    text, seen = " ".join(map(str, values)), now.launch.history.visited
    if text not in seen:
        seen.add(text)
        print(*values, **options)


def device_print(prefix: Any = "", *args: Any, hex: bool = False) -> None:
    launch = now.launch
    launch.recorder = None
    blocks = aligned(*[as_block(each) for each in args])
    sizes = (len(launch.programs), *(blocks[0].shape if blocks else ()))
    arrays = [np.broadcast_to(_printable(each), sizes) for each in blocks]
    for row, program in enumerate(launch.programs):
        pid = tuple(
            int(program // stride % size) for stride, size in zip(launch.axis_strides, launch.grid, strict=True)
        )
        for index in np.ndindex(sizes[1:]):
            values = [array[(row, *index)].item() for array in arrays]
            texts = [f"{each:#x}" if hex and type(each) is int else str(each) for each in values]
            print(f"pid {pid} idx ({', '.join(map(str, index))}) {prefix}", *texts)


def _printable(value: Block) -> np.ndarray:
    if value.dtype.is_floating():
        return download(value.tensor() if value.dtype is dtypes.float64 else converted(value.tensor(), torch.float32))
    return value.array().view(np.uint64) if value.dtype is dtypes.uint64 else value.array()


def refusing(problem: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotCovered(problem)

    return refuse


inline_asm_elementwise = refusing("inline assembly runs only on the GPU that it was written for")
extern_elementwise = refusing("a function from an external library runs only on the GPU that it was built for")
