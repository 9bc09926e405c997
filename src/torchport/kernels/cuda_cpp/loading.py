"""Noticing that a library is one of our builds as it is loaded, however the program loads it."""

from __future__ import annotations

import ctypes
import importlib.machinery
import os
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime

if TYPE_CHECKING:
    from torchport.kernels.cuda_cpp.calling.host import Host

_LOADER = importlib.machinery.ExtensionFileLoader
_GATE = "this_extension_was_built_for_the_CPU_and_loads_only_under_torchport_run"  # see native/gate.cpp


class Loader:
    """Until the engine has started, a host build cannot load. So until then no other library is even read."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._host: Host | None = None
        self._process = ctypes.CDLL(None)
        self._ours: set[str] = set()
        wrap(runtime.ledger, type(torch.ops), "load_library", self._watching_library)
        wrap(runtime.ledger, _LOADER, "create_module", self._watching_creation)
        wrap(runtime.ledger, _LOADER, "exec_module", self._watching_execution)

    @property
    def host(self) -> Host:
        if self._host is None:
            from torchport.kernels.cuda_cpp.calling.host import Host
            from torchport.kernels.cuda_cpp.pointers import follow_data_pointers

            self._host = Host(self._runtime)
            if self._runtime.device.type != "cpu":
                follow_data_pointers(self._runtime, torch)
        return self._host

    def _watching_library(self, load: Function) -> Function:
        return lambda ops, path: self._load(os.fspath(path), lambda: load(ops, path))

    def _watching_creation(self, create: Function) -> Function:
        return lambda loader, spec: self._load(loader.path, lambda: create(loader, spec))

    def _watching_execution(self, execute: Function) -> Function:
        def execute_and_adopt(loader: Any, module: ModuleType) -> None:
            if loader.path not in self._ours:
                return execute(loader, module)
            self.host.adopt_operators(lambda: execute(loader, module))
            self.host.adopt_module(module)

        return execute_and_adopt

    def _load(self, path: str, load: Callable[[], Any]) -> Any:
        if not hasattr(self._process, _GATE):
            try:
                return load()
            except (ImportError, OSError):
                if _stamp_of(path) is None:
                    raise
        if (stamp := _stamp_of(path)) is None:
            return load()
        from torchport.kernels.cuda_cpp.stamps import check

        check(path, stamp)
        self._ours.add(path)
        self.host.read_needs(path)
        return self.host.adopt_operators(load)


def _stamp_of(path: str) -> str | None:
    from torchport.kernels.cuda_cpp.stamps import read

    return read(path)
