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
    use = process.events.substitution("removed Sampler(data_source)", "Sampler()", "same", "removed-argument")

    def __init__(self: object, data_source: object = _NOT_GIVEN) -> None:
        if data_source is not _NOT_GIVEN:
            use.hit()

    class LastInit:
        """Gives way to the `__init__` of any later base class, as a class without one does."""

        def __get__(self, instance: Any, owner: type) -> Any:
            for base in owner.__mro__[owner.__mro__.index(sampler) + 1 : -1]:
                later = vars(base).get("__init__")
                # A Protocol's placeholder would look for the first real one, and come back here.
                if later is not None and getattr(later, "__module__", None) != "typing":
                    return later.__get__(instance, owner)
            return __init__.__get__(instance, owner)

    process.ledger.set(sampler, "__init__", LastInit())
