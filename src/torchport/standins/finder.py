"""Answering an import of, or a probe for, a catalog package that is not installed."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

from torchport.catalog import ANSWERED_IMPORTS, BY_IMPORT_NAME
from torchport.core.callers import is_installed, package_of
from torchport.core.errors import not_portable
from torchport.core.imports import FallbackFinder
from torchport.core.provided import remembered
from torchport.core.runtime import Refusal, Runtime
from torchport.standins.contents import UncoveredImportError, covers, names_of, other_name, record_of, uncovered

if TYPE_CHECKING:
    from importlib.metadata import Distribution


class StandInFinder(FallbackFinder):
    origin, makes_packages = "torchport stand-in", True

    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self._runtime, self._provided = runtime, runtime.settings.provide
        self._remembered = {name for name in remembered() if name in ANSWERED_IMPORTS and not _is_last_resort(name)}
        self._decided: dict[tuple[str, str, int], bool] = {}  # by package, file and line
        self._granted: set[tuple[str, str]] = set()  # a file that has been told yes is not told no by its metadata
        self._held: set[tuple[str, str]] = set()  # the files that have imported a last resort

    def knows(self, name: str) -> bool:
        top, _, submodule = name.partition(".")
        return top in ANSWERED_IMPORTS and (not submodule or self.is_supplied(top))  # not a part of the real package

    def serves(self, name: str, importer: FrameType) -> bool:
        from torchport.core.optional_imports import IMPORT_ERRORS, guard_of

        top, package = record_of(name)
        guard = importer if package_of(importer) == "torch" else guard_of(importer, IMPORT_ERRORS)
        if guard is not None and not self._holds(top, importer) and not self._grants(top, guard, importer):
            note = "torchport does not supply it to an import that has a fallback"
            raise ModuleNotFoundError(f"No module named {top!r} ({note})", name=top)
        if package.is_last_resort:
            self._held.add((top, importer.f_code.co_filename))
            if name not in package.stand_in and guard is importer:
                raise UncoveredImportError(*uncovered(name).args)
        if not package.stand_in:
            raise UncoveredImportError(*not_portable(f"{top} runs only on an NVIDIA GPU", package.advice).args)
        if name not in package.stand_in and not package.other_names:
            raise UncoveredImportError(*uncovered(name).args)
        return True

    def shows(self, name: str, asker: FrameType) -> bool:
        top, package = record_of(name)
        is_held_part = name != top and self._holds(top, asker)
        return name in package.stand_in and (is_held_part or self._grants(top, asker, asker))

    def stays(self, name: str) -> bool:
        top = record_of(name)[0]
        return top in self._provided and not _is_last_resort(top)  # torch would find it there

    def contents(self, module: str) -> dict[str, object]:
        return {"__path__": [], **names_of(module)}

    def attribute(self, module: str, name: str) -> object:
        full_name = f"{module}.{name}"
        return self.module(full_name) if full_name in record_of(module)[1].stand_in else other_name(module, name)

    def find_distributions(self, context: Any = None) -> Iterator[Distribution]:
        """What `importlib.metadata` finds. A search of particular folders finds no stand-in."""
        from torchport.standins.metadata import StandInDistribution, asker_of, meant_by

        if (asker := asker_of(sys._getframe(1))) is None or getattr(context, "path", sys.path) != sys.path:
            return
        wanted, file = getattr(context, "name", None), asker.f_code.co_filename
        for top in meant_by(wanted, [*self._provided, *self._remembered]):
            if top in self._provided or top in self._remembered:
                shown = self._grants(top, asker, asker)
            elif not (shown := (top, file) in self._granted):
                self._refuse(top, asker)
            if shown:
                yield StandInDistribution(top)

    def _holds(self, top: str, frame: FrameType) -> bool:
        """Whether the file has been given a last resort already. Its guards then only tell releases apart."""
        return package_of(frame) != "torch" and (top, frame.f_code.co_filename) in self._held

    def _grants(self, top: str, guard: FrameType, importer: FrameType) -> bool:
        """Whether code that could be told no is told yes. `guard` is the frame that asks, or catches the error."""
        if not record_of(top)[1].stand_in or package_of(guard) in ("torch", "torchport"):
            return False
        key = top, guard.f_code.co_filename, guard.f_lineno
        if key not in self._decided:
            asker = BY_IMPORT_NAME.get(package_of(guard))
            is_wanted = top in self._provided or (asker is not None and top in asker.finds)
            self._decided[key] = is_wanted or self._does_better_with(top, guard, importer)
        if self._decided[key]:
            self._granted.add(key[:2])
        return self._decided[key]

    def _does_better_with(self, top: str, guard: FrameType, importer: FrameType) -> bool:
        from torchport.standins.guards.needs import assess

        # A library that finds the package imports more of it than can be seen from its probe.
        requested = top in self._remembered and not is_installed(guard.f_code.co_filename)
        assessment, lacking = assess(top, guard, importer, requested, _is_last_resort(top)), ""
        if assessment.wanted:
            lacking = next((name for name in sorted(assessment.names) if not covers(name)), "")
            if not lacking:
                return True
        self._refuse(top, guard, lacking)
        return False

    def _refuse(self, top: str, asker: FrameType, lacking: str = "") -> None:
        file = asker.f_code.co_filename
        if package_of(asker) not in ("torch", "torchport"):
            self._runtime.refusals.setdefault((top, file), Refusal(top, file, asker.f_lineno, lacking))


def _is_last_resort(top: str) -> bool:
    return record_of(top)[1].is_last_resort
