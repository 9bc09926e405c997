"""Which of the engine's headers stands for each header of the CUDA toolkit."""

from __future__ import annotations

import re

from torchport.kernels.cuda_cpp.engine.tokens import Token

_HEADERS = {
    r"(cuda|cuda_runtime|cuda_runtime_api|cuda_device_runtime_api|driver_types|builtin_types)\.h": "runtime_api.h",
    r"(device_launch_parameters|vector_types|vector_functions|host_defines|crt/host_defines)\.h": "runtime_api.h",
    r"(device_functions|device_atomic_functions|math_functions|math_constants|sm_\d+_\w+)\.h": "cuda.h",
    r"cuda_(fp16|bf16)\.h(pp)?": "half.h",
    r"cooperative_groups(/\w+)?\.h": "groups.h",
    r"cub/.*": "cub.h",
    r"thrust/.*": "thrust.h",
    r"cuda/std/(\w+)|cuda/functional": "cuda_std.h",
    r"mma\.h": "tensor_cores.h",
    r"curand_(kernel|philox4x32_x|normal|uniform)\.h": "curand.h",
    # Often included and not used. Any use fails to compile, at its own line.
    r"(cu(blas|dnn|sparse|solver|fft)\w*|curand|nvrtc|cuda_fp8|cuda_profiler_api)\.h": "runtime_api.h",
}
_REFUSED = {
    r"(cutlass|cute)/.*": "CUTLASS",
    r"tiny-cuda-nn/.*": "tiny-cuda-nn",
    r"nccl\.h": "NCCL",
    r"optix\w*\.h": "OptiX",
    r"cuda_?(gl|GL)\w*\.h": "OpenGL interop",
}


def redirect(directives: list[list[Token]]) -> None:
    for line in directives:
        if len(line) < 3 or line[1].text != "include":
            continue
        if replacement := _replacement("".join(token.text for token in line[2:])[1:-1]):
            for token in line[1:]:
                token.replacement = ""
            line[1].replacement = replacement


def _replacement(header: str) -> str | None:
    for pattern, ours in _HEADERS.items():
        if re.fullmatch(pattern, header):
            return f"include <torchport_cuda/{ours}>"
    for pattern, library in _REFUSED.items():
        if re.fullmatch(pattern, header):
            return f'error "{header} is part of {library}, which needs an NVIDIA GPU"'
    return None
