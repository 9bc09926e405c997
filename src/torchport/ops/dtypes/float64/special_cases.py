"""Functions that must not take the device's own path, even if it ends in ops that have CPU versions.

For mps, autograd records ops that lack second or forward derivatives, an LSTM whose dropout cannot be repeated, and a
`renorm` whose backward accumulates in float32.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import torch

from torchport.compat.patching import Function
from torchport.compat.private_attributes import run_kernel
from torchport.compat.private_names import DispatchKey
from torchport.compat.schemas import tensors_in
from torchport.core.events import Substitution
from torchport.core.runtime import Runtime
from torchport.gpus.random import drawing_from, host_generator
from torchport.host import HOST, RoundTrip
from torchport.ops.dtypes.float64.tensor import HostBacked

_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
# Compressed sparse tensors of every dtype stay on the host.
_COMPRESSING = frozenset(
    name
    for layout in ("csr", "csc", "bsr", "bsc", "compressed")
    for name in (f"to_sparse_{layout}", f"sparse_{layout}_tensor")
) | {"to_sparse"}
_CELLS = (torch.lstm_cell, torch.gru_cell, torch.rnn_tanh_cell, torch.rnn_relu_cell)


class SpecialCases:
    def __init__(self, runtime: Runtime, device: torch.device, record: Substitution) -> None:
        self._runtime, self._device, self._record = runtime, device, record
        self._cases: dict[Any, Function] = {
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
        case = self._as_host_layout if getattr(function, "__name__", "") in _COMPRESSING else self._cases.get(function)
        return function if case is None else functools.partial(case, function)

    def _by_parts(self, op: Any, function: Function, *args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs:
            return function(*args, **kwargs)
        return run_kernel(op, DispatchKey.CompositeImplicitAutograd, args, kwargs)

    def _svd(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        parts = self._by_parts(torch.ops.aten.linalg_svd.default, function, *args, **kwargs)
        return torch.return_types.linalg_svd(parts)  # type: ignore[attr-defined]

    def _whole_on_host(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs or not all(isinstance(each, HostBacked) for each in tensors_in((args, kwargs))):
            return function(*args, **kwargs)
        trip = RoundTrip(lambda each: each.to(HOST))
        args, kwargs = trip.down((args, kwargs))
        drops_out = function in _RECURRENT and (len(args) < 7 or (args[5] and args[6]))  # dropout and train
        with drawing_from(host_generator(self._device)) if drops_out else contextlib.nullcontext():
            result = function(*args, **kwargs)
        trip.record(self._record)
        return trip.up(result, lambda each: each.to(self._device))

    def _as_host_layout(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        from torchport.ops.dtypes.host_layouts.tensor import call_on_host

        return call_on_host(self._runtime, function, args, kwargs)

    def _legacy_new(self, function: Function, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not isinstance(args[0], int | torch.Size | torch.Tensor):  # Python data
            return tensor.torchport_host.new(*args).to(self._device)
        return function(tensor, *args, **kwargs)
