"""Giving a spawned worker the program's variables as they are now, as a fork would."""

from __future__ import annotations

import gc
import importlib
import io
import multiprocessing.context
import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

import torch

from torchport.core.runtime import Runtime


class Carried:
    """Sets the variables as it is unpickled, which is after the worker has imported the main module."""

    def __init__(self, variables: dict[tuple[str | type, str], Any]) -> None:
        self._variables = variables

    def __reduce__(self) -> Any:
        pickled = []
        for (owner, name), value in self._variables.items():
            try:
                _Copier(stream := io.BytesIO()).dump((owner, value))
            except Exception:
                _report_lost(name)
            else:
                pickled.append((name, stream.getvalue()))
        return restore, (pickled, _library_state())


class _Copier(ForkingPickler):
    """Sends locks and pipes as multiprocessing does. But that would also move each tensor into shared memory."""

    def reducer_override(self, value: Any) -> Any:
        is_data = isinstance(value, torch.Tensor | torch.TypedStorage | torch.UntypedStorage)
        return value.__reduce_ex__(pickle.DEFAULT_PROTOCOL) if is_data and not value.is_shared() else NotImplemented


def _library_state() -> list[tuple[str, str, Any]]:
    """The settings and generators that a fork inherits, each as its module, its setter and its value."""
    state = [
        ("torch", "set_default_dtype", torch.get_default_dtype()),
        ("torch", "set_grad_enabled", torch.is_grad_enabled()),
        ("torch", "manual_seed", torch.initial_seed()),
        ("torch", "set_rng_state", _ByValue(torch.get_rng_state())),
    ]
    if (numpy_random := sys.modules.get("numpy.random")) is not None:
        state.append(("numpy.random", "set_state", numpy_random.get_state(legacy=False)))
    return state


class _ByValue:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._pickled = pickle.dumps(tensor)

    def __reduce__(self) -> Any:
        return pickle.loads, (self._pickled,)


def restore(pickled: list[tuple[str, bytes]], library_state: list[tuple[str, str, Any]]) -> None:
    _keep_default_context()
    for module, setter, value in library_state:
        try:
            getattr(importlib.import_module(module), setter)(value)
        except ValueError:  # the program has given numpy another kind of generator
            _report_lost(module)
    main = _globals_of_main() if pickled else {}
    for name, data in pickled:
        try:
            owner, value = pickle.loads(data)
            setattr(importlib.import_module(owner) if isinstance(owner, str) else owner, name, value)
        except Exception:
            _report_lost(name)
            continue
        if owner == "__main__":
            main[name] = value


def _keep_default_context() -> None:
    """The worker was told its parent's start method by name, and plain "fork" lacks torchport's precautions."""
    default = vars(multiprocessing.context)["_default_context"]
    if default._default_context.get_start_method() == "fork":
        default._actual_context = default._default_context


def _globals_of_main() -> dict[str, Any]:
    """The worker's main module is only a copy of the dictionary that its functions use."""
    functions = (each for each in gc.get_objects() if type(each) is FunctionType)
    return next((each.__globals__ for each in functions if each.__globals__.get("__name__") == "__mp_main__"), {})


def _report_lost(name: str) -> None:
    if (runtime := Runtime.active) is not None:
        runtime.events.substitution(
            f"the global {name} in a spawned worker",
            "its value on import: it cannot be pickled",
            "differs",
            "spawned-workers",
        ).hit()
