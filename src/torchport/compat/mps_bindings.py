"""The bindings in `torch._C` that make a Mac's build of torch differ from a Linux build."""

from __future__ import annotations

from typing import Any

HAS_MPS = "_has_mps"
CHIP_NAME = "_mps_get_name"
CORE_COUNT = "_mps_get_core_count"
STREAM_BASE = "_MPSStreamBase"
CURRENT_STREAM = "_mps_getCurrentStream"
SET_STREAM = "_mps_setStream"
WAIT_FOR_BUFFERS = "_mps_allocator_waitForEvents"
SLEEP = "_mps_sleep"
HAS_PERFORMANCE_PRIMITIVES = "_mps_has_mpp"
SHADER = "_mps_MetalKernel"
USING_THE_COMMAND_BUFFER = (
    "_mps_deviceSynchronize",
    "_mps_emptyCache",
    "_mps_recordEvent",
    "_mps_waitForEvent",
    "_mps_synchronizeEvent",
    "_mps_elapsedTimeOfEvents",
    "_accelerator_synchronizeDevice",
    "_accelerator_emptyCache",
)
CAPTURE_QUERIES = ("_mps_isCaptureEnabled", "_mps_isCapturing")
METAL_ONLY = (
    "_mps_compileShader",
    "_mps_loadMetalllib",
    "_mps_loadMetallibFromPath",
    "_mps_startCapture",
    "_mps_stopCapture",
    "_mps_host_alias_storage",
)
CUDA_FLAGS = ("_has_cuda", "_has_cudnn", "_has_cusparselt", "_has_magma")
CUDA_PREFIXES = ("_cuda_", "_nccl_")
CUDA_IN_EVERY_BUILD = (
    "_cuda_CUDAAllocator",
    "_cuda_beginAllocateCurrentThreadToPool",
    "_cuda_beginAllocateToPool",
    "_cuda_endAllocateToPool",
    "_cuda_isCurrentStreamCapturing",
    "_cuda_releasePool",
)


def address(tensor: Any) -> int:
    """Of the C++ object behind a tensor."""
    return tensor._cdata
