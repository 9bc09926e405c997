"""`torch.utils.cpp_extension` of torch 2.9 to 2.16: CUDA sources stop at the user's line. C++ sources still build."""

from __future__ import annotations

import inspect
import os
from types import ModuleType
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.core.errors import not_portable
from torchport.core.runtime import Runtime


def refuse_cuda_sources(runtime: Runtime, extension: ModuleType) -> None:
    def make(original: Function) -> Function:
        def build(*args: Any, **kwargs: Any) -> Any:
            given = inspect.signature(original).bind(*args, **kwargs).arguments
            if original.__name__ == "CUDAExtension" or _needs_cuda(given):
                raise not_portable(
                    f"the extension {given['name']!r} is CUDA source code, which only an NVIDIA GPU can run",
                    "Write that step with torch operations, or turn off the option that selects the extension.",
                )
            return original(*args, **kwargs)

        return build

    for name in ("load", "load_inline", "CUDAExtension"):
        wrap(runtime.ledger, extension, name, make)


def _needs_cuda(given: dict[str, Any]) -> bool:
    sources = given.get("sources", ())
    files = [sources] if isinstance(sources, str | os.PathLike) else sources
    has_cuda_file = any(os.fspath(file).endswith((".cu", ".cuh")) for file in files)
    return bool(has_cuda_file or given.get("cuda_sources") or given.get("with_cuda"))
