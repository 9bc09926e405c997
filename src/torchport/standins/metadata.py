"""A stand-in as `importlib.metadata` sees it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from importlib.machinery import PathFinder
from importlib.metadata import Distribution
from pathlib import Path
from types import FrameType
from typing import Any

from torchport.catalog import BY_IMPORT_NAME
from torchport.core.callers import package_of
from torchport.standins.contents import covers, names_of, other_name

_NO_VERSION = "0+torchport"


class StandInDistribution(Distribution):
    def __init__(self, module: str) -> None:
        self._module = module

    def read_text(self, filename: str) -> str | None:
        if filename == "METADATA":
            name = (*BY_IMPORT_NAME[self._module].pypi, self._module)[0]
            return f"Metadata-Version: 2.1\nName: {name}\nVersion: {self._version()}\nSummary: torchport's stand-in\n"
        return f"{self._module}\n" if filename == "top_level.txt" else None

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path

    def _version(self) -> object:
        if not covers(f"{self._module}.__version__"):
            return _NO_VERSION
        return names_of(self._module).get("__version__") or other_name(self._module, "__version__")


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def names_on_pypi(module: str) -> set[str]:
    return {canonical(name) for name in (module, *BY_IMPORT_NAME[module].pypi)}


def meant_by(wanted: str | None, listed: Iterable[str]) -> list[str]:
    """The stand-ins, of packages that are not installed, that a distribution's name means. None means `listed`."""
    if wanted is None:
        modules = sorted(set(listed))
    else:
        modules = [name for name, package in BY_IMPORT_NAME.items() if name in package.stand_in]
        modules = [name for name in modules if canonical(wanted) in names_on_pypi(name)]
    return [module for module in modules if PathFinder.find_spec(module) is None]


def asker_of(frame: FrameType | None) -> FrameType | None:
    while frame is not None and package_of(frame) in ("importlib", "importlib_metadata"):
        frame = frame.f_back
    return frame
