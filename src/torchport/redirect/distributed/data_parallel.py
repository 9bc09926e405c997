"""DataParallel and its parts. With one GPU they move the module and its inputs there, and call it."""

from __future__ import annotations

import contextlib
import itertools
import sys
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from torchport.compat.containers import NOT_A_LEAF, map_leaves, with_items
from torchport.compat.patching import replace
from torchport.gpus.locations import ON_HOST
from torchport.gpus.visible import gpu_count
from torchport.redirect.context import Redirect
from torchport.redirect.distributed import between_gpus
from torchport.redirect.distributed.replicas import call_replicas


def install(redirect: Redirect) -> None:
    if redirect.backend.has_collectives or redirect.written_for != "cuda":
        return
    between_gpus.install(redirect)
    names, locations = redirect.names, redirect.locations
    torch_scatter, torch_gather, torch_replicate = nn.parallel.scatter, nn.parallel.gather, nn.parallel.replicate

    def indices(device_ids: Any) -> list[int]:
        if device_ids is None and redirect.several is not None:
            return list(range(gpu_count()))
        return [names.index_of(each) for each in device_ids or [None]]

    def kept_apart(device_ids: Any) -> list[int]:
        """Without --gpus, all that a rank of torchrun lists are its one GPU."""
        gpus = indices(device_ids)
        if redirect.several is not None or len(set(gpus)) == 1:
            return gpus
        for index in gpus:
            names.report_if_merged(index)
        return gpus[:1]

    def start(self: Any, module: nn.Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        nn.Module.__init__(self)
        self.module, self.dim = module, dim
        self.device_ids = kept_apart(device_ids) if gpu_count() else []
        if self.device_ids:
            self.output_device = self.device_ids[0] if output_device is None else names.index_of(output_device)
            self.src_device_obj = torch.device("cuda", self.device_ids[0])
            if len(self.device_ids) == 1:
                module.to(self.src_device_obj)

    def forward(self: Any, *inputs: Any, **kwargs: Any) -> Any:
        if not self.device_ids:
            return self.module(*inputs, **kwargs)
        parts, keywords = self.scatter(inputs, kwargs, self.device_ids)  # subclasses override these methods
        parts, keywords = parts or [()], keywords or [{}]
        if len(self.device_ids) == 1:
            return self.module(*parts[0], **keywords[0])
        for tensor in itertools.chain(self.module.parameters(), self.module.buffers()):
            if (location := locations.location_of(tensor)) not in (None, self.device_ids[0]):
                raise RuntimeError(
                    f"module must have its parameters and buffers on device {self.src_device_obj} (device_ids[0]) "
                    f"but found one of them on device: {'cpu' if location == ON_HOST else f'cuda:{location}'}"
                )
        replicas = self.replicate(self.module, self.device_ids[: len(parts)])
        return self.gather(self.parallel_apply(replicas, parts, keywords), self.output_device)

    def scatter(inputs: Any, target_gpus: Any, dim: int = 0) -> Any:
        if len(gpus := indices(target_gpus)) > 1:
            return torch_scatter(inputs, gpus, dim)
        moved = move_all(inputs, torch.device("cuda", gpus[0]))
        return (moved,) if isinstance(inputs, torch.Tensor) else [moved]

    def gather(outputs: Any, target_device: Any, dim: int = 0) -> Any:
        if redirect.several is not None:
            return torch_gather(outputs, target_device, dim)
        return move_all(_joined(list(outputs), dim), "cpu" if target_device in ("cpu", -1) else names.real)

    def replicate(network: nn.Module, devices: Any, detach: bool = False) -> list[nn.Module]:
        gpus = indices(devices)
        return [network] if redirect.several is None and len(gpus) == 1 else torch_replicate(network, gpus, detach)

    def parallel_apply(modules: Any, inputs: Any, kwargs_tup: Any = None, devices: Any = None) -> list[Any]:
        gpus = indices(devices or [None] * len(modules))
        return call_replicas(modules, inputs, kwargs_tup or [{}] * len(modules), gpus)

    def data_parallel(
        module: nn.Module,
        inputs: Any,
        device_ids: Any = None,
        output_device: Any = None,
        dim: int = 0,
        module_kwargs: Any = None,
    ) -> Any:
        inputs = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
        if len(gpus := kept_apart(device_ids)) > 1:
            return nn.DataParallel(module, gpus, output_device, dim)(*inputs, **module_kwargs or {})
        inputs, kwargs = move_all((inputs, module_kwargs or {}), torch.device("cuda", gpus[0]))
        return module(*inputs, **kwargs)

    replace(redirect.ledger, [nn.DataParallel], __init__=start, forward=forward)
    files = ("data_parallel", "scatter_gather", "replicate", "parallel_apply")
    replace(
        redirect.ledger,
        [*(sys.modules[f"torch.nn.parallel.{file}"] for file in files), nn.parallel],
        scatter=scatter,
        gather=gather,
        replicate=replicate,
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
