"""The `kernels` package: attention kernels from the Hub that are builds of a package with a stand-in."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime
from torchport.standins.finder import StandInFinder

# Not vllm-flash-attn3, whose functions take other parameters.
_BUILDS = {
    "kernels-community/flash-attn": "flash_attn",
    "kernels-community/flash-attn2": "flash_attn",
    "kernels-community/flash-attn3": "flash_attn_3",
    "varunneal/flash-attention-3": "flash_attn_3",
    "kernels-community/sage_attention": "sageattention",
    "kernels-community/sage-attention": "sageattention",
    "sageattention/sage-attention": "sageattention",
}


def serve_attention_kernels(runtime: Runtime, kernels: ModuleType) -> None:
    """Nothing is downloaded for them. `has_kernel` still says no, so a program with a fallback takes that."""

    def serving(original: Function) -> Function:
        def get_kernel(repo_id: str, *args: Any, **kwargs: Any) -> Any:
            if (package := _BUILDS.get(repo_id.lower())) is None:
                return original(repo_id, *args, **kwargs)
            what = f"the Hub kernel {repo_id}"
            runtime.events.substitution(what, f"the stand-in for {package}", "slower", "stand-in").hit()
            return StandInFinder(runtime).module(package)

        return get_kernel

    wrap(runtime.ledger, kernels, "get_kernel", serving)
