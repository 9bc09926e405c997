"""The parts of Triton that are not covered. A module may import or mention one, and stops only if it uses it."""

from __future__ import annotations

import dis
import sys
from types import FrameType
from typing import Any, NoReturn

from torchport.core.callers import package_of
from torchport.core.errors import not_portable
from torchport.core.optional_imports import handles_here, is_import_machinery

_DECORATORS = ("jit", "constexpr_function", "aggregate", "_aggregate", "builtin", "extern")
_MENTIONS = ("IMPORT_NAME", "IMPORT_FROM", "LOAD_ATTR", "LOAD_METHOD")


def attribute(module: str, name: str) -> Absent:
    """Code that only asks, with `hasattr` or in a `try`, is told that the name is missing."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (package_of(frame) == "torchport" or is_import_machinery(frame)):
        frame = frame.f_back
    if name.startswith("__") or frame is None or _only_asks(frame):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return Absent(f"{module}.{name}")


def _only_asks(frame: FrameType) -> bool:
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    error = "ImportError" if instruction.startswith("IMPORT") else "AttributeError"
    return instruction not in _MENTIONS or handles_here(frame, error)


class Absent:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<{self._name}, not covered>"

    def __getattr__(self, name: str) -> Absent:
        if name.startswith("__") or name in ("fn", "_name"):
            raise AttributeError(name)
        return Absent(f"{self._name}.{name}")

    def __or__(self, other: object) -> Absent:
        return self

    __ror__ = __or__

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (type("Absent", (), {"__new__": self._refuse}),)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        last = self._name.rpartition(".")[2]
        if last == "constexpr" and len(args) == 1:
            return args[0]
        if last not in _DECORATORS:
            self._refuse()
        return Absent(f"{self._name} (for {getattr(args[0], '__name__', 'a kernel')})") if args else self

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise not_portable(
            f"{self._name} needs Triton's compiler and an NVIDIA or AMD GPU",
            "Write that step with torch operations, or turn off the option that selects it.",
        )

    __getitem__ = _refuse
