"""transformers 4.36 to 5.x: the compiled CUDA kernels that it reaches for once it sees CUDA.

Each patch looks for the function that it changes, and leaves a release without it alone.
"""

from __future__ import annotations

import importlib
import importlib.util
import re
import sys
from types import ModuleType
from typing import Any

from torchport.catalog import BY_IMPORT_NAME
from torchport.compat.patching import Function, replace, wrap
from torchport.core.errors import not_portable
from torchport.core.runtime import Runtime

_FLASH = re.compile(r"flash_attention_\d|kernels-community/(vllm-)?flash-attn\d?(@.*)?")
_FLASH_2 = "flash_attention_2"


def skip_hub_kernels(runtime: Runtime, hub_kernels: ModuleType) -> None:
    """4.57 on: layers are swapped for kernels from the Hub, chosen by the type of the model's device."""
    what = "transformers' CUDA kernels from the Hub"
    uses = runtime.events.substitution(what, "its portable layers", "slower", "library-patch")

    def giving_real_type(original: Function) -> Function:
        def get_device_type(*args: Any) -> str:
            if (kind := original(*args)) != "cuda":
                return kind
            uses.hit()
            return runtime.device.type

        return get_device_type

    if hasattr(hub_kernels, "get_device_type"):
        wrap(runtime.ledger, hub_kernels, "get_device_type", giving_real_type)
    if hasattr(hub_kernels, "lazy_load_kernel"):
        replace(runtime.ledger, [hub_kernels], lazy_load_kernel=lambda *args, **kwargs: uses.hit())


def skip_model_kernel(runtime: Runtime, modeling: ModuleType) -> None:
    """RWKV and YOSO fetch or compile a kernel in their constructors."""
    if hasattr(modeling, "is_torch_cuda_available"):
        replace(runtime.ledger, [modeling], is_torch_cuda_available=lambda: False)


def skip_linear_attention(runtime: Runtime, import_utils: ModuleType) -> None:
    """4.57 on: Qwen3-Next and others prefer fla's Triton kernels, which are slower here than their own torch code."""

    def declining(is_available: Function) -> Function:
        def is_preferred() -> bool:
            if is_available():
                what = "transformers' use of flash-linear-attention"
                runtime.events.substitution(what, "its portable layers", "slower", "library-patch").hit()
            return False

        return is_preferred

    if hasattr(import_utils, "is_flash_linear_attention_available") and "triton" not in runtime.settings.provide:
        wrap(runtime.ledger, import_utils, "is_flash_linear_attention_available", declining)


def refuse_mra(runtime: Runtime, modeling: ModuleType) -> None:
    """Without its kernel, MRA's attention returns zeros and says nothing."""

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise not_portable("MRA's attention exists only as a CUDA kernel", "Use another model, or an NVIDIA GPU.")

    skip_model_kernel(runtime, modeling)
    if hasattr(modeling, "mra2_attention"):
        replace(runtime.ledger, [modeling], mra2_attention=refuse)


def allow_stand_in_imports(runtime: Runtime, dynamic_modules: ModuleType) -> None:
    """Before it runs a model's own code, transformers probes for each package that the code names."""

    stand_ins = {name for name, package in BY_IMPORT_NAME.items() if package.stand_in}

    def without_stand_ins(original: Function) -> Function:
        return lambda *args, **kwargs: [name for name in original(*args, **kwargs) if name not in stand_ins]

    if hasattr(dynamic_modules, "get_imports"):
        wrap(runtime.ledger, dynamic_modules, "get_imports", without_stand_ins)


def portable_flash_attention(runtime: Runtime, modeling: ModuleType) -> None:
    """Serve `attn_implementation="flash_attention_2"` and its relatives."""
    what = "transformers' flash attention"

    def without_flash(model: Any, config: Any) -> str:
        # Only the flash path is sure to keep apart sequences that are packed into one row.
        soft_capped = getattr(config, "attn_logit_softcapping", None)  # which the sdpa path leaves out
        choice = "sdpa" if getattr(model, "_supports_sdpa", False) and not soft_capped else "eager"
        replacement = f"{choice} attention (packed sequences may mix)"
        runtime.events.substitution(what, replacement, "differs", "library-patch").hit()
        return choice

    def choosing(original: Function) -> Function:
        def choose(model: Any, attn_implementation: object, *args: Any, **kwargs: Any) -> str:
            if _FLASH.fullmatch(str(attn_implementation)) and getattr(model, "_supports_flash_attn", False):
                if _stand_in_suffices(model) and _load(runtime):
                    runtime.events.substitution(what, "the stand-in for flash_attn", "slower", "stand-in").hit()
                    return _FLASH_2
                attn_implementation = without_flash(model, model.config)
            return original(model, attn_implementation, *args, **kwargs)

        return choose

    def enable_before_4_54(model_class: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        config._attn_implementation = without_flash(model_class, config)
        return config

    base = getattr(modeling, "PreTrainedModel", None)
    if hasattr(base, "_check_and_adjust_attn_implementation"):
        wrap(runtime.ledger, base, "_check_and_adjust_attn_implementation", choosing)
    if hasattr(base, "_check_and_enable_flash_attn_2"):
        runtime.ledger.set(base, "_check_and_enable_flash_attn_2", classmethod(enable_before_4_54))


def _stand_in_suffices(model: Any) -> bool:
    """Not for a model that needs a later kernel's features, nor one that was refused its own imports of flash_attn."""
    if _FLASH_2 not in (getattr(model, "_compatible_flash_implementations", None) or [_FLASH_2]):
        return False
    return bool(getattr(sys.modules.get(type(model).__module__), "is_flash_attn_2_available", lambda: True)())


def _is_another_flash_attn() -> bool:
    """A probe also finds the stand-in, under `--provide` or laid over an installed package that has no kernels."""
    if importlib.util.find_spec("flash_attn") is None:
        return False
    try:
        function = importlib.import_module("flash_attn").flash_attn_func
    except (ImportError, AttributeError):
        return True
    return not function.__module__.startswith("torchport.")


def _load(runtime: Runtime) -> bool:
    """Have transformers import the stand-in. It is still not advertised to the models that only ask."""
    utils = importlib.import_module("transformers.modeling_flash_attention_utils")
    if not hasattr(utils, "lazy_import_flash_attention") or _is_another_flash_attn():
        return False
    if not utils.is_flash_attn_2_available():
        replace(runtime.ledger, [utils], is_flash_attn_2_available=lambda *args, **kwargs: True)
    utils.lazy_import_flash_attention(_FLASH_2)
    return True
