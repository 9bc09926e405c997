"""Staging an extension's functions and ops through the host as it is loaded, if it has kernels only for the CPU.

Such code takes whatever is not on CUDA to be on the CPU. At best it checks, and otherwise it reads the device's memory
as the host's. So the choice is made from its file, and never by trying a call.
"""

from __future__ import annotations

import functools
import importlib.machinery
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import PurePath
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch

from torchport.compat.kernels import Kernels, dispatch_key, registered
from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import schema_of
from torchport.compat.schemas import find_op, signature_of
from torchport.core.runtime import Runtime
from torchport.ops.extensions.binaries import Binary, inspect_binary

_LOADER = importlib.machinery.ExtensionFileLoader
# One function for every device. Those of the first kind bring their own autograd, as torch_scatter's do.
_WITH_AUTOGRAD = ("CompositeImplicitAutograd",)
_BELOW_AUTOGRAD = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_KEYS = ("CPU", *_WITH_AUTOGRAD, *_BELOW_AUTOGRAD)


def stage_extensions(runtime: Runtime, ordinary_kernel: Callable[[str], Function]) -> None:
    """`ordinary_kernel` makes the kernel for a missing op whose schema says what it writes."""
    extensions = _Extensions(runtime, ordinary_kernel)
    wrap(runtime.ledger, type(torch.ops), "load_library", extensions.watching_library)
    wrap(runtime.ledger, _LOADER, "create_module", extensions.watching_creation)
    wrap(runtime.ledger, _LOADER, "exec_module", extensions.watching_execution)
    extensions.stage_loaded()


class _Extensions:
    def __init__(self, runtime: Runtime, ordinary_kernel: Callable[[str], Function]) -> None:
        self._runtime, self._kernels, self._ordinary_kernel = runtime, Kernels(runtime.ledger), ordinary_kernel
        # Reading the files of these would only slow the start.
        self._not_extensions = {"torch", "numpy", *sys.stdlib_module_names}
        self._binaries: dict[str, Binary | None] = {}

    def _binary(self, path: Any, module: str = "") -> Binary | None:
        if module.partition(".")[0] in self._not_extensions:
            return None
        if (path := os.fspath(path)) not in self._binaries:
            self._binaries[path] = inspect_binary(path, self._runtime.device.type)
        return self._binaries[path]

    def watching_library(self, load: Function) -> Function:
        return lambda ops, path: self._loading(self._binary(path), load, ops, path)

    def watching_creation(self, create: Function) -> Function:
        return lambda loader, spec: self._loading(self._binary(loader.path, loader.name), create, loader, spec)

    def watching_execution(self, execute: Function) -> Function:
        def execute_and_stage(loader: Any, module: ModuleType) -> None:
            self._loading(binary := self._binary(loader.path, loader.name), execute, loader, module)
            if binary and binary.needs_host:
                self._stage_functions(module)

        return execute_and_stage

    def _loading(self, binary: Binary | None, load: Function, *args: Any) -> Any:
        if binary is None:
            return load(*args)
        before = registered(*_KEYS)
        result = load(*args)
        self._stage_ops(registered(*_KEYS) - before, binary)
        return result

    def stage_loaded(self) -> None:
        """What was loaded before `enable`. An op's library is then known only by having its namespace in its path."""
        libraries = dict.fromkeys(torch.ops.loaded_libraries, "")
        for name, module in list(sys.modules.items()):
            if type(module) is ModuleType and isinstance(loader := vars(module).get("__loader__"), _LOADER):
                libraries[loader.path] = name
                if (binary := self._binary(loader.path, name)) and binary.needs_host:
                    self._stage_functions(module)
        for path, name in libraries.items():
            if (binary := self._binary(path, name)) and binary.needs_host:
                words = {part.partition(".")[0].removeprefix("lib") for part in PurePath(path).parts[-3:]}
                self._stage_ops({op for op in registered(*_KEYS) if op.partition("::")[0] in words}, binary)

    def _stage_ops(self, names: set[str], binary: Binary) -> None:
        if not names:
            return
        key = dispatch_key(self._runtime.device)
        names = names - registered(key)
        for_any_device = names & registered(*_WITH_AUTOGRAD, *_BELOW_AUTOGRAD)
        for name in (names - for_any_device) & registered("CPU"):
            kernel = self._ordinary_kernel(name) if _declares_writes(name) else self._op_on_host(name)
            self._kernels.add(name, key, kernel)
        if binary.needs_host:
            self._add(for_any_device, key)
            self._add((names & registered(*_WITH_AUTOGRAD)) - registered("Autograd"), f"Autograd{key}")

    def _add(self, names: Iterable[str], key: str) -> None:
        for name in names:
            self._kernels.add(name, key, self._op_on_host(name))

    def _op_on_host(self, name: str) -> Function:
        return self._on_host(name.partition(".")[0], find_op(name))

    def _stage_functions(self, module: ModuleType) -> None:
        for name, value in list(vars(module).items()):
            if type(value) is BuiltinFunctionType:
                what = f"{module.__name__}.{name}"
                wrap(self._runtime.ledger, module, name, functools.partial(self._on_host, what))
            elif isinstance(value, ModuleType) and value.__name__ == f"{module.__name__}.{name}":
                self._stage_functions(value)

    def _on_host(self, what: str, function: Function) -> Function:
        row = self._runtime.events.substitution(what, "a round trip to the CPU", "slower", "round-trip")

        def call(*args: Any, **kwargs: Any) -> Any:
            from torchport.ops.extensions.staging import call_on_host

            return call_on_host(function, args, kwargs, self._runtime.device, row)

        return call


def _declares_writes(name: str) -> bool:
    """Whether its schema can be believed. One inferred from C++ types cannot, nor one of an op with no effect."""
    op = find_op(name)
    signature, returns_tensor = signature_of(op), any("Tensor" in str(each.type) for each in schema_of(op).returns)
    return bool(signature.written) or (returns_tensor and "_0" not in signature.arguments)
