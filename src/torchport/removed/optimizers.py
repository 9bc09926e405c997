"""`Adam(betas=(0, 0.99))`, as GANs write it. From 2.6, Adam and AdamW refuse numbers other than floats."""

from __future__ import annotations

from numbers import Real
from types import ModuleType
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.removed.records import Process

_POSITION = 3  # after self, params and lr


def install(process: Process, module: ModuleType) -> None:
    use = process.events.substitution("removed Adam(betas=) that are not floats", "floats", "same", "removed-argument")

    def as_floats(betas: Any) -> Any:
        are_numbers = isinstance(betas, (tuple, list)) and all(isinstance(beta, Real) for beta in betas)
        if not are_numbers or all(isinstance(beta, float) for beta in betas):
            return betas
        use.hit()
        return tuple(map(float, betas))

    def accepting_numbers(original: Function) -> Function:
        def __init__(*args: Any, **kwargs: Any) -> None:
            if "betas" in kwargs:
                kwargs["betas"] = as_floats(kwargs["betas"])
            elif len(args) > _POSITION:
                args = (*args[:_POSITION], as_floats(args[_POSITION]), *args[_POSITION + 1 :])
            original(*args, **kwargs)

        return __init__

    wrap(process.ledger, module.Adam, "__init__", accepting_numbers)  # AdamW's calls it
