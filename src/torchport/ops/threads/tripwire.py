"""Noticing a thread's first op on the device, at no cost to any other thread.

A dispatch key that torch does not use is switched on in the watched threads alone. Unlike a mode, it changes no op's
path, and the thread can switch it off from inside an op.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.forwarding import forwarding
from torchport.compat.lasting_kernels import LastingKernels, keep_at_exit
from torchport.compat.patching import Function
from torchport.compat.private_attributes import never_compile
from torchport.compat.private_names import (
    _current_graph_task_id,
    _dispatch_tls_set_dispatch_key_included,
    _parse_dispatch_key,
)
from torchport.compat.schemas import find_op
from torchport.core.runtime import Runtime
from torchport.ops.threads.device_ops import working_kernels

_KEY_NAME = "TESTING_ONLY_GenericMode"
_BEFORE_SHADERS = "aten::empty_strided"  # all that the dispatcher may see of a graph that Inductor has compiled


class Tripwire:
    def __init__(self, runtime: Runtime, on_trip: Callable[[], None]) -> None:
        self._on_trip, self._kernels = on_trip, LastingKernels()
        self._key, self._dense, self._sparse = map(_parse_dispatch_key, (_KEY_NAME, "MPS", "SparseMPS"))
        self._covered: set[str] = set()
        self._lock, self._is_retired = threading.RLock(), False
        runtime.ledger.defer(self._retire)

    def renew_lock(self) -> None:
        """For a forked child, which lacks the thread that held it."""
        self._lock = threading.RLock()

    def _retire(self) -> None:
        with self._lock:
            self._is_retired = True
            self._kernels.close()

    def watch_this_thread(self) -> None:
        """The main thread is never watched, nor autograd's, which inherits the key from the thread it works for."""
        if threading.get_ident() == threading.main_thread().ident or _current_graph_task_id() != -1:
            return
        with self._lock:
            if self._is_retired:
                return
            if not self._covered:
                self._cover()
        _dispatch_tls_set_dispatch_key_included(self._key, True)

    def cover_new_ops(self) -> None:
        with self._lock:
            if self._covered:
                self._cover()

    def _cover(self) -> None:
        _let_other_ops_pass()
        for name in {_BEFORE_SHADERS, *(name for name, _ in working_kernels())} - self._covered:
            self._kernels.add(name, _KEY_NAME, functools.partial(self._look, name), with_keyset=True)
            self._covered.add(name)

    @never_compile
    def _look(self, name: str, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if keys.has(self._dense) or keys.has(self._sparse) or getattr(kwargs.get("device"), "type", None) == "mps":
            self._on_trip()
            _dispatch_tls_set_dispatch_key_included(self._key, False)
        return _redispatching(name)(keys.remove(self._key), args, kwargs)


@functools.cache
def _redispatching(name: str) -> Function:
    return forwarding(op := find_op(name), op.redispatch)


@functools.cache
def _let_other_ops_pass() -> torch.library.Library:
    """Never undone, because a thread that is asleep at `disable` keeps the key. No other thread is affected."""
    library = torch.library.Library("_", "IMPL")
    library.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    return keep_at_exit(library)
