"""What a program gets for an extension that could not be built, where it can do without."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import NoReturn


class Unbuilt(ModuleType):
    """It is false, and each of its functions raises the build's error."""

    def __init__(self, name: str, error: Exception) -> None:
        super().__init__(name)
        self._error = error

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def fail(*args: object, **kwargs: object) -> NoReturn:
            raise self._error

        return fail
