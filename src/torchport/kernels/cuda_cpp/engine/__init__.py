"""Runs CUDA C++ on the CPU's cores. It knows nothing of torch, and runs no compiler.

A build passes each file through `rewrite` and compiles it with `compile_flags`; a .cu file also gets `CUDA_FLAGS` and
includes `PRELUDE` first. An `Engine` loads the library built from `RUNTIME_SOURCES`, which every extension then uses.
"""

from torchport.kernels.cuda_cpp.engine.compiling import (
    ABI_VERSION,
    CUDA_FLAGS,
    PRELUDE,
    RUNTIME_SOURCES,
    compile_flags,
    explain,
    exports,
    fingerprint,
)
from torchport.kernels.cuda_cpp.engine.declarations import Outline
from torchport.kernels.cuda_cpp.engine.linkage import FILE_TAG, definition_of_file_tag, with_nvccs_linkage
from torchport.kernels.cuda_cpp.engine.rewriting import rewrite
from torchport.kernels.cuda_cpp.engine.rewriting.active_lanes import with_declared_parameters
from torchport.kernels.cuda_cpp.engine.running import Engine, Failure, Kernel, KernelError, KernelStatistics, Parameter
from torchport.kernels.cuda_cpp.engine.tokens import Token, join, tokenize

__all__ = [
    "ABI_VERSION",
    "CUDA_FLAGS",
    "FILE_TAG",
    "PRELUDE",
    "RUNTIME_SOURCES",
    "Engine",
    "Failure",
    "Kernel",
    "KernelError",
    "KernelStatistics",
    "Outline",
    "Parameter",
    "Token",
    "compile_flags",
    "definition_of_file_tag",
    "explain",
    "exports",
    "fingerprint",
    "join",
    "rewrite",
    "tokenize",
    "with_declared_parameters",
    "with_nvccs_linkage",
]
