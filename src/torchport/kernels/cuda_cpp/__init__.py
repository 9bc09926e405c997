"""CUDA C++ extensions: built for the CPU by `building`, run by `engine`, and given their tensors by `calling`."""

from __future__ import annotations

from types import ModuleType

from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    if not runtime.translates or runtime.written_for != "cuda":
        return
    from torchport.kernels.cuda_cpp.compile_kernel import compile_for_the_host
    from torchport.kernels.cuda_cpp.loading import Loader

    Loader(runtime)
    compile_for_the_host(runtime)

    def build_for_the_host(cpp_extension: ModuleType) -> None:
        from torchport.kernels.cuda_cpp.extensions import patch_cpp_extension

        patch_cpp_extension(runtime, cpp_extension)

    runtime.on_import("torch.utils.cpp_extension", build_for_the_host)
