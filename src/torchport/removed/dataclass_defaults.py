"""Unhashable defaults of dataclass fields, which Python accepted before 3.11 unless they were lists, dicts or sets.

fairseq 0.12, hydra 1.0 and timm before 0.6.13 use one dataclass's instance as a default in another.
"""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from torchport.removed.records import Process


def install(process: Process, dataclasses: ModuleType) -> None:
    if sys.version_info < (3, 11):
        return
    get_field = dataclasses._get_field
    use = process.events.substitution(
        "removed unhashable dataclass default", "one shared instance, as in Python 3.10", "same", "removed-argument"
    )

    def lenient(cls: type, name: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return get_field(cls, name, *args, **kwargs)
        except ValueError:
            written: Any = getattr(cls, name, None)
            default = written.default if isinstance(written, dataclasses.Field) else written
            if type(default).__hash__ is not None or isinstance(default, (list, dict, set)):
                raise
        # The field is read from a class that has a harmless default, and is given the real one afterwards.
        field = written if isinstance(written, dataclasses.Field) else dataclasses.field()
        field.default = None
        get_field(type(cls.__name__, (), {name: field, "__module__": cls.__module__}), name, *args, **kwargs)
        field.default = default
        use.hit()
        return field

    process.ledger.set(dataclasses, "_get_field", lenient)
