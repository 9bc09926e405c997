"""Supplying removed modules to imports that cannot do without them."""

from __future__ import annotations

from types import FrameType

from torchport.core.callers import package_of
from torchport.core.errors import not_portable
from torchport.core.events import Events
from torchport.core.imports import FallbackFinder
from torchport.removed.callers import asking_frame, is_importing_name
from torchport.removed.records import Names, count_use, resolve

_NEXT_STEPS = {"pkg_resources": "Use importlib.metadata, or install the real one: pip install 'setuptools<81'."}


class RemovedModules(FallbackFinder):
    def __init__(self, events: Events, records: Names) -> None:
        super().__init__()
        self._events, self._records = events, records

    def knows(self, name: str) -> bool:
        return name in self._records

    def serves(self, name: str, importer: FrameType) -> bool:
        from torchport.core.optional_imports import IMPORT_ERRORS, is_guarded

        return package_of(importer) == "torchport" or not is_guarded(importer, IMPORT_ERRORS)

    def attribute(self, module: str, name: str) -> object:
        sources = self._records[module]
        if name == "__all__":
            names = vars(resolve(sources["*"])) if "*" in sources else sources
            return [each for each in names if not each.startswith("_")]
        if name.startswith("__"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        if "*" in sources:
            value = resolve(f"{sources['*']}:{name}")
            count_use(self._events, module, sources["*"])
            return value
        if name not in sources:
            problem = f"{module} has been removed, and torchport's version of it does not cover {name}"
            error = not_portable(problem, _NEXT_STEPS.get(module, "Replace that name in the program."))
            # `from module import name` would replace an AttributeError, and its advice, with an error of its own.
            raise (ImportError if is_importing_name(asking_frame()) else AttributeError)(*error.args)
        count_use(self._events, f"{module}.{name}", sources[name])
        return resolve(sources[name])
