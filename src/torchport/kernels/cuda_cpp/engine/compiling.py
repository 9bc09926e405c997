"""What a build needs to know to compile rewritten sources and the runtime."""

from __future__ import annotations

import functools
import hashlib
import json
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from torchport.kernels.cuda_cpp.engine.rewriting.keywords import COMPILER_MACROS, private_name

_FOLDER = Path(__file__).parent
ABI_VERSION = 2  # as in engine.h
PRELUDE = "torchport_cuda/cuda.h"
RUNTIME_SOURCES = [_FOLDER / "runtime" / "runtime.cpp"]
CUDA_FLAGS = [f"-D{private_name(name)}={value}" for name, value in COMPILER_MACROS.items()]

_X86_FEATURES = {"avx2": "-mavx2", "fma": "-mfma", "f16c": "-mf16c", "bmi1": "-mbmi", "bmi2": "-mbmi2"}
_NOT_COVERED = {
    r"cublas|CUBLAS_": "cuBLAS",
    r"cudnn|CUDNN_": "cuDNN",
    r"cusparse|cusolver": "cuSPARSE or cuSOLVER",
    r"cufft": "cuFFT",
    r"curand": "a part of cuRAND",
    r"nvrtc|CU(module|function|context|result)|cu(Launch|Module|Ctx)": "NVRTC or the driver API",
    r"cuda(Array|Texture|Resource|Channel|CreateTexture|BindTexture)": "textures",
    r"__nv_fp8": "float8",
    r"cub['’]": "a part of cub",
    r"thrust['’]": "a part of thrust",
    r"cooperative_groups['’]|cg['’]": "a part of cooperative groups",
    r"cuda[A-Z]": "a part of CUDA's runtime API",
}


def compile_flags(is_clang: bool) -> list[str]:
    # CUDA code reads memory through any type and lets indices wrap, which nvcc tolerates.
    flags = ["-std=c++20", "-O2", "-fPIC", "-fvisibility=hidden", "-pthread", "-w", f"-I{_FOLDER / 'include'}"]
    flags += ["-fno-strict-aliasing", "-fwrapv", "-fno-math-errno", "-fno-finite-loops", "-fno-stack-protector"]
    flags += ["-fsanitize=shift-exponent"]  # casts.h has the handlers
    if is_clang:
        flags += ["-fno-strict-float-cast-overflow", "-Wno-c++11-narrowing", "-Wno-register", "-fno-strict-return"]
    else:
        flags += ["-fsanitize=float-cast-overflow", "-fno-trapping-math", "-ffp-contract=fast", "-fpermissive"]
        flags += ["-fpeel-loops"]  # it ignores `#pragma unroll`
    if platform.machine() == "x86_64":
        flags += _x86_flags()
    else:
        flags += ["-fsigned-char"]
    return flags


@functools.cache
def _x86_flags() -> list[str]:
    try:
        present = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return []
    return [flag for feature, flag in _X86_FEATURES.items() if feature in present]


@functools.cache
def fingerprint() -> str:
    digest = hashlib.sha256()
    for path in sorted(_FOLDER.rglob("*")):
        if path.suffix in (".py", ".h", ".cpp"):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:20]


def exports(names: Sequence[str]) -> str:
    """Source to append to a file, so that these kernels can be launched by name."""
    entries = "".join(f"::torchport_cuda::export_kernel<&{name}>({json.dumps(name)}), " for name in names)
    return (
        "\nTORCHPORT_CUDA_EXPORTED const ::torchport_cuda::ExportedKernel* torchport_cuda_kernels() {"
        f" static const ::torchport_cuda::ExportedKernel kernels[] = {{{entries}{{}}}}; return kernels; }}\n"
    )


def explain(compiler_output: str) -> str | None:
    """Names the library that the first telling error is about."""
    for error in re.findall(r"error: (.*)", compiler_output):
        if "which needs an NVIDIA GPU" in error:
            return error.removeprefix("#error").strip(' "') + "."
        for pattern, library in _NOT_COVERED.items():
            if re.search(f"['‘]({pattern})", error):
                return f"It uses {library}, which torchport cannot run on a CPU."
    return None
