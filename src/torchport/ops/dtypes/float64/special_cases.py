"""Functions that must not take the device's own path, even with host twins at its end.

For mps, autograd records ops that lack second or forward derivatives, an LSTM whose dropout cannot be repeated, and a
`renorm` whose backward accumulates in float32.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from torchport.compat.private_attributes import run_kernel
from torchport.compat.private_names import DispatchKey
from torchport.compat.schemas import map_tensors, tensors_in
from torchport.ops.dtypes.float64.randomness import host_following
from torchport.ops.dtypes.float64.refusal import HOST
from torchport.ops.dtypes.float64.tensor import HostBacked

if TYPE_CHECKING:
    from torchport.ops.dtypes.float64.emulator import Float64Emulator, Function

_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
# Compressed sparse tensors of every dtype are parked on the host.
_COMPRESSING = frozenset(
    name
    for layout in ("csr", "csc", "bsr", "bsc", "compressed")
    for name in (f"to_sparse_{layout}", f"sparse_{layout}_tensor")
) | {"to_sparse"}
_CELLS = (torch.lstm_cell, torch.gru_cell, torch.rnn_tanh_cell, torch.rnn_relu_cell)


class SpecialCases:
    def __init__(self, support: Float64Emulator) -> None:
        self._support = support
        self._routes: dict[Any, Callable[..., Any]] = {
            torch.nn.functional.linear: functools.partial(self._by_parts, torch.ops.aten.linear.default),
            torch.linalg.svd: self._svd,
            torch.renorm: self._whole_on_host,
            torch.Tensor.renorm: self._whole_on_host,
            torch.nn.functional.max_pool2d: self._whole_on_host,
            torch.max_pool2d: self._whole_on_host,
            **dict.fromkeys(_RECURRENT + _CELLS, self._whole_on_host),
            torch.Tensor.new: self._legacy_new,
        }

    def find(self, function: Function) -> Function:
        route = self._parked if getattr(function, "__name__", "") in _COMPRESSING else self._routes.get(function)
        return function if route is None else functools.partial(route, function)

    def _by_parts(self, op: Any, function: Function, *args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs:
            return function(*args, **kwargs)
        return run_kernel(op, DispatchKey.CompositeImplicitAutograd, args, kwargs)

    def _svd(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        parts = self._by_parts(torch.ops.aten.linalg_svd.default, function, *args, **kwargs)
        return torch.return_types.linalg_svd(parts)  # type: ignore[attr-defined]

    def _whole_on_host(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs or not all(isinstance(each, HostBacked) for each in tensors_in([*args, *kwargs.values()])):
            return function(*args, **kwargs)
        device, start = self._support.device, time.perf_counter()
        args, values = map_tensors(lambda each: each.to(HOST), (args, list(kwargs.values())))
        drops_out = function in _RECURRENT and (len(args) < 7 or (args[5] and args[6]))  # dropout and train
        with host_following(device) if drops_out else contextlib.nullcontext():
            result = function(*args, **dict(zip(kwargs, values, strict=True)))
        self._support.dispatcher.record.hit_line(time.perf_counter() - start)
        return map_tensors(lambda each: each.to(device), result)

    def _parked(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        from torchport.ops.dtypes.host_layouts.tensor import call_on_host

        return call_on_host(self._support.runtime, function, args, kwargs)

    def _legacy_new(self, function: Function, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not isinstance(args[0], int | torch.Size | torch.Tensor):  # Python data
            return tensor.torchport_host.new(*args).to(self._support.device)
        return function(tensor, *args, **kwargs)
