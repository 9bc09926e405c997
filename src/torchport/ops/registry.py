"""Kernels that torchport adds to the dispatcher, and what the dispatcher already has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchport.core.internals.ops import private, register_kernel
from torchport.core.ledger import Ledger
from torchport.core.overriding import overriding_kernels


def registered(*keys: str) -> set[str]:
    """The ops, as "namespace::name.overload", with a kernel of their own for any of these dispatch keys."""
    return {name for key in keys for name in private.registrations(key)}


def dispatch_key(device: torch.device) -> str:
    return str(private.dispatch_key_for_device(device.type))


class Kernels:
    """A group of kernels that is removed as one, by `close` or when the ledger is undone."""

    def __init__(self, ledger: Ledger) -> None:
        self._destroy = private.destroy_library
        self._libraries: dict[str, torch.library.Library] = {}
        ledger.defer(self.close)

    def _library(self, namespace: str) -> torch.library.Library:
        if namespace not in self._libraries:
            self._libraries[namespace] = torch.library.Library(namespace, "IMPL")
        return self._libraries[namespace]

    def add(self, name: str, key: str, kernel: Callable[..., Any], *, with_keyset: bool = False) -> None:
        register_kernel(self._library(name.partition("::")[0]), name, key, kernel, with_keyset)

    def put_in_front(self, name: str, key: str, make: Callable[[Any], Callable[..., Any]]) -> None:
        """Register `make(present)`. Both it and the present kernel take the dispatch key set first."""
        self.replace(name, key, make(torch.library.get_kernel(name, key).call_boxed), with_keyset=True)

    def replace(self, name: str, key: str, kernel: Callable[..., Any], *, with_keyset: bool = False) -> None:
        with overriding_kernels():
            self.add(name, key, kernel, with_keyset=with_keyset)

    def close(self) -> None:
        while self._libraries:
            self._destroy(self._libraries.popitem()[1])
