"""How a kernel fails. The engine raises these without a place, and `located` adds the kernel's line."""

from __future__ import annotations

import linecache
import traceback
from typing import Any

from torchport.core.errors import NotPortableError, TorchportError

IN_KERNEL = "<kernel>"  # a key in the variables of each frame that runs a kernel's code
_USE_TORCH = "Write that step with torch operations, or turn off the option that selects the kernel."


class CompilationError(TorchportError):
    """A kernel that Triton's compiler refuses too."""


class CompileTimeAssertionFailure(CompilationError):
    """A `static_assert` that does not hold."""

    wrote = False  # whether the launch had stored anything by then


class BlockAsCondition(CompilationError):
    """A branch on a block. A function that is written for scalars can then be run for each element instead."""


class KernelFault(TorchportError):
    """What would crash a GPU or corrupt its memory, such as an access outside a tensor's storage."""


class NotCovered(NotPortableError):
    """Valid Triton that torchport cannot run."""

    place: Any = None  # a file and a line, if it is not the one that was running


_NEXT_STEPS: dict[type[Exception], str] = {
    CompileTimeAssertionFailure: "Check the constants that the kernel is launched with.",
    **dict.fromkeys((CompilationError, BlockAsCondition), "Check the kernel and its arguments against Triton's rules."),
    KernelFault: "Check the kernel's masks, and the sizes and strides that it is given.",
    NotCovered: _USE_TORCH,
}
_MISUSE = (AssertionError, AttributeError, IndexError, NameError, TypeError, ValueError, ZeroDivisionError)


def located(error: Exception, kernel: str, file: str, line: int) -> Exception:
    """The error to show for one raised inside a launch. `file` and `line` serve if no line of the kernel ran."""
    for frame, number in traceback.walk_tb(error.__traceback__):
        if IN_KERNEL in frame.f_globals:
            file, line = frame.f_code.co_filename, number
    file, line = getattr(error, "place", None) or (file, line)
    place = f"in the Triton kernel {kernel} (at {file}:{line}: `{linecache.getline(file, line).strip()}`)"
    if type(error) in _NEXT_STEPS:
        error.args = (f"torchport: {error}, {place}. {_NEXT_STEPS[type(error)]}",)
        return error
    if isinstance(error, _MISUSE):
        problem = f"{type(error).__name__}: {error}"
        return CompilationError(f"torchport: {problem}, {place}. {_NEXT_STEPS[CompilationError]}")
    return error
