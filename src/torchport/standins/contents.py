"""What a stand-in holds, by its record in the catalog."""

from __future__ import annotations

import importlib

from torchport.catalog import BY_IMPORT_NAME
from torchport.catalog.record import Package
from torchport.core.errors import NotPortableError, not_portable
from torchport.core.imports import resolve


class UncoveredImportError(NotPortableError, ModuleNotFoundError):
    """An import that no stand-in can satisfy."""


class UncoveredNameError(NotPortableError, AttributeError):
    """A name that a stand-in lacks."""


def record_of(name: str) -> tuple[str, Package]:
    """The top-level package of a dotted name, and its record."""
    top = name.partition(".")[0]
    return top, BY_IMPORT_NAME[top]


def names_of(module: str) -> dict[str, object]:
    names: dict[str, object] = {}
    for source in record_of(module)[1].stand_in.get(module, ()):
        file, _, chosen = source.partition(":")
        home = importlib.import_module(file)
        names.update({each: getattr(home, each) for each in chosen.split() or home.__all__})
    return names


def other_name(module: str, name: str) -> object:
    """The value of a name that the record does not list."""
    if other_names := record_of(module)[1].other_names:
        return resolve(other_names)(module, name)
    if name.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    raise UncoveredNameError(*uncovered(f"{module}.{name}").args)


def covers(path: str) -> bool:
    """Whether the stand-in has a dotted name. What follows a function's or a class's name is not checked."""
    module, package = record_of(path)
    for name in path.split(".")[1:]:
        if f"{module}.{name}" not in package.stand_in:
            try:
                name in ("*", "__name__", "__path__", "__spec__", *names_of(module)) or other_name(module, name)
            except (AttributeError, ImportError):  # the stand-in may need a package that is absent too
                return False
            break
        module = f"{module}.{name}"
    return True


def uncovered(name: str) -> NotPortableError:
    top, package = record_of(name)
    return not_portable(f"{top} needs CUDA, and its stand-in does not cover {name}", package.advice)
