"""The dispatch mode, and putting it on and taking it off each thread's stack of modes."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchport.compat.patching import wrap
from torchport.compat.private_attributes import never_compile, plain_mode_base, run_kernel
from torchport.compat.private_names import (
    DisableTorchFunction,
    DispatchKey,
    _dispatch_tls_set_dispatch_key_excluded,
    _get_current_dispatch_mode_stack,
    _len_torch_dispatch_stack,
    _pop_torch_dispatch_stack,
    _push_on_torch_dispatch_stack,
    _RestorePythonTLSSnapshot,
)
from torchport.core.ledger import Ledger
from torchport.verification.checking.calls import Op
from torchport.verification.checking.cpu_versions.gradients import UnwatchedThread

Handler = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]


class Mode(plain_mode_base()):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, handler: Handler) -> None:
        super().__init__()
        self._handler = handler
        self._lazy_keys = [getattr(DispatchKey, name) for name in ("Conjugate", "Negative", "ZeroTensor")]

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise torch.compile would run the program eagerly, and so differently."""
        return True

    @never_compile
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for key in self._lazy_keys:  # a handler starts with these off, and kernels that conjugate lazily go wrong
            _dispatch_tls_set_dispatch_key_excluded(key, False)
        if types:  # torch 2.9 also names a plain tensor's class, when autograd detaches it
            types = tuple(each for each in types if each.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__)
        with DisableTorchFunction():
            return self._handler(op, types, args, kwargs or {})

    def put_on(self) -> None:
        """Go beneath the modes that are on, so that each can still take itself off the top."""
        others = [mode for mode in _take_all() if mode is not self]
        for mode in (self, *others):
            _push_on_torch_dispatch_stack(mode)

    def take_off(self) -> bool:
        modes = _take_all()
        for mode in modes:
            if mode is not self:
                _push_on_torch_dispatch_stack(mode)
        return self in modes

    @contextlib.contextmanager
    def seeing(self) -> Iterator[None]:
        """Go on top of the stack for a while. Within its own handler, a mode is off the stack."""
        _push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            _pop_torch_dispatch_stack(None)

    def look_inside(self, op: Op, device_type: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run a composite op so that its parts are seen. Inference mode hands such an op over whole."""
        autocasts = False
        if torch.is_inference_mode_enabled() and not op.has_kernel(f"Autocast{device_type.upper()}"):
            with _RestorePythonTLSSnapshot():
                autocasts = torch.is_autocast_enabled(device_type)
        torch.set_autocast_enabled(device_type, autocasts)
        try:
            with self.seeing():
                return run_kernel(op.overload, DispatchKey.CompositeImplicitAutograd, args, kwargs)
        finally:
            torch.set_autocast_enabled(device_type, False)

    def follow_threads(self, ledger: Ledger) -> None:
        """Watch each thread that is started from now on."""

        def watched(thread: threading.Thread, run: Callable[[], None]) -> Callable[[], None]:
            def run_watched() -> None:
                self.put_on()
                try:
                    run()
                finally:
                    self.take_off()
                    vars(thread).pop("run", None)

            return run_watched

        def following(start: Callable[..., None]) -> Callable[..., None]:
            def start_watched(thread: threading.Thread) -> None:
                if not isinstance(thread, UnwatchedThread) and thread.ident is None:
                    vars(thread)["run"] = watched(thread, thread.run)
                start(thread)

            return start_watched

        wrap(ledger, threading.Thread, "start", following)


def has_other_modes() -> bool:
    return not all(isinstance(mode, Mode) for mode in _get_current_dispatch_mode_stack())


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    modes = _take_all()
    try:
        yield
    finally:
        for mode in modes:
            _push_on_torch_dispatch_stack(mode)


def _take_all() -> list[Any]:
    return [_pop_torch_dispatch_stack(None) for _ in range(_len_torch_dispatch_stack())][::-1]
