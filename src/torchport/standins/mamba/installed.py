"""mamba_ssm 1.0 to 2.3 where its Python code is present, as in a clone, but its kernels cannot run.

Its own modules and autograd functions stay in use, with any edits of the user's. They get the compiled extensions that
they could not import, and torch operations in place of the functions that launch Triton kernels.
Those kernels are slower here, so they run only if they have been edited, or with `--provide triton`.
"""

from __future__ import annotations

import inspect
from pathlib import Path
from types import ModuleType
from typing import Any

from torchport.catalog import BY_IMPORT_NAME
from torchport.compat.patching import Function, wrap
from torchport.core.imports import resolve
from torchport.core.runtime import Runtime
from torchport.standins.mamba.edits import edited_files

_CONVOLUTION = "torchport.standins.causal_conv1d"
# What these modules set to None when its import fails.
_OPTIONAL = {
    "selective_scan_cuda": "torchport.standins.mamba.extension",
    "causal_conv1d_cuda": f"{_CONVOLUTION}.extension",
    "causal_conv1d_fwd_function": f"{_CONVOLUTION}.extension:causal_conv1d_fwd_function",
    "causal_conv1d_bwd_function": f"{_CONVOLUTION}.extension:causal_conv1d_bwd_function",
    "causal_conv1d_fn": f"{_CONVOLUTION}.interface:causal_conv1d_fn",
    "causal_conv1d_varlen_states": f"{_CONVOLUTION}.interface:causal_conv1d_varlen_states",
    **{name: f"torchport.standins.mamba.norms:{name}" for name in ("RMSNorm", "layer_norm_fn", "rms_norm_fn")},
}


def supply_extensions(runtime: Runtime, module: ModuleType) -> None:
    for name, path in _OPTIONAL.items():
        if vars(module).get(name, "absent") is None:
            runtime.ledger.set(module, name, resolve(path))
    if _is_replaceable(runtime, vars(module).get("_layer_norm_fwd")):  # what its `rms_norm_forward` launches
        wrap(runtime.ledger, module, "_layer_norm_fwd", lambda theirs: lambda *a, **k: _norm_forward(*a, **k))


def _norm_forward(*args: Any, residual_dtype: None = None, is_rms_norm: bool = False) -> tuple[Any]:
    x, weight, bias, eps, residual = args
    norm = resolve("torchport.standins.mamba.norms:layer_norm_fn")
    return (norm(x, weight, bias, residual, eps=eps, is_rms_norm=is_rms_norm),)


def replace_triton_functions(runtime: Runtime, module: ModuleType) -> None:
    """Each function that the stand-in for this module has too."""
    if runtime.device.type == "xpu":  # it has a Triton of its own
        return
    for source in BY_IMPORT_NAME["mamba_ssm"].stand_in[module.__name__]:
        for name in resolve(source).__all__:
            _replace(runtime, module, name, resolve(f"{source}:{name}"))


def _replace(runtime: Runtime, module: ModuleType, name: str, ours: Function) -> None:
    """A function with a parameter that ours lacks is a fork's own, and is left."""
    theirs: Any = vars(module).get(name)
    if theirs is not ours and _is_replaceable(runtime, theirs):
        signature = inspect.signature(theirs)
        if signature.parameters.keys() <= inspect.signature(ours).parameters.keys():
            wrap(runtime.ledger, module, name, lambda theirs: lambda *a, **k: _call_by_name(signature, ours, *a, **k))


def _is_replaceable(runtime: Runtime, function: object) -> bool:
    if not inspect.isfunction(function) or "triton" in runtime.settings.provide:
        return False
    return not edited_files(Path(inspect.getfile(inspect.unwrap(function))))


def _call_by_name(signature: inspect.Signature, ours: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The order and the defaults are the installed release's."""
    call = signature.bind(*args, **kwargs)
    call.apply_defaults()
    return ours(**call.arguments)
