"""`torch.cuda.comm` and the autograd functions behind DataParallel, made of ordinary moves between GPUs."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchport.compat.patching import replace
from torchport.compat.private_names import Broadcast, Gather, ReduceAddCoalesced, Scatter, place
from torchport.gpus.locations import ON_HOST, Locations
from torchport.redirect.context import Redirect

_ALL_SCALARS = (
    "Was asked to gather along dimension 0, but all input tensors were scalars; "
    "will instead unsqueeze and return a vector."
)


def install(redirect: Redirect) -> None:
    moves, ledger = _Moves(redirect), redirect.ledger
    homes = [sys.modules[name] for name in ("torch.nn.parallel.comm", "torch.cuda.comm") if name in sys.modules]
    names = ("broadcast", "broadcast_coalesced", "reduce_add", "reduce_add_coalesced", "scatter", "gather")
    replace(ledger, homes, **{name: getattr(moves, name) for name in names})
    ledger.set(*place("_broadcast_coalesced_reshape"), moves.replicas)
    applied: dict[type, Any] = {
        Scatter: lambda gpus, sizes, dim, tensor: moves.scatter(tensor, gpus, sizes, dim),
        Gather: moves.gather_outputs,
        Broadcast: lambda gpus, *tensors: tuple(each for copies in moves.replicas(tensors, gpus) for each in copies),
        ReduceAddCoalesced: lambda gpu, count, *tensors: moves.reduce_add_coalesced(_rows(tensors, count), gpu),
    }
    for function, apply in applied.items():
        ledger.set(function, "apply", staticmethod(apply))


def _rows(flat: Sequence[Tensor], length: int) -> list[list[Tensor]]:
    return [list(flat[start : start + length]) for start in range(0, len(flat), length or 1)]


class _Copies(torch.autograd.Function):
    """One node for all tensors, as on CUDA: so a parameter that no replica used gets a gradient of zeros."""

    @staticmethod
    def forward(ctx: Any, locations: Locations, devices: list[torch.device], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.locations, ctx.sources = locations, [locations.location_of(each) for each in tensors]
        copies = [each.to(device, copy=place > 0) for place, device in enumerate(devices) for each in tensors]
        needs_gradient = ctx.needs_input_grad[2:] * len(devices)
        ctx.mark_non_differentiable(*(each for each, needs in zip(copies, needs_gradient, strict=True) if not needs))
        return tuple(copies)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        columns = zip(*_rows(gradients, len(ctx.sources)), strict=True)
        return None, None, *map(functools.partial(_sum_on, ctx.locations), ctx.sources, columns)


def _sum_on(locations: Locations, location: int | None, tensors: Sequence[Tensor]) -> Tensor:
    """All are on the one real device, so only the sum has to be placed."""
    first, *rest = sorted(tensors, key=lambda each: each.is_sparse)  # a dense tensor cannot be added to a sparse one
    return locations.mark(functools.reduce(torch.add, rest, first) if rest else first.clone(), location)


def _as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


class _Moves:
    def __init__(self, redirect: Redirect) -> None:
        self._names, self._locations = redirect.names, redirect.locations

    def device(self, spec: Any) -> torch.device:
        is_host = spec == ON_HOST or (str(spec) == "cpu" and not self._names.is_real(spec))
        return torch.device("cpu") if is_host else torch.device("cuda", self._names.index_of(spec))

    def replicas(self, tensors: Sequence[Tensor], devices: Any, detach: bool = False) -> list[list[Tensor]]:
        if not tensors:
            return []
        with torch.set_grad_enabled(torch.is_grad_enabled() and not detach):
            return _rows(_Copies.apply(self._locations, list(map(self.device, devices)), *tensors), len(tensors))

    def broadcast(self, tensor: Tensor, devices: Any = None, *, out: Any = None) -> Any:
        if (devices is None) == (out is None):
            raise RuntimeError("Exactly one of 'devices' and 'out' must be specified")
        if out is not None:
            return [each.copy_(_as_real(tensor)) for each in out]
        return [_as_real(tensor).to(self.device(each)) for each in devices]

    def broadcast_coalesced(self, tensors: Sequence[Tensor], devices: Any, buffer_size: int = 0) -> Any:
        return self.replicas(list(map(_as_real, tensors)), devices, detach=True)

    def reduce_add(self, inputs: Sequence[Tensor], destination: Any = None) -> Tensor:
        if any(each.shape != inputs[0].shape for each in inputs):
            raise ValueError(f"the inputs have different sizes: {[tuple(each.shape) for each in inputs]}")
        device = self.device(destination)
        return functools.reduce(torch.add, (each.to(device) for each in inputs))

    def reduce_add_coalesced(self, inputs: Any, destination: Any = None, buffer_size: int = 0) -> tuple[Tensor, ...]:
        columns = (sorted(column, key=lambda each: each.is_sparse) for column in zip(*inputs, strict=True))
        return tuple(self.reduce_add(column, destination) for column in columns)

    def scatter(
        self,
        tensor: Tensor,
        devices: Any = None,
        chunk_sizes: Any = None,
        dim: int = 0,
        streams: Any = None,
        *,
        out: Any = None,
    ) -> tuple[Tensor, ...]:
        if out is not None:
            parts = tensor.split([each.shape[dim] for each in out], dim)
            return tuple(each.copy_(part) for each, part in zip(out, parts, strict=True))
        parts = tensor.chunk(len(devices), dim) if chunk_sizes is None else tensor.split(list(chunk_sizes), dim)
        return tuple(part.to(self.device(device)) for part, device in zip(parts, devices, strict=False))

    def gather(self, tensors: Sequence[Tensor], dim: int = 0, destination: Any = None, *, out: Any = None) -> Tensor:
        if out is not None:
            return out.copy_(self.gather(tensors, dim, out.device))
        device = self.device(destination)
        return torch.cat([each.to(device) for each in tensors], dim)

    def gather_outputs(self, destination: Any, dim: int, *tensors: Tensor) -> Tensor:
        if dim == 0 and all(each.dim() == 0 for each in tensors):
            warnings.warn(_ALL_SCALARS, stacklevel=2)
            tensors = tuple(each.view(1) for each in tensors)
        return self.gather(tensors, dim, destination)
