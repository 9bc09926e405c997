"""`torchport.to`: move whatever holds tensors."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import torch

from torchport.api.device import DeviceSpec, resolve
from torchport.compat.containers import NOT_A_LEAF, map_leaves
from torchport.core.errors import NotPortableError, UsageError, not_portable

Thing = TypeVar("Thing")

_NARROWER = {torch.float64: "float32", torch.complex128: "complex64"}


class UnsupportedDtypeError(NotPortableError, TypeError):
    """The device lacks a dtype. A TypeError too, as torch's own error is."""


def to(thing: Thing, device: DeviceSpec) -> Thing:
    """Move `thing` to a device, named in any way that `torchport.device` accepts.

    Modules, optimizers and pipelines move in place. Tensors and containers are left as they are, and moved ones of the
    same type are returned. An object with a `to` method moves itself; whatever holds no tensors passes through.
    """
    target = resolve(device)
    caller = sys._getframe(1).f_code

    def convert(item: Any, path: str) -> Any:
        if isinstance(item, torch.Tensor):
            _check_dtypes([(path, item)], target)
            return item.to(target)
        if isinstance(item, torch.nn.Module):
            _check_module(item, path, target)
        method = getattr(type(item), "to", None)
        # A class may well implement its own `to` by calling us.
        if callable(method) and not (item is thing and getattr(method, "__code__", None) is caller):
            if isinstance(item, Mapping | tuple):  # such as a tokenizer's batch, or a packed sequence
                _check_contents(item, path, target)
            moved = item.to(target)
            return item if moved is None else moved
        if isinstance(item, torch.nn.Module):
            return torch.nn.Module.to(item, target)
        if isinstance(item, type | Mapping):
            return NOT_A_LEAF
        if hasattr(item, "param_groups") and isinstance(getattr(item, "state", None), Mapping):
            return _move_optimizer(item, path, target)
        if callable(item) and hasattr(item, "device") and isinstance(getattr(item, "model", None), torch.nn.Module):
            move_pipeline_models(item, target)
            item.device = target
            return item
        return NOT_A_LEAF

    return map_leaves(thing, convert)


def move_pipeline_models(pipeline: Any, target: torch.device) -> None:
    """Move the models of a transformers pipeline, or of anything shaped like one."""
    places = {str(place) for place in (getattr(pipeline.model, "hf_device_map", None) or {}).values()}
    if len(places) > 1 or "disk" in places:
        raise UsageError(
            f"cannot move a pipeline whose model is spread over {', '.join(sorted(places))}. "
            "Load the model without a device_map, or with the one that you want."
        )
    models = {name: getattr(pipeline, name, None) for name in ("model", "assistant_model", "vocoder")}
    present = {name: model for name, model in models.items() if isinstance(model, torch.nn.Module)}
    for name, model in present.items():
        _check_module(model, f".{name}", target)
    for model in present.values():
        model.to(target)


def _move_optimizer(optimizer: Any, path: str, target: torch.device) -> Any:
    moves = []
    for group in optimizer.param_groups:
        on_device = group.get("capturable") or group.get("fused")
        for parameter in group["params"]:
            state = optimizer.state.get(parameter, {})
            # Otherwise torch wants step counts on the host, where it reads them without waiting for the device.
            names = [name for name in state if name != "step" or on_device]
            moves.append((state, {name: state[name] for name in names}))
        if on_device and isinstance(group.get("lr"), torch.Tensor):
            moves.append((group, {"lr": group["lr"]}))
    _check_contents([values for _, values in moves], f"{path}.state", target)
    for owner, values in moves:
        owner.update(to(values, target))
    return optimizer


def _check_contents(container: Any, path: str, target: torch.device) -> None:
    def check(item: Any, inner_path: str) -> Any:
        if isinstance(item, torch.Tensor):
            _check_dtypes([(path + inner_path, item)], target)
        return NOT_A_LEAF

    map_leaves(container, check)


def _check_module(module: torch.nn.Module, path: str, target: torch.device) -> None:
    named = itertools.chain(module.named_parameters(), module.named_buffers())
    _check_dtypes(((f"{path}.{name}", tensor) for name, tensor in named), target)


def _check_dtypes(tensors: Iterable[tuple[str, torch.Tensor]], target: torch.device) -> None:
    """Ask the device first: torch would fail half way through a module and leave it on two devices."""
    for dtype, path in {tensor.dtype: path for path, tensor in tensors if tensor.dtype in _NARROWER}.items():
        try:
            torch.empty(1, dtype=dtype, device=target)
        except TypeError:
            error = not_portable(
                f"{f'the tensor at {path}' if path else 'the tensor'} is {dtype}, which {target.type} does not have",
                f"Cast it first with .to(torch.{_NARROWER[dtype]}), keep it on the CPU, "
                "or start the program with `torchport run`, which keeps full precision.",
            )
            raise UnsupportedDtypeError(*error.args) from None
