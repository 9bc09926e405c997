"""onnxruntime 1.x without its CUDA provider, in a program that asks for that because torch shows CUDA."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torchport.core.errors import not_portable
from torchport.core.runtime import Runtime
from torchport.removed.records import Process

Function = Callable[..., Any]
_NEED_CUDA = ("CUDAExecutionProvider", "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider")
_CPU = "CPUExecutionProvider"


def run_without_cuda(runtime: Process, onnxruntime: ModuleType) -> None:
    if not hasattr(onnxruntime, "InferenceSession") or _NEED_CUDA[0] in onnxruntime.get_available_providers():
        return
    uses = runtime.events.substitution("onnxruntime on CUDA", "its other providers", "slower", "library-patch")

    def without_cuda(arguments: dict[str, Any]) -> None:
        providers, options = arguments.get("providers") or (), arguments.get("provider_options")
        names = [each[0] if isinstance(each, tuple) else each for each in providers]
        kept = [index for index, name in enumerate(names) if name not in _NEED_CUDA]
        if len(kept) < len(names) and (options is None or len(options) == len(names)):
            uses.hit()
            arguments["providers"] = [providers[index] for index in kept] or [_CPU]
            arguments["provider_options"] = (options and [options[index] for index in kept]) or None

    def on_host(arguments: dict[str, Any]) -> None:
        if arguments.get("device_type") != "cuda":
            return
        device = Runtime.active.device.type if Runtime.active else "cpu"  # without torch there is no tensor
        if arguments.get("buffer_ptr") and device != "cpu":
            raise not_portable(
                f"onnxruntime cannot use the address of a tensor on {device}",
                "Pass NumPy arrays to session.run, or try --truthful with the module that binds the tensor.",
            )
        uses.hit()
        arguments["device_type"] = "cpu"
        if "device_id" in arguments:
            arguments["device_id"] = 0

    for owner, names, edit in (
        (onnxruntime.InferenceSession, ("__init__", "set_providers"), without_cuda),
        (getattr(onnxruntime, "IOBinding", None), ("bind_input", "bind_output"), on_host),
        (getattr(onnxruntime, "OrtValue", None), ("ortvalue_from_numpy", "ortvalue_from_shape_and_type"), on_host),
    ):
        for name in (name for name in names if hasattr(owner, name)):
            _edit_arguments(runtime, owner, name, edit)


def _edit_arguments(runtime: Process, owner: Any, name: str, edit: Function) -> None:
    def make(original: Function) -> Function:
        signature = inspect.signature(original)

        @functools.wraps(original)
        def edited(*args: Any, **kwargs: Any) -> Any:
            call = signature.bind(*args, **kwargs)
            edit(call.arguments)
            return original(*call.args, **call.kwargs)

        return edited

    if isinstance(inspect.getattr_static(owner, name), staticmethod | classmethod):
        runtime.ledger.set(owner, name, staticmethod(make(getattr(owner, name))))
    else:
        runtime.ledger.set(owner, name, make(getattr(owner, name)))
