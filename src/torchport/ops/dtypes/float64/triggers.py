"""The calls by which a program first asks the device for a double.

Each runs as it is. Only when the device refuses is the rest of this package imported, and the call made again.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import torch

from torchport.backends.mps.errors import is_error, retry_on
from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import place
from torchport.core.runtime import Runtime
from torchport.ops.dtypes.float64 import reinterpreting, scripted, subclasses
from torchport.ops.dtypes.float64.compiling import cover_compiler
from torchport.ops.dtypes.float64.doubles import SINGLE_OF
from torchport.ops.dtypes.float64.loading import Loading

if TYPE_CHECKING:
    from torchport.ops.dtypes.float64.emulator import Float64Emulator

# Functions with a `dtype` but no `device`, and those that always give doubles. Reading them from the schemas would
# add 30 ms to every start, so a test does that instead.
_REDUCTIONS = ("cumprod", "cumsum", "float_power", "log_softmax", "mean", "nanmean", "nansum", "prod", "softmax", "sum")
WIDENING: tuple[tuple[Any, tuple[str, ...]], ...] = (
    (torch, (*_REDUCTIONS, "bincount")),
    (torch.Tensor, (*_REDUCTIONS, "bincount", "cdouble", "double", "to_dense")),
    (torch.linalg, ("matrix_norm", "norm", "vector_norm")),
    (torch.sparse, ("log_softmax", "softmax")),
    (torch.special, ("log_softmax", "softmax")),
)


class Float64Triggers:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._emulator: Float64Emulator | None = None
        self._watched: set[str] = set()
        self._lock = threading.RLock()

    def install(self) -> None:
        ledger = self.runtime.ledger
        ledger.insert(self.runtime.recoverers, len(self.runtime.recoverers), self.recover)
        for owner, names in WIDENING:
            for name in names:
                wrap(ledger, owner, name, retry_on("float64", self._retry))
        # torch.norm ends here. It cannot be wrapped itself, because TorchScript compiles its source.
        wrap(ledger, *place("_VF.norm"), retry_on("float64", self._retry))
        for owner, name in ((torch, "tensor"), (torch, "as_tensor"), (torch, "from_numpy"), (torch.Tensor, "double")):
            wrap(ledger, owner, name, self._noticing_host_doubles)
        for dtype in SINGLE_OF:
            ledger.set_item(self.runtime.dtype_watchers, dtype, self._notice_double)
        for name in ("set_default_dtype", "set_default_tensor_type"):
            wrap(ledger, torch, name, self._noticing_default)
        Loading(self.runtime, self._retry).install()
        cover_compiler(self.runtime, self._call_with_mode)
        with self.runtime.feature("float64 made inside TorchScript"):
            scripted.install(self.runtime, self._call_with_mode)
        if self.runtime.settings.float64 == "exact":
            subclasses.install(self.runtime)
            with self.runtime.feature("viewing a tensor's bytes as float64"):
                reinterpreting.install(self.runtime, lambda host: self._start().make_backed(host))
        self._notice_default()

    def _start(self) -> Float64Emulator:
        with self._lock:
            if self._emulator is None:
                with self.runtime.feature("computing in float64", required=True):
                    from torchport.ops.dtypes.float64.emulator import Float64Emulator

                    self._emulator = Float64Emulator(self.runtime)
            assert self._emulator is not None
            return self._emulator

    def recover(self, error: Exception, call: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._retry(call, args, kwargs) if is_error(error, "float64") else NotImplemented

    def _retry(self, call: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._start().retry(call, args, kwargs)

    def _call_with_mode(self, call: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._start().call_and_mark(call, args, kwargs)

    def _notice_double(self, made: torch.Tensor) -> None:
        """Any double on the host can become a 0-d operand of a device op, by indexing or a reduction."""
        if "operators" not in self._watched and made.is_cpu and not torch.compiler.is_compiling():
            self._watch("operators")

    def _noticing_host_doubles(self, original: Function) -> Function:
        plain = torch.Tensor

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            made = original(*args, **kwargs)
            if type(made) is plain and made.dtype in SINGLE_OF:
                self._notice_double(made)
            return made

        return wrapper

    def _noticing_default(self, original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)
            self._notice_default()

        return wrapper

    def _notice_default(self) -> None:
        if torch.get_default_dtype() == torch.float64:
            self._watch("operators")
            self._watch("functions")

    def _watch(self, kind: str) -> None:
        """From now on, catch the doubles that type promotion makes out of operands that are not on-device doubles."""
        with self._lock:
            if kind in self._watched:
                return
            self._watched.add(kind)
            from torchport.ops.dtypes.float64 import promotion

            watch = promotion.watch_operators if kind == "operators" else promotion.watch_functions
            watch(self.runtime.ledger, self._retry)
