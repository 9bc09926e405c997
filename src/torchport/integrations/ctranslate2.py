"""CTranslate2 4.x, under faster-whisper and WhisperX, is handed the same "cuda" as torch.

https://github.com/m-bain/whisperX/issues/575
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torchport.removed.records import Process

Function = Callable[..., Any]

# A CPU refuses these, so each gives way to the type that computes in float32.
_COMPUTE_TYPES = {
    "float16": "float32",
    "bfloat16": "float32",
    "int8_float16": "int8_float32",
    "int8_bfloat16": "int8_float32",
}
_ONLY_ON_GPU = ("device_index", "flash_attention", "tensor_parallel")


def run_on_cpu(runtime: Process, ctranslate2: ModuleType) -> None:
    if not hasattr(ctranslate2, "get_cuda_device_count") or ctranslate2.get_cuda_device_count():
        return
    ledger, events, native = runtime.ledger, runtime.events, getattr(ctranslate2, "_ext", ctranslate2)
    moves = events.substitution("CTranslate2 on cuda", "the CPU", "slower", "library-patch")
    supported_types = ctranslate2.get_supported_compute_types

    def for_cpu(value: Any) -> Any:
        if isinstance(value, dict) and "cuda" in value:  # a compute type for each device
            value = value["cuda"]
        if not isinstance(value, str) or value not in _COMPUTE_TYPES or value in supported_types("cpu"):
            return "cpu" if _is_cuda(value) else value
        what = f"CTranslate2's compute type {value}"
        events.substitution(what, _COMPUTE_TYPES[value], "differs", "library-patch").hit()
        return _COMPUTE_TYPES[value]

    def loading_on_cpu(original: Function) -> Function:
        def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
            # "auto" finds no GPU, although the program has chosen its compute type for one.
            if any(_is_cuda(each) or each == "auto" for each in (*args[1:], kwargs.get("device"))):
                moves.hit()
                args = (*args[:1], *map(for_cpu, args[1:]))
                kwargs = {name: each for name, each in kwargs.items() if name not in _ONLY_ON_GPU}
                kwargs.update({name: for_cpu(kwargs[name]) for name in ("device", "compute_type") if name in kwargs})
            original(self, *args, **kwargs)

        return initialize

    def get_supported_compute_types(device: str, device_index: int = 0) -> set[str]:
        return supported_types("cpu") if _is_cuda(device) else supported_types(device, device_index)

    ledger.set(ctranslate2, "get_supported_compute_types", get_supported_compute_types)
    for model in list(vars(native).values()):
        if isinstance(model, type) and "device: str" in (model.__init__.__doc__ or ""):  # type: ignore[misc]
            ledger.set(model, "__init__", loading_on_cpu(model.__init__))  # type: ignore[misc]
    if hasattr(ctranslate2, "StorageView"):
        _keep_arrays_on_host(runtime, ctranslate2)


def _keep_arrays_on_host(runtime: Process, ctranslate2: ModuleType) -> None:
    view = ctranslate2.StorageView
    from_array, to_device = view.from_array, getattr(view, "to_device", None)

    def from_any_array(array: Any) -> Any:
        is_tensor = isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))
        return from_array(array.numpy(force=True) if is_tensor else array)

    runtime.ledger.set(view, "from_array", staticmethod(from_any_array))
    if to_device is not None:
        cpu, cuda = ctranslate2.Device.cpu, ctranslate2.Device.cuda
        runtime.ledger.set(view, "to_device", lambda self, device: to_device(self, cpu if device == cuda else device))


def _is_cuda(value: object) -> bool:
    return isinstance(value, str) and value.lower() == "cuda"
