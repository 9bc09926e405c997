"""What the code that asks for a removed name is doing, read from its bytecode."""

from __future__ import annotations

import builtins
import dis
import functools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType

from torchport.compat.private_modules import DYNAMO
from torchport.core.callers import package_of

_CALLS = ("PRECALL", "CALL", "CALL_FUNCTION")  # by Python release
_STAR_IMPORTS = ("IMPORT_STAR", "CALL_INTRINSIC_1")
_CACHED_PLACES = 1024


def asking_frame() -> FrameType:
    frame = sys._getframe(1)
    while package_of(frame) == "torchport" and frame.f_back is not None:
        frame = frame.f_back
    return frame


def is_probing(frame: FrameType) -> bool:
    """Whether `frame` is ready for the name to be missing. Such code has a modern path, and must keep taking it."""
    # dynamo checks its answers again from C++, where a probe cannot be told from a use, and stops if they differ.
    if str(frame.f_globals.get("__name__")).startswith(DYNAMO):
        return False
    if _calls_a_probe(frame.f_code, frame.f_lasti):
        return True
    if is_importing_name(frame) and package_of(frame) != "torch":
        from torchport.core.optional_imports import handles_by_name

        return handles_by_name(frame, "ImportError")
    if "AttributeError" not in frame.f_code.co_names or package_of(frame) == "torch":  # which reads others' code
        return False
    from torchport.core.optional_imports import handles_by_name

    return handles_by_name(frame, "AttributeError")


def is_importing_name(frame: FrameType) -> bool:
    return _operation(frame) == "IMPORT_FROM"


def names_wanted_from_star(frame: FrameType) -> set[str]:
    """If `frame` is in a `from ... import *`, the global names that its code reads and that nothing else defines."""
    if _operation(frame) not in _STAR_IMPORTS:
        return set()
    steps = list(_all_instructions(frame.f_code))
    read = {step.argval for step in steps if step.opname in ("LOAD_NAME", "LOAD_GLOBAL")}
    written = {step.argval for step in steps if step.opname in ("STORE_NAME", "STORE_GLOBAL")}
    return read - written - vars(builtins).keys() - frame.f_globals.keys() - frame.f_locals.keys()


def _operation(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def _all_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_instructions(constant)


@functools.lru_cache(_CACHED_PLACES)
def _calls_a_probe(code: CodeType, offset: int) -> bool:
    """Whether the instruction at `offset` calls `hasattr`, or `getattr` with a default."""
    if "hasattr" not in code.co_names and "getattr" not in code.co_names:
        return False
    *earlier, call = (step for step in dis.get_instructions(code) if step.offset <= offset)
    if call.opname not in _CALLS:
        return False
    if earlier[-1].opname == "PRECALL":
        earlier.pop()
    pushed = 0
    for step in reversed(earlier):  # back over the arguments, to the instruction that loads the function
        if step.opname != "PUSH_NULL" or pushed < call.argval:
            pushed += dis.stack_effect(step.opcode, step.arg)
        if pushed > call.argval:
            return bool(step.argval == "hasattr" or (step.argval == "getattr" and call.argval == 3))
    return False
