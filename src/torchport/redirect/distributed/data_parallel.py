"""DataParallel and its parts. With one device they move the module and its inputs there, and call it."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from torchport.compat.containers import NOT_A_LEAF, map_leaves, with_items
from torchport.compat.patching import replace
from torchport.gpus.visible import gpu_count
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if redirect.backend.has_collectives or redirect.written_for != "cuda":
        return
    names = redirect.names

    def indices(device_ids: Any) -> list[int]:
        return [names.index_of(each) for each in device_ids or [None]]

    def start(self: Any, module: nn.Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        nn.Module.__init__(self)
        self.module, self.dim = module, dim
        self.device_ids = indices(device_ids)[:1] if gpu_count() else []
        if self.device_ids:
            self.output_device, self.src_device_obj = names.index_of(output_device), names.written_for_device()
            module.to(self.src_device_obj)

    def forward(self: Any, *inputs: Any, **kwargs: Any) -> Any:
        if self.device_ids:
            scattered, scattered_kwargs = self.scatter(inputs, kwargs, self.device_ids)  # subclasses override this
            inputs, kwargs = (scattered or [()])[0], (scattered_kwargs or [{}])[0]
        return self.module(*inputs, **kwargs)

    def scatter(inputs: Any, target_gpus: Any, dim: int = 0) -> Any:
        indices(target_gpus)
        moved = move_all(inputs, names.real)
        return (moved,) if isinstance(inputs, torch.Tensor) else [moved]

    def gather(outputs: Any, target_device: Any, dim: int = 0) -> Any:
        return move_all(_joined(list(outputs), dim), "cpu" if target_device in ("cpu", -1) else names.real)

    def parallel_apply(modules: Any, inputs: Any, kwargs_tup: Any = None, devices: Any = None) -> list[Any]:
        calls = zip(modules, inputs, kwargs_tup or [{}] * len(modules), strict=True)
        return [module(*(args if isinstance(args, list | tuple) else (args,)), **kw) for module, args, kw in calls]

    def data_parallel(
        module: nn.Module,
        inputs: Any,
        device_ids: Any = None,
        output_device: Any = None,
        dim: int = 0,
        module_kwargs: Any = None,
    ) -> Any:
        indices(device_ids)
        inputs = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
        return module(*move_all(inputs, names.real), **move_all(module_kwargs or {}, names.real))

    replace(redirect.ledger, [nn.DataParallel], __init__=start, forward=forward)
    files = ("data_parallel", "scatter_gather", "replicate", "parallel_apply")
    replace(
        redirect.ledger,
        [*(sys.modules[f"torch.nn.parallel.{file}"] for file in files), nn.parallel],
        scatter=scatter,
        gather=gather,
        replicate=lambda network, devices, detach=False: [network for _ in indices(devices)],
        parallel_apply=parallel_apply,
        data_parallel=data_parallel,
    )


def move_all(inputs: Any, device: torch.device | str) -> Any:
    """Like torch's scatter: it copies dicts, lists and tuples, subclasses too, and looks inside nothing else."""

    def move(item: object, path: str) -> object:
        if isinstance(item, torch.Tensor | PackedSequence):
            return item.to(device)  # type: ignore[arg-type]
        if isinstance(item, tuple) and type(item) is not tuple and not hasattr(item, "_fields"):
            moved = move_all(tuple(item), device)  # its constructor is unknown, so torch makes it a plain tuple
            return type(item)(moved) if type(item).__module__ == "torch.return_types" else moved
        if isinstance(item, dict) and type(item).__module__ not in ("builtins", "collections"):
            moved = move_all(dict(item), device)
            with contextlib.suppress(Exception):  # torch calls the constructor, which may mirror the keys as attributes
                if (rebuilt := type(item)(moved.items())).keys() == moved.keys():
                    return rebuilt
        return NOT_A_LEAF if isinstance(item, dict | list | tuple) else item

    return map_leaves(inputs, move, copy_all=True)


def _joined(parts: list[Any], dim: int) -> Any:
    first = parts[0]
    if isinstance(first, torch.Tensor):
        return torch.cat([torch.atleast_1d(part) for part in parts], dim)
    keys = first if isinstance(first, dict) else range(len(first)) if isinstance(first, list | tuple) else ()
    return with_items(first, {key: _joined([part[key] for part in parts], dim) for key in keys}) if keys else first
