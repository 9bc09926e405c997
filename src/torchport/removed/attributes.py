"""Answering for a module's removed names when its own lookup fails, so that no other access is slowed."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from torchport.removed.records import Names, Process, count_use, resolve


def install(process: Process, names: Names) -> None:
    for module, sources in names.items():
        process.on_import(module, functools.partial(restore, process, sources))


def restore(process: Process, sources: dict[str, str], module: ModuleType) -> None:
    sources = {name: source for name, source in sources.items() if name not in vars(module)}
    if not sources:
        return

    def __getattr__(name: str) -> Any:
        if name not in sources:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        count_use(process.events, f"{module.__name__}.{name}", sources[name])
        return resolve(sources[name])

    process.ledger.set(module, "__getattr__", __getattr__)
