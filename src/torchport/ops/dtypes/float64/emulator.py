"""What is needed once a program has asked the device for a double.

torch's C++ allocates doubles in the middle of composite ops and backward formulas, where only a dispatch mode sees
them. So a mode is on, in the calling thread, for just one call that involves a double, or for one backward pass
while a graph with doubles is alive. The autograd engine takes it to its own threads.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import never_compile
from torchport.compat.private_names import DisableTorchFunction, _EnableTorchFunction, place
from torchport.compat.schemas import Op, tensors_in
from torchport.core.runtime import Runtime
from torchport.host import HOST
from torchport.ops.dtypes.float64 import assignment, native_callers, parameters, saving
from torchport.ops.dtypes.float64.dispatch import Dispatcher
from torchport.ops.dtypes.float64.host_call import HostCalls
from torchport.ops.dtypes.float64.special_cases import SpecialCases
from torchport.ops.dtypes.float64.tensor import HostBacked, backed_by

# These copy Python data to the device where no mode can see it.
_FROM_DATA = frozenset(
    ("tensor", "as_tensor", "asarray", "new_tensor")
    + tuple(f"sparse_{layout}_tensor" for layout in ("coo", "csr", "csc", "bsr", "bsc", "compressed"))
)


class _GraphMark:
    """Held by whatever is part of a graph with doubles, and by nothing else."""


class Float64Emulator:
    def __init__(self, runtime: Runtime) -> None:
        policy = runtime.settings.float64
        self.device, self.written_for = torch.device(runtime.device.type, 0), runtime.written_for
        self.held = runtime.held_on_host
        if policy == "demote":
            record = runtime.events.substitution("float64", "float32 on the device", "differs", "float64-demoted")
        else:
            record = runtime.events.substitution("float64", "full precision on the CPU", "slower", "float64")
        host_calls = HostCalls(self.device, self.make_backed, self.graph_mark, record if policy == "exact" else None)
        self._dispatcher = Dispatcher(self.device, policy, record, host_calls)
        self._special_cases = SpecialCases(runtime, self.device, record)
        self._mark: Callable[[], _GraphMark | None] = lambda: None
        wrap(runtime.ledger, *place("_engine_run_backward"), self._watching_backward)
        if policy == "exact":
            assignment.install(runtime)
            saving.install(runtime)
            parameters.install(runtime)
            native_callers.install(runtime, self.call_and_mark)

    def make_backed(self, host: torch.Tensor) -> HostBacked:
        return backed_by(host, self)

    def dispatch(self, op: Op, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._dispatcher.dispatch(op, types, args, kwargs)

    def call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call `function` with the mode on."""
        return self._dispatcher.mode.call(function, args, kwargs)

    def call_with_doubles(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.call_and_mark(self._special_cases.find(function), args, kwargs)

    def call_and_mark(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self.call(function, args, kwargs)
        if torch.is_grad_enabled():
            with DisableTorchFunction():
                for tensor in tensors_in(result):
                    if tensor.requires_grad and tensor.grad_fn is not None:
                        tensor.grad_fn.metadata["torchport.float64"] = self.graph_mark()  # type: ignore[index]
        return result

    @never_compile
    def retry(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make a call again that the device refused."""
        name = getattr(function, "__name__", "")
        given = args[1:] if name == "new_tensor" else args
        if name not in _FROM_DATA or (given and all(isinstance(each, torch.Tensor) for each in given)):
            return self.call_and_mark(function, args, kwargs)
        options = {key: value for key, value in kwargs.items() if key != "requires_grad"}
        on_host = self.call(function, args, {**options, "device": HOST})
        moved = self.call_and_mark(on_host.to, (self.device,), {})
        return moved.requires_grad_() if kwargs.get("requires_grad") else moved

    def graph_mark(self) -> _GraphMark:
        if (mark := self._mark()) is None:
            mark = _GraphMark()
            self._mark = weakref.ref(mark)
        return mark

    def _watching_backward(self, original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._mark() is None and not any(isinstance(seed, HostBacked) for seed in tensors_in(args[1:2])):
                return original(*args, **kwargs)
            # A double's own `backward` arrives with overrides off, but hooks and recomputation need them.
            with _EnableTorchFunction():
                return self.call(original, args, kwargs)

        return wrapper
