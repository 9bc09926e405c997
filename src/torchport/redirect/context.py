"""What the redirecting features share."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch

from torchport.backends.hardware import hardware_for
from torchport.compat.newer_names import is_expected
from torchport.compat.patching import wrap
from torchport.core.events import Grade, Substitution
from torchport.core.runtime import Runtime
from torchport.gpus.locations import Sides
from torchport.gpus.names import DeviceNames


class Redirect:
    active: Redirect | None = None  # for scripted code, which outlives the run that compiled it

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.ledger = runtime, runtime.ledger
        self.real, self.written_for = runtime.device.type, runtime.written_for
        self.ledger.set(Redirect, "active", self)
        self.names = DeviceNames(runtime)
        self.ledger.defer(self.names.retire)
        self.hardware = hardware_for(self.real)
        self.sides = Sides() if self.real == "cpu" else None
        # Each function that answers per caller, by id: (the program's answer, the truth). Tracers look here.
        self.queries: dict[int, tuple[Callable[..., Any], Callable[..., Any]]] = {}
        # The ids of the stand-ins that `provide` installed. Tracers know the originals and must not mistake them.
        self.stand_ins: set[int] = set()

    def substitution(self, what: str, replacement: str, grade: Grade) -> Substitution:
        return self.runtime.events.substitution(what, replacement, grade)

    def note(self, what: str, replacement: str, grade: Grade) -> None:
        self.substitution(what, replacement, grade).hit()

    def is_on_device(self, thing: torch.Tensor) -> bool:
        """Whether a tensor is on the device, as the program understands it."""
        return thing.device.type == self.real and (self.sides is None or self.sides.is_on_device(thing))

    def answer_per_caller(self, owners: Iterable[Any], name: str, for_program: Callable[..., Any]) -> None:
        """Have the function `name` call `for_program`, except for the callers that get the truth."""
        sees_real_device, names = self.runtime.sees_real_device, self.names

        def per_caller(truth: Callable[..., Any]) -> Callable[..., Any]:
            def answer(*args: Any, **kwargs: Any) -> Any:
                if names.retired or sees_real_device(sys._getframe(1)):
                    return truth(*args, **kwargs)
                return for_program(*args, **kwargs)

            for cache_method in ("cache_clear", "cache_info"):
                if hasattr(truth, cache_method):
                    setattr(answer, cache_method, getattr(truth, cache_method))
            return answer

        if having := self._owners_of(name, owners):
            truth = getattr(having[0], name)
            wrap(self.ledger, having[0], name, per_caller)
            self.queries[id(getattr(having[0], name))] = for_program, truth
            for owner in having[1:]:
                self.ledger.set(owner, name, getattr(having[0], name))

    def provide(self, owners: Iterable[Any], **replacements: Any) -> None:
        """Replace each name, for every caller, in those of `owners` that have it in this torch release."""
        owners = list(owners)
        for name, replacement in replacements.items():
            if having := self._owners_of(name, owners):
                original = getattr(having[0], name)
                if callable(replacement) and not isinstance(replacement, type):
                    replacement = _named_like(original, replacement)
                for owner in having:
                    self.ledger.set(owner, name, replacement)
                self.stand_ins.add(id(having[0] if name == "__init__" else replacement))

    def _owners_of(self, name: str, owners: Iterable[Any]) -> list[Any]:
        owners = list(owners)
        having = [owner for owner in owners if hasattr(owner, name)]
        if not having and is_expected(owners[0].__name__, name, torch.__version__):
            self.ledger.skip(owners[0], name)
        return having


def _named_like(original: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function with the original's name and signature, so that it pickles and introspects as that."""

    @functools.wraps(original, updated=())
    def standing_in(*args: Any, **kwargs: Any) -> Any:
        return replacement(*args, **kwargs)

    return standing_in
