"""`torch.cuda._compile_kernel`."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import place
from torchport.core.runtime import Runtime


class CompiledKernel:
    def __init__(self, given: dict[str, Any]) -> None:
        from torchport.kernels.cuda_cpp.by_name import NamedKernel

        source = given["kernel_source"]
        if header := given.get("header_code"):  # torch 2.9
            source = f"{header}\n{source}"
        folders = [f"-I{folder}" for folder in given.get("cuda_include_dirs") or ()]
        self._kernel = NamedKernel(source, given["kernel_name"], [*folders, *(given.get("nvcc_options") or ())])

    def __call__(
        self,
        grid: Sequence[int] = (1, 1, 1),
        block: Sequence[int] = (1, 1, 1),
        args: Sequence[Any] | None = None,
        shared_mem: int = 0,
        stream: Any = None,
    ) -> None:
        from torchport.kernels.cuda_cpp.by_name import is_for_kernels

        if any(
            isinstance(each, torch.Tensor) and not (is_for_kernels(each) or each.is_pinned()) for each in args or ()
        ):
            raise ValueError("All tensor arguments must be CUDA tensors or pinned CPU tensors")
        self._kernel.launch(grid, block, args or (), shared_mem)

    def set_shared_memory_config(self, shared_mem_bytes: int) -> None:
        """The host needs no notice of a launch's shared memory."""


def compile_for_the_host(runtime: Runtime) -> None:
    def make(original: Function) -> Function:
        return lambda *args, **kwargs: CompiledKernel(inspect.signature(original).bind(*args, **kwargs).arguments)

    wrap(runtime.ledger, *place("_compile_kernel"), make)
