"""Answering the import of a catalog package that is not installed, with its stand-in or with advice."""

from __future__ import annotations

import importlib
from types import FrameType

from torchport.catalog import ANSWERED_IMPORTS, BY_IMPORT_NAME
from torchport.catalog.record import Package
from torchport.core.callers import package_of
from torchport.core.errors import NotPortableError, not_portable
from torchport.core.imports import FallbackFinder, resolve


class UncoveredImportError(NotPortableError, ImportError):
    """An import that no stand-in can satisfy."""


class UncoveredNameError(NotPortableError, AttributeError):
    """A name that a stand-in lacks."""


class StandInFinder(FallbackFinder):
    origin, makes_packages = "torchport stand-in", True

    def knows(self, name: str) -> bool:
        top, _, submodule = name.partition(".")
        return top in ANSWERED_IMPORTS and (not submodule or self.is_supplied(top))  # not a part of the real package

    def serves(self, name: str, importer: FrameType) -> bool:
        from torchport.core.optional_imports import IMPORT_ERRORS, is_guarded

        top, package = _package(name)
        if package_of(importer) == "torch" or is_guarded(importer, IMPORT_ERRORS):
            note = "torchport does not supply it to an import that has a fallback"
            raise ModuleNotFoundError(f"No module named {top!r} ({note})", name=top)
        if not package.stand_in:
            raise UncoveredImportError(*not_portable(f"{top} runs only on an NVIDIA GPU", package.advice).args)
        if name not in package.stand_in and not package.other_names:
            raise UncoveredImportError(*_uncovered(name).args)
        return True

    def contents(self, module: str) -> dict[str, object]:
        names: dict[str, object] = {"__path__": []}
        for source in _package(module)[1].stand_in.get(module, ()):
            file, _, chosen = source.partition(":")
            home = importlib.import_module(file)
            names.update({each: getattr(home, each) for each in chosen.split() or home.__all__})
        return names

    def attribute(self, module: str, name: str) -> object:
        full_name, package = f"{module}.{name}", _package(module)[1]
        if full_name in package.stand_in:
            return self.module(full_name)
        if package.other_names:
            return resolve(package.other_names)(module, name)
        if name.startswith("__"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        raise UncoveredNameError(*_uncovered(full_name).args)


def _package(name: str) -> tuple[str, Package]:
    top = name.partition(".")[0]
    return top, BY_IMPORT_NAME[top]


def _uncovered(name: str) -> NotPortableError:
    top, package = _package(name)
    return not_portable(f"{top} needs CUDA, and its stand-in does not cover {name}", package.advice)
