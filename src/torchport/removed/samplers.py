"""`Sampler.__init__(data_source)`, which ignored its argument. Releases after 2.9 have no `__init__` there."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from torchport.removed.records import Process

_NOT_GIVEN = object()


def install(process: Process, module: ModuleType) -> None:
    sampler = module.Sampler
    if "__init__" in vars(sampler):
        return
    use = process.events.substitution("removed Sampler(data_source)", "Sampler()", "same")

    def __init__(self: object, data_source: object = _NOT_GIVEN) -> None:
        if data_source is not _NOT_GIVEN:
            use.hit()

    class LastInit:
        """Gives way to the `__init__` of any later base class, as a class without one does."""

        def __get__(self, instance: Any, owner: type) -> Any:
            later = super(sampler, owner).__init__  # type: ignore[arg-type, misc]
            if later is object.__init__:
                return __init__.__get__(instance, owner)
            return later if instance is None else super(sampler, instance).__init__

    process.ledger.set(sampler, "__init__", LastInit())
