"""torch.compile where the program sees several GPUs. A graph holds only the real device, so it cannot tell them apart.

While the process uses one GPU, that one is a constant of the graph. Once it uses a second, code that names a GPU, asks
for one or moves a tensor breaks the graph and runs eagerly.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_modules import DYNAMO
from torchport.compat.private_names import current, place
from torchport.redirect.context import Redirect

if TYPE_CHECKING:
    from torchport.gpus.several import SeveralGpus

_ATTRIBUTE_READERS = ("tp_getattro_impl", "getattro_impl", "var_getattr")  # one method's names, newest first
_MOVES = ("to", "cuda", "cpu", "type_as")


def install(redirect: Redirect) -> None:
    if (gpus := redirect.several) is not None:
        redirect.runtime.on_import(DYNAMO, lambda _: _Tracing(redirect, gpus).install())


class _Tracing:
    def __init__(self, redirect: Redirect, gpus: SeveralGpus) -> None:
        from torchport.redirect.compilers.tracing import Tracing  # it imports the compiler

        self._redirect, self._gpus, self._tracing = redirect, gpus, Tracing(redirect)

    def install(self) -> None:
        ledger = self._redirect.ledger
        wrap(ledger, *place(*(f"TensorVariable.{name}" for name in _ATTRIBUTE_READERS)), self._reading)
        wrap(ledger, *place("TensorVariable.call_method"), self._calling_method)
        wrap(ledger, *place("InstructionTranslatorBase.call_function"), self._calling)

    def _break_unless_alone(self, tracer: Any, spec: object = None) -> None:
        """`spec` is the device that the traced call names."""
        gpus, index = self._gpus, self._redirect.names.gpu_named(spec)
        gpus.use(gpus.index if index is None else index)
        path = type(gpus).__name__, "active", "traced_state"
        state = functools.reduce(current("AttrSource"), path, tracer.import_source(type(gpus).__module__))
        current("install_guard")(state.make_guard(current("GuardBuilder").CONSTANT_MATCH))
        if gpus.are_in_use:
            self._redirect.events.substitution(
                "a device in compiled code, with several GPUs in use", "a graph break", "slower", "gpus"
            ).hit()
            current("VariableTracker").build(tracer, current("graph_break")).call_function(tracer, [], {})

    def _reading(self, read_attribute: Function) -> Function:
        def read(tensor: Any, tracer: Any, name: str) -> Any:
            if name != "device" or not self._tracing.is_seen_on_gpu(tracer, tensor):
                return read_attribute(tensor, tracer, name)
            self._break_unless_alone(tracer)
            return current("VariableTracker").build(tracer, self._gpus.gpu)

        return read

    def _calling_method(self, call_method: Function) -> Function:
        def call(tensor: Any, tracer: Any, name: str, args: Any, kwargs: Any) -> Any:
            given = args[0] if args and name in _MOVES else kwargs.get("device")
            spec = _constant(given)
            is_move = name in _MOVES and not isinstance(spec, torch.dtype) and (given is not None or name != "to")
            if is_move or name == "get_device" or self._redirect.names[spec] is not None:
                if name == "cuda" and spec is None:
                    spec = "cuda"
                if self._redirect.names[spec] is not None or self._tracing.is_seen_on_gpu(tracer, tensor):
                    self._break_unless_alone(tracer, spec)
            return call_method(tensor, tracer, name, args, kwargs)

        return call

    def _calling(self, call_function: Function) -> Function:
        def call(tracer: Any, function: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
            target = getattr(function, "fn", None) if hasattr(function, "fn") else getattr(function, "value", None)
            if target is torch.cuda.current_device:
                self._break_unless_alone(tracer)
            elif isinstance(target, type(len)) and self._redirect.names[spec := _constant(kwargs.get("device"))]:
                self._break_unless_alone(tracer, spec)
            return call_function(tracer, function, args, kwargs)

        return call


def _constant(variable: Any) -> object:
    return variable.as_python_constant() if variable is not None and variable.is_python_constant() else None
