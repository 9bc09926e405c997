"""Loading doubles onto the device. Unpickling puts a storage's bytes there first, and then views them as doubles."""

from __future__ import annotations

import threading
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import bytes_of
from torchport.compat.private_names import place
from torchport.core.runtime import Runtime
from torchport.host import HOST
from torchport.ops.dtypes.float64.doubles import SINGLE_OF

_STAND_IN = "_torchport_doubles"  # on a loaded storage, so that the tensors that shared it still share


class Loading(threading.local):
    def __init__(self, runtime: Runtime, retry: Function) -> None:
        self._runtime, self._retry = runtime, retry
        self._unfilled: list[tuple[torch.Tensor, Any]] | None = None

    def install(self) -> None:
        wrap(self._runtime.ledger, *place("_rebuild_tensor"), self._rebuilding)
        wrap(self._runtime.ledger, *place("_legacy_load"), self._filling_afterwards)

    def _rebuilding(self, original: Function) -> Function:
        def wrapper(storage: Any, storage_offset: int, size: Any, stride: Any) -> torch.Tensor:
            if storage.dtype not in SINGLE_OF or bytes_of(storage).device.type != self._runtime.device.type:
                return original(storage, storage_offset, size, stride)
            if not hasattr(bytes_of(storage), _STAND_IN):
                whole = _on_host(storage)
                whole = self._retry(whole.to, (self._runtime.device,), {})
                setattr(bytes_of(storage), _STAND_IN, whole)
                if self._unfilled is not None:
                    self._unfilled.append((whole, storage))
            return getattr(bytes_of(storage), _STAND_IN).as_strided(size, stride, storage_offset).data

        return wrapper

    def _filling_afterwards(self, original: Function) -> Function:
        """The format from before torch 1.6 makes its tensors first, and reads their bytes last."""

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            outer, self._unfilled = self._unfilled, []
            try:
                loaded = original(*args, **kwargs)
                for whole, storage in self._unfilled:
                    whole.copy_(_on_host(storage).to(whole.dtype))
                return loaded
            finally:
                self._unfilled = outer

        return wrapper


def _on_host(storage: Any) -> torch.Tensor:
    return torch.empty(0, dtype=storage.dtype, device=HOST).set_(bytes_of(storage).cpu())
