"""`torchport.to`: move whatever holds tensors."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import torch

from torchport.api.device import DeviceSpec, resolve
from torchport.api.traced import constant_while_tracing, map_traced_leaves
from torchport.api.transfer import Transfer
from torchport.compat.containers import NOT_A_LEAF, Convert, map_leaves
from torchport.core.errors import UsageError

Thing = TypeVar("Thing")

_SCALARS = ("step", "mu_product", "eta", "mu")  # in torch's optimizers
# The classes whose own `to` dynamo is inside. It only traces the changes, so the real list stays empty.
_being_traced: list[type] = []


def to(thing: Thing, device: DeviceSpec, dtype: torch.dtype | None = None, non_blocking: bool = False) -> Thing:
    """Move `thing` to a device, named in any way that `torchport.device` accepts.

    Modules, optimizers and pipelines move in place. Tensors and containers are left as they are, and moved ones of the
    same type are returned. An object with a `to` method moves itself; whatever holds no tensors passes through.
    `dtype` is for the floating-point tensors, or if it is complex, for the complex ones.
    Copies to or from mps always wait.
    """
    if dtype is not None and not (isinstance(dtype, torch.dtype) and (dtype.is_floating_point or dtype.is_complex)):
        raise UsageError(
            f"dtype must be a floating-point or complex torch.dtype, not {dtype!r}. "
            "Integer tensors keep their dtype; cast one with Tensor.to."
        )
    transfer = Transfer(resolve(device), dtype, non_blocking)
    # A class may well implement its own `to` by calling us.
    if torch.compiler.is_dynamo_compiling():
        is_own_call = len(_being_traced) > 0 and _being_traced[-1] is type(thing)
    else:
        is_own_call = getattr(getattr(type(thing), "to", None), "__code__", None) is sys._getframe(1).f_code
    return _map(thing, lambda item, path: _move(item, path, transfer, is_own_call and not path))


def _map(thing: Any, convert: Convert) -> Any:
    return map_traced_leaves(thing, convert) if torch.compiler.is_dynamo_compiling() else map_leaves(thing, convert)


def _move(item: Any, path: str, transfer: Transfer, is_own_call: bool) -> Any:
    if isinstance(item, torch.Tensor):
        return transfer.tensor(item, path)
    if isinstance(item, torch.nn.Module):
        transfer.check_module(item, path)
        return _move_module(item, partial(torch.nn.Module.to, item) if is_own_call else item.to, transfer)
    if isinstance(item, type):
        return NOT_A_LEAF
    if not is_own_call and callable(getattr(type(item), "to", None)):
        return _let_it_move(item, path, transfer)
    if isinstance(item, (Mapping, list, tuple)):
        return NOT_A_LEAF
    if hasattr(item, "param_groups") and isinstance(getattr(item, "state", None), Mapping):
        return _move_optimizer(item, path, transfer)
    if hasattr(item, "device") and isinstance(getattr(item, "model", None), torch.nn.Module) and callable(item):
        move_pipeline_models(item, *transfer)
        item.device = transfer.target
        return item
    return NOT_A_LEAF


def _move_module(module: Any, method: Callable[..., Any], transfer: Transfer) -> Any:
    tensors = [*module.parameters(), *module.buffers()]
    waits = not (transfer.may_return_early(tensors) and _takes(type(module).to, "non_blocking"))
    # As for a tensor, the cast is made on the side that has every dtype.
    casts_first = transfer.dtype is not None and not any(tensor.is_mps for tensor in tensors)
    # A module's own `to(self, device)` would take the dtype for a device.
    is_like_torchs = transfer.dtype is None or _takes_any_positionals(type(module).to)
    cast = method if is_like_torchs else partial(torch.nn.Module.to, module)
    if casts_first:
        module = _moved(module, cast(transfer.dtype))
    module = _moved(module, method(transfer.target, **({} if waits else {"non_blocking": True})))
    if transfer.dtype is not None and not casts_first:
        module = _moved(module, cast(transfer.dtype))
    if not is_like_torchs and _takes(type(module).to, "dtype"):  # it may hold tensors that torch does not know of
        module = _moved(module, method(transfer.target, dtype=transfer.dtype))
    return module


def _takes_any_positionals(method: Callable[..., Any]) -> bool:
    return any(each.kind is each.VAR_POSITIONAL for each in inspect.signature(method).parameters.values())


def _moved(item: Any, result: Any) -> Any:
    return item if result is None else result


def _let_it_move(item: Any, path: str, transfer: Transfer) -> Any:
    """Such as a tokenizer's batch, or a packed sequence, which keeps its lengths on the host."""
    method = type(item).to
    options: dict[str, Any] = {}
    is_plain = transfer.dtype is None and not transfer.non_blocking
    tensors = [] if is_plain and not isinstance(item, (Mapping, tuple)) else _tensors_in(item)
    if transfer.dtype is not None and not (tensors and isinstance(item, (Mapping, tuple))) and _takes(method, "dtype"):
        options["dtype"] = transfer.dtype
    elif transfer.dtype is not None and not tensors and not isinstance(item, (Mapping, tuple)):
        raise UsageError(
            f"cannot cast the {type(item).__name__}{f' at {path}' if path else ''}: its `to` takes no dtype. "
            "Cast its tensors yourself, and leave out dtype."
        )
    if isinstance(item, (Mapping, tuple)):
        for inner_path, tensor in tensors:
            transfer.check(tensor, path + inner_path)
    casts = transfer.dtype is not None and "dtype" not in options
    leaves_mps = any(tensor.is_mps for _, tensor in tensors)
    if casts and not leaves_mps:
        item = _cast(item, transfer)
    # Without a look inside, a copy to the host may be one from mps.
    is_known = len(tensors) > 0 or transfer.target.type != "cpu"
    if is_known and transfer.may_return_early([tensor for _, tensor in tensors]) and _takes(method, "non_blocking"):
        options["non_blocking"] = True
    if is_traced := torch.compiler.is_dynamo_compiling():
        _being_traced.append(type(item))
    item = _moved(item, item.to(transfer.target, **options))
    if is_traced:
        _being_traced.pop()
    return _cast(item, transfer) if casts and leaves_mps else item


@constant_while_tracing
def _takes(method: Callable[..., Any], name: str) -> bool:
    try:
        parameters = inspect.signature(method).parameters
    except (TypeError, ValueError):  # written in C
        return False
    return name in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def _cast(container: Any, transfer: Transfer) -> Any:
    return _map(container, lambda item, _: item.to(transfer.dtype_for(item)) if torch.is_tensor(item) else NOT_A_LEAF)


def _tensors_in(container: Any) -> list[tuple[str, torch.Tensor]]:
    found = []

    def collect(item: Any, path: str) -> Any:
        if isinstance(item, torch.Tensor):
            found.append((path, item))
        return NOT_A_LEAF

    _map(container, collect)
    return found


def move_pipeline_models(
    pipeline: Any, target: torch.device, dtype: torch.dtype | None = None, non_blocking: bool = False
) -> None:
    """Move the models of a transformers pipeline, or of anything shaped like one."""
    places = {str(place) for place in (getattr(pipeline.model, "hf_device_map", None) or {}).values()}
    if len(places) > 1 or "disk" in places:
        raise UsageError(
            f"cannot move a pipeline whose model is spread over {', '.join(sorted(places))}. "
            "Load the model without a device_map, or with the one that you want."
        )
    transfer = Transfer(target, dtype, non_blocking)
    models = {name: getattr(pipeline, name, None) for name in ("model", "assistant_model", "vocoder")}
    present = {name: model for name, model in models.items() if isinstance(model, torch.nn.Module)}
    for name, model in present.items():
        transfer.check_module(model, f".{name}")
    for model in present.values():
        _move_module(model, model.to, transfer)


def _move_optimizer(optimizer: Any, path: str, transfer: Transfer) -> Any:
    moves = []
    counting = transfer._replace(dtype=None)  # half precision cannot count steps, or hold a learning rate
    for group in optimizer.param_groups:
        on_device = group.get("capturable") or group.get("fused")
        for parameter in group["params"]:
            state = optimizer.state.get(parameter, {})
            for name, value in state.items():
                # Otherwise torch wants step counts on the host, where it reads them without waiting for the device.
                if name != "step" or on_device:
                    moves.append((state, name, value, counting if name in _SCALARS else transfer))
        if on_device and isinstance(group.get("lr"), torch.Tensor):
            moves.append((group, "lr", group["lr"], counting))
    for _, name, value, how in moves:
        for inner_path, tensor in _tensors_in(value):
            how.check(tensor, f"{path}.state[{name!r}]{inner_path}")
    for owner, name, value, how in moves:
        owner[name] = to(value, *how)
    return optimizer
