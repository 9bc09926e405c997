"""Leading the ops that an extension registers with TORCH_LIBRARY through staging.

Their kernels stay where the extension put them. Ours stand at keys that a call from Python passes first, and call the
op again with host copies; native/calls.cpp then takes that call to the kernels for CUDA.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch

from torchport.compat.kernels import Kernels, dispatch_key, registered
from torchport.compat.patching import Function
from torchport.compat.private_attributes import never_compile
from torchport.compat.private_names import DispatchKey
from torchport.compat.schemas import find_op, tensors_in
from torchport.core.runtime import Runtime
from torchport.gpus.locations import Locations
from torchport.kernels.cuda_cpp.calling.native import calls
from torchport.kernels.cuda_cpp.calling.staging import wraps_tensors

Loaded = TypeVar("Loaded")
Call = Callable[[Function, tuple[Any, ...], dict[str, Any]], Any]
_WITH_AUTOGRAD = ("Autograd", "AutogradCUDA", "CompositeImplicitAutograd")
_KEYS = (*_WITH_AUTOGRAD, "CUDA", "CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


class Operators:
    def __init__(self, runtime: Runtime, call: Call) -> None:
        self._device, self._kernels, self._call = runtime.device, Kernels(runtime.ledger), call

    def adopt(self, load: Callable[[], Loaded]) -> Loaded:
        before = {key: registered(key) for key in _KEYS}
        loaded = load()
        new = {key: {name for name in registered(key) - before[key] if not name.startswith("aten::")} for key in _KEYS}
        for name in set().union(*new.values()):
            calls().calls_add_op(name.partition(".")[0].encode())
            # Every call passes this key, on any device and with no tensor at all. Python's autograd is above it.
            self._kernels.add(name, "BackendSelect", partial(self._below_autograd, name), with_keyset=True)
            if any(name in new[key] for key in _WITH_AUTOGRAD):
                for device in {"CPU", dispatch_key(self._device)}:
                    self._kernels.put_in_front(name, f"Autograd{device}", partial(partial, self._with_autograd, name))
            if self._device.type != "cpu":
                self._kernels.put_in_front(name, "Python", partial(partial, self._before_doubles, name))
        return loaded

    @never_compile
    def _below_autograd(self, name: str, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if keys.has(DispatchKey.Meta):
            return find_op(name).redispatch(keys.remove(DispatchKey.BackendSelect), *args, **kwargs)
        with torch.no_grad():
            return self._call(find_op(name), args, kwargs)

    @never_compile
    def _with_autograd(self, name: str, present: Function, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        tensors = list(tensors_in((args, kwargs)))
        if any(map(wraps_tensors, tensors)):
            return present(keys, *args, **kwargs)  # it calls the op again if there is anything to compute
        assert Locations.active is not None
        on_gpu = any(map(Locations.active.is_on_gpu, tensors))
        return self._call(find_op(name) if on_gpu else partial(present, keys), args, kwargs)

    @never_compile
    def _before_doubles(self, name: str, present: Function, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A float64 tensor would run the op as the CPU's, and a mode such as verify's would too."""
        if any(map(wraps_tensors, tensors_in((args, kwargs)))):
            return present(keys, *args, **kwargs)
        return self._below_autograd(name, keys, *args, **kwargs)
