"""Kernels that torchport adds to the dispatcher, and what the dispatcher already has."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.private_attributes import forget_dispatch, register_kernel
from torchport.compat.private_names import (
    _destroy,
    _dispatch_get_registrations_for_dispatch_key,
    _dispatch_key_for_device,
)
from torchport.core.ledger import Ledger

# The kernels of the open groups, by op and dispatch key, each with whether it takes the key set. The newest is last.
_ADDED: dict[tuple[str, str], list[tuple[Callable[..., Any], bool]]] = {}


def registered(*keys: str) -> set[str]:
    """The ops, as "namespace::name.overload", with a kernel of their own for any of these dispatch keys."""
    return {name for key in keys for name in _dispatch_get_registrations_for_dispatch_key(key)}


def dispatch_key(device: torch.device) -> str:
    return str(_dispatch_key_for_device(device.type))


def missing_on(device: torch.device) -> set[str]:
    """The ops that the CPU has a kernel for, and the device has no way to run."""
    # A structured op such as `heaviside` counts as composite: it checks its arguments and calls its `.out` overload.
    composites = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    return registered("CPU") - registered(dispatch_key(device), *composites)


def own_kernel(name: str, key: str) -> Callable[..., Any] | None:
    """torchport's newest kernel for the op, as a function that takes the dispatch key set first.

    A kernel in front of it must call this if a dispatch mode or a tensor subclass can reach them, as at autograd's
    keys. There torch would call the newest Python kernel in place of the one asked for, without end.
    """
    if not (added := _ADDED.get((name, key))):
        return None
    kernel, with_keyset = added[-1]
    return kernel if with_keyset else lambda _keys, /, *args, **kwargs: kernel(*args, **kwargs)


class Kernels:
    """A group of kernels that is removed as one, by `close` or when the ledger is undone. It can be filled again.

    Ops are named "namespace::name.overload". Without a ledger the group lasts as long as this object does.
    """

    def __init__(self, ledger: Ledger | None) -> None:
        self._libraries: dict[tuple[str, str], torch.library.Library] = {}
        self._added: list[tuple[tuple[str, str], tuple[Callable[..., Any], bool]]] = []
        if ledger is not None:
            ledger.defer(self.close)

    def _library(self, name: str, kind: str) -> torch.library.Library:
        if (key := (name.partition("::")[0], kind)) not in self._libraries:
            self._libraries[key] = torch.library.Library(*key)
        return self._libraries[key]

    def define(self, name: str, signature: str, kernel: Callable[..., Any]) -> None:
        """Make a new op for every device, with a signature such as "(Tensor a) -> bool"."""
        self._library(name, "FRAGMENT").define(name.partition("::")[2] + signature)
        self.add(name, "CompositeImplicitAutograd", kernel)

    def define_opaque(self, name: str, signature: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> None:
        """Make a new op that tracers do not look into. `fake` gives empty results of the right shapes."""
        self._library(name, "FRAGMENT").define(name.partition("::")[2] + signature)
        self.add(name, "CompositeExplicitAutograd", kernel)
        self.add(name, "Meta", fake)

    def add(self, name: str, key: str, kernel: Callable[..., Any], *, with_keyset: bool = False) -> None:
        register_kernel(self._library(name, "IMPL"), name, key, kernel, with_keyset)
        forget_dispatch(name)
        _ADDED.setdefault((name, key), []).append((kernel, with_keyset))
        self._added.append(((name, key), (kernel, with_keyset)))

    def put_in_front(self, name: str, key: str, make: Callable[[Any], Callable[..., Any]]) -> None:
        """Register `make(present)`. Both it and the present kernel take the dispatch key set first."""
        own = own_kernel(name, key) if key.startswith(("Autocast", "Autograd")) else None  # modes reach these
        self.replace(name, key, make(own or torch.library.get_kernel(name, key).call_boxed), with_keyset=True)

    def replace(self, name: str, key: str, kernel: Callable[..., Any], *, with_keyset: bool = False) -> None:
        with warnings.catch_warnings():  # the user replaced no kernel, so torch's warning is not for them
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            self.add(name, key, kernel, with_keyset=with_keyset)

    def close(self) -> None:
        while self._libraries:
            _destroy(self._libraries.popitem()[1])
        while self._added:
            place, entry = self._added.pop()
            _ADDED[place].remove(entry)
            forget_dispatch(place[0])
