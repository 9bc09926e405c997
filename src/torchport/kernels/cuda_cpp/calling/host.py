"""Puts an extension's functions, classes and operators behind staging."""

from __future__ import annotations

import functools
import re
import weakref
from collections.abc import Callable
from pathlib import Path
from types import BuiltinFunctionType, ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor

from torchport.compat.opaque_calls import call_opaque
from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import after_backward, never_compile
from torchport.compat.private_names import _DisableTorchDispatch
from torchport.compat.schemas import map_tensors, tensors_in
from torchport.core.errors import NotPortableError
from torchport.core.runtime import Runtime
from torchport.gpus.locations import Locations
from torchport.kernels.cuda_cpp.calling.backward import BackwardPasses
from torchport.kernels.cuda_cpp.calling.native import calls, running_engine
from torchport.kernels.cuda_cpp.calling.operators import Operators
from torchport.kernels.cuda_cpp.calling.rows import KernelRows
from torchport.kernels.cuda_cpp.calling.staging import Kept, Stage

Loaded = TypeVar("Loaded")
_GPU = torch.device("cuda", 0)  # the only one that an extension sees
_READS_GRADIENTS = re.compile(rb"TensorImpl(4grad|12mutable_grad)Ev")
_SEEDS_FROM_THE_HOST = b"getDefaultCPUGenerator"  # see native/torchport_torch/generator.h
_KEPT_POINTER = (
    "If the extension keeps a tensor's data pointer from an earlier call, have it keep the tensor too, "
    "or run with --device cpu."
)


class Host:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._native, self._engine = runtime, calls(), running_engine()
        self._native.calls_use_copies(runtime.device.type != "cpu")
        self._rows, self._operators = KernelRows.of(runtime.events, self._engine), Operators(runtime, self.call)
        self._kept: Kept = weakref.WeakKeyDictionary()
        self._copies_gradients = False
        self._backward = BackwardPasses(self._new_stage)

    def read_needs(self, library: str) -> None:
        symbols = Path(library).read_bytes()
        # Copying each argument's `.grad` would double the traffic, so it waits for an extension that asks for one.
        self._copies_gradients |= _READS_GRADIENTS.search(symbols) is not None
        if self._runtime.settings.rng != "native" and _SEEDS_FROM_THE_HOST in symbols:
            what = "any draw from torch's generator in a CUDA extension"
            self._runtime.events.substitution(what, "seeded by the host's generator", "differs", "unmatched-draw").hit()

    def adopt_operators(self, load: Callable[[], Loaded]) -> Loaded:
        return self._operators.adopt(load)

    def adopt_module(self, module: ModuleType) -> None:
        for name, value in list(vars(module).items()):
            if type(value) is BuiltinFunctionType:
                wrap(self._runtime.ledger, module, name, self._staged)
            elif isinstance(value, ModuleType) and value.__name__ == f"{module.__name__}.{name}":
                self.adopt_module(value)
            elif isinstance(value, type) and value.__module__ == module.__name__ and not hasattr(value, "__members__"):
                self._adopt_class(value)

    def _adopt_class(self, cls: type) -> None:
        ledger = self._runtime.ledger
        for name, member in list(vars(cls).items()):
            if type(member) is property:
                read, write = (part and self._staged(part) for part in (member.fget, member.fset))
                ledger.set(cls, name, property(read, write, doc=member.__doc__))
            elif isinstance(member, staticmethod):
                ledger.set(cls, name, staticmethod(self._staged(member.__func__)))
            elif type(member).__name__ == "instancemethod" and not name.startswith("_pybind11"):
                ledger.set(cls, name, functools.wraps(member.__func__)(self._staged(member.__func__)))
            elif isinstance(member, type) and not hasattr(member, "__members__"):
                self._adopt_class(member)

    def _staged(self, function: Function) -> Function:
        @never_compile
        def staged(*args: Any, **kwargs: Any) -> Any:
            return self.call(function, args, kwargs)

        return staged

    def call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return call_opaque(self._call_on_host, function, args, kwargs)

    def _new_stage(self) -> Stage:
        assert Locations.active is not None
        return Stage(Locations.active, self._runtime.device, self._kept, self._copies_gradients)

    def _call_on_host(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        stage = self._new_stage()
        may_record = self._runtime.device.type != "cpu" and torch.is_grad_enabled()
        if not (may_record and any(tensor.requires_grad for tensor in tensors_in((args, kwargs)))):
            return self._call_staged(stage, function, args, kwargs)
        with self._backward.recording(stage, function) as recorded:
            return self._call_staged(stage, recorded, args, kwargs)

    def _call_staged(self, stage: Stage, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = map_tensors(stage.down, (args, kwargs))
        given = map_tensors(stage.address_down, given, int)
        args, kwargs = map_tensors(self._as_extensions_name, given, torch.device)
        self._engine.set_threads(torch.get_num_threads())
        try:
            result = self._run(function, args, kwargs, stage.uses_gpu)
        finally:
            stage.write_back()
            self._rows.update()
        result = map_tensors(lambda tensor: stage.up(self._counting_backward(tensor)), result)
        stage.finish()
        return result

    def _run(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], uses_gpu: bool) -> Any:
        with _DisableTorchDispatch():
            self._native.calls_enter(uses_gpu)
            try:
                return function(*args, **kwargs)
            except RuntimeError as error:
                if (failure := self._engine.take_failure()) is None or failure.message not in str(error):
                    raise
                if failure.kind == "refused":
                    raise NotPortableError(failure.message) from None
                if failure.kind == "crash" and self._runtime.device.type != "cpu":
                    raise RuntimeError(f"{failure.message} {_KEPT_POINTER}") from None
                raise
            finally:
                self._native.calls_leave()

    def _as_extensions_name(self, device: torch.device) -> torch.device:
        return _GPU if device.type != "cpu" and device.type in ("cuda", self._runtime.device.type) else device

    def _counting_backward(self, result: Tensor) -> Tensor:
        """A backward pass that is written in C++ launches its kernels without a call from Python."""
        if result.grad_fn is not None:
            result.grad_fn.register_prehook(lambda _: after_backward(self._rows.update))
        return result
