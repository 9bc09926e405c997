"""Support for particular libraries, one file each, applied when the library is imported."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Any

from torchport.core.runtime import Runtime
from torchport.integrations import host_arrays, tensor_aliases

# Whenever torchport is on. The library's module -> "our file:its function", which is imported only then.
_ALWAYS = {
    "transformers.pipelines.base": "torchport.integrations.transformers:settable_pipeline_device",
    "transformers.generation.utils": "torchport.integrations.transformers:infer_attention_mask",
}
# When the program is shown CUDA on another device.
_INSTEAD_OF_CUDA = {
    "GPUtil.GPUtil": "torchport.integrations.gputil:accept_unknown_load",
    "cupy": "torchport.kernels.cupy:refuse_launches",
    "lightning.pytorch.utilities.memory": "torchport.integrations.out_of_memory:recognize_other_devices",
    "numba.cuda": "torchport.kernels.numba:refuse_launches",
    "pytorch_lightning.utilities.memory": "torchport.integrations.out_of_memory:recognize_other_devices",
    "toma": "torchport.integrations.out_of_memory:recognize_other_devices",
    "torch.utils.cpp_extension": "torchport.kernels.cuda_cpp.extensions:refuse_cuda_sources",
    "transformers.dynamic_module_utils": "torchport.integrations.transformers_kernels:allow_stand_in_imports",
    "transformers.integrations.hub_kernels": "torchport.integrations.transformers_kernels:skip_hub_kernels",
    "transformers.modeling_utils": "torchport.integrations.transformers_kernels:portable_flash_attention",
    "transformers.models.mra.modeling_mra": "torchport.integrations.transformers_kernels:refuse_mra",
    "transformers.models.rwkv.modeling_rwkv": "torchport.integrations.transformers_kernels:skip_model_kernel",
    "transformers.models.yoso.modeling_yoso": "torchport.integrations.transformers_kernels:skip_model_kernel",
    "triton.runtime.jit": "torchport.kernels.triton.installed:refuse_launches",
}
# These choose between compiled kernels by device, and have paths of their own for other devices.
_TOLD_THE_TRUTH = (
    "bitsandbytes",
    "kernels",
    "transformers.integrations.hub_kernels",
    "transformers.integrations.moe",
    "transformers.quantizers",
    "transformers.utils.kernel_config",
    # These compare their own CUDA version with torch's as they load.
    "torchaudio._extension",
    "torchvision.extension",
)


def install(runtime: Runtime) -> None:
    patches = dict(_ALWAYS)
    if runtime.translates:
        for name in _TOLD_THE_TRUTH:
            runtime.truthful.add(name)
    if runtime.translates and runtime.written_for == "cuda":
        patches.update(_INSTEAD_OF_CUDA)
        runtime.truthful_lines = functools.partial(_kernel_branches, runtime)
        with runtime.feature("torch's CUDA-only tensor aliases"):
            tensor_aliases.install(runtime)
    for name, patch in patches.items():
        runtime.on_import(name, functools.partial(_apply, runtime, patch))
    with runtime.feature("NumPy conversion of device tensors"):
        host_arrays.install(runtime)


def _apply(runtime: Runtime, patch: str, module: ModuleType) -> None:
    file, _, function = patch.partition(":")
    getattr(importlib.import_module(file), function)(runtime, module)


def _kernel_branches(runtime: Runtime, module_globals: dict[str, Any]) -> frozenset[int]:
    from torchport.kernels.policy import truthful_lines

    return truthful_lines(runtime, module_globals)
