"""`apex.amp` as of apex 24.04, at all four levels.

apex's O1 patches torch's functions for the whole process. Here the models' forward passes run under autocast and
return float32, so whatever is computed outside them, such as the loss, keeps full precision.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchport.core.runtime import Runtime
from torchport.standins import usage
from torchport.standins.apex.amp_casts import CastForward, Function, casting, convert, disable_casts
from torchport.standins.apex.amp_optimizers import LossScaler, ScaledOptimizer, master_params

__all__ = [
    "disable_casts",
    "float_function",
    "half_function",
    "initialize",
    "load_state_dict",
    "master_params",
    "promote_function",
    "register_float_function",
    "register_half_function",
    "register_promote_function",
    "scale_loss",
    "state_dict",
]

FIRST_DYNAMIC_SCALE = 2.0**16
_FLAGS = {"True": True, "False": False}


class Properties(NamedTuple):
    enabled: bool
    opt_level: str | None = None
    cast_model_type: Any = None
    patch_torch_functions: bool = False
    keep_batchnorm_fp32: bool | None = None
    master_weights: bool | None = None
    loss_scale: Any = 1.0


_LEVELS = {
    "O0": Properties(True, "O0", torch.float32, master_weights=False),
    "O1": Properties(True, "O1", patch_torch_functions=True, loss_scale="dynamic"),
    "O2": Properties(True, "O2", torch.float16, keep_batchnorm_fp32=True, master_weights=True, loss_scale="dynamic"),
    "O3": Properties(True, "O3", torch.float16, keep_batchnorm_fp32=False, master_weights=False),
}


class _amp_state:
    """What the last `initialize` set. apex keeps it under these names, and programs read the loss scale here."""

    opt_properties: Properties | None = None
    loss_scalers: list[LossScaler] = []
    verbosity = 1


def _set(owner: Any, name: str, value: Any) -> None:
    (setattr if Runtime.active is None else Runtime.active.ledger.set)(owner, name, value)


def initialize(
    models: Any,
    optimizers: Any = None,
    enabled: bool = True,
    opt_level: str = "O1",
    cast_model_type: Any = None,
    patch_torch_functions: bool | None = None,
    keep_batchnorm_fp32: Any = None,
    master_weights: bool | None = None,
    loss_scale: Any = None,
    cast_model_outputs: torch.dtype | None = None,
    num_losses: int = 1,
    verbosity: int = 1,
    min_loss_scale: float | None = None,
    max_loss_scale: float = 2.0**24,
) -> Any:
    chosen, scalers = Properties(enabled=False), []
    if enabled:
        keep_batchnorm_fp32 = _FLAGS.get(keep_batchnorm_fp32, keep_batchnorm_fp32)
        overrides = cast_model_type, patch_torch_functions, keep_batchnorm_fp32, master_weights, loss_scale
        chosen = _properties(opt_level, dict(zip(Properties._fields[2:], overrides, strict=True)))
        _prepare(_listed(models), [] if optimizers is None else _listed(optimizers), chosen, cast_model_outputs)
        dynamic = chosen.loss_scale == "dynamic"
        scale = min(FIRST_DYNAMIC_SCALE, max_loss_scale) if dynamic else float(chosen.loss_scale)
        scalers = [LossScaler(dynamic, scale, min_loss_scale or 0.0, max_loss_scale) for _ in range(num_losses)]
    for name, value in (("opt_properties", chosen), ("loss_scalers", scalers), ("verbosity", verbosity)):
        _set(_amp_state, name, value)
    return models if optimizers is None else (models, optimizers)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _properties(level: str, overrides: dict[str, Any]) -> Properties:
    if level not in _LEVELS:
        raise RuntimeError(f"opt_level must be 'O0', 'O1', 'O2' or 'O3', with the letter O, not {level!r}.")
    chosen = _LEVELS[level]._replace(**{name: value for name, value in overrides.items() if value is not None})
    if chosen.keep_batchnorm_fp32 not in (None, True, False):
        raise ValueError(f"keep_batchnorm_fp32 must be True, False or None, not {chosen.keep_batchnorm_fp32!r}.")
    halves = chosen.cast_model_type not in (None, False, torch.float32)
    if level == "O1" and (halves or chosen.keep_batchnorm_fp32 is not None or chosen.master_weights is not None):
        raise RuntimeError("O1 keeps float32 weights. Use O2 for cast_model_type, keep_batchnorm_fp32 or masters.")
    if level != "O1" and chosen.patch_torch_functions:
        raise RuntimeError("patch_torch_functions=True needs opt_level='O1'.")
    return chosen


def _prepare(models: list[Any], optimizers: list[Any], chosen: Properties, outputs: torch.dtype | None) -> None:
    if not all(isinstance(each, nn.Module) for each in models):
        raise TypeError("models must be a module or a list of modules.")
    if not all(hasattr(each, "param_groups") for each in optimizers):
        raise TypeError("optimizers must be an optimizer or a list of optimizers.")
    if any(hasattr(each, "_amp_stash") for each in optimizers):
        raise RuntimeError("An optimizer may be passed to amp.initialize only once.")
    if chosen.patch_torch_functions:
        usage.count("apex.amp's O1", "autocast in each model's forward pass, and float32 outside", "differs")
    else:
        usage.count(f"apex.amp's {chosen.opt_level}", "torch operations", "same")
    dtype = chosen.cast_model_type or None
    for model in models:
        if dtype:
            convert(model, dtype, bool(chosen.keep_batchnorm_fp32))
        model.forward = CastForward(model.forward, dtype, outputs, chosen.patch_torch_functions)
    for optimizer in optimizers:
        optimizer._amp_stash = ScaledOptimizer(optimizer, bool(chosen.master_weights))
        if dtype and optimizer.state:  # loading casts the state to its parameters' dtype
            optimizer.load_state_dict(optimizer.state_dict())


@contextlib.contextmanager
def scale_loss(
    loss: Tensor,
    optimizers: Any,
    loss_id: int = 0,
    model: Any = None,  # apex reserves it, and reads it nowhere
    delay_unscale: bool = False,
    delay_overflow_check: bool = False,
) -> Iterator[Tensor]:
    if _amp_state.opt_properties is None:
        raise RuntimeError("Call amp.initialize(model, optimizer, opt_level=...) before amp.scale_loss.")
    if not _amp_state.opt_properties.enabled:
        yield loss
        return
    if not all(hasattr(each, "_amp_stash") for each in _listed(optimizers)):
        raise RuntimeError("amp.scale_loss got an optimizer that was not passed to amp.initialize.")
    scaler, stashes = _amp_state.loss_scalers[loss_id], [each._amp_stash for each in _listed(optimizers)]
    for stash in stashes:
        stash.before_backward()
    yield loss.float() * scaler.loss_scale()
    if delay_unscale:
        return
    finite = [each for stash in stashes for each in stash.unscale(scaler.loss_scale())]
    if not delay_overflow_check:
        overflowed = scaler.dynamic and not all(_all_by_device(finite))
        scaler.update(overflowed)
        for stash in stashes:
            stash.skips_step |= overflowed
        if overflowed and _amp_state.verbosity:
            print(f"Gradient overflow. The step is skipped, and loss scale {loss_id} is now {scaler.loss_scale()}.")


def _all_by_device(flags: list[Tensor]) -> Iterator[bool]:
    """One wait for each device, rather than for each gradient."""
    for device in {each.device for each in flags}:
        yield bool(torch.stack([each for each in flags if each.device == device]).all())


def state_dict(destination: Any = None) -> Any:
    destination = collections.OrderedDict() if destination is None else destination
    for index, scaler in enumerate(_amp_state.loss_scalers):
        destination[f"loss_scaler{index}"] = {"loss_scale": scaler.loss_scale(), "unskipped": scaler._unskipped}
    return destination


def load_state_dict(state_dict: Any) -> None:
    if unexpected := [name for name in state_dict if "loss_scaler" not in name]:
        raise RuntimeError(f"Unexpected keys in amp's state dict: {unexpected}")
    if len(state_dict) != len(_amp_state.loss_scalers):
        warnings.warn(f"loading {len(state_dict)} loss scales into {len(_amp_state.loss_scalers)}", stacklevel=2)
    for scaler, saved in zip(_amp_state.loss_scalers, state_dict.values(), strict=False):
        scaler._loss_scale, scaler._unskipped = saved["loss_scale"], saved["unskipped"]


def _is_patching() -> bool:
    return _amp_state.opt_properties is not None and _amp_state.opt_properties.patch_torch_functions


def half_function(fn: Function) -> Function:
    return casting(fn, torch.float16, _is_patching)


def float_function(fn: Function) -> Function:
    return casting(fn, torch.float32, _is_patching)


def promote_function(fn: Function) -> Function:
    return casting(fn, None, _is_patching)


def _register(decorate: Function, module: Any, name: str) -> None:
    if not hasattr(module, name):
        raise ValueError(f"{module} has no function named {name!r}.")
    _set(module, name, decorate(getattr(module, name)))


register_half_function = functools.partial(_register, half_function)
register_float_function = functools.partial(_register, float_function)
register_promote_function = functools.partial(_register, promote_function)
