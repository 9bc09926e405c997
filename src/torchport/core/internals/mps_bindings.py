"""Private names needed to make a Linux build of torch look like a Mac's."""

from __future__ import annotations

from typing import Any

from torchport.core.internals import Internals

private = Internals(
    bindings="torch:_C",
    uses_cxx11_abi="torch._C:_GLIBCXX_USE_CXX11_ABI",
    registered_for="torch._C:_dispatch_get_registrations_for_dispatch_key",
    has_kernel="torch._C:_dispatch_has_kernel_for_dispatch_key",
    no_dispatch_modes="torch._C:_DisableTorchDispatch",
    no_function_modes="torch._C:DisableTorchFunction",
    no_transforms="torch._C:_DisableFuncTorch",
    inductor_backend="torch:_TorchCompileInductorWrapper",
    lookup_backend="torch._dynamo:lookup_backend",
    leaves="torch.utils._pytree:tree_leaves",
    exchange_cuda_device="torch.cuda:_exchange_device",
    maybe_exchange_cuda_device="torch.cuda:_maybe_exchange_device",
    cudnn="torch.backends.cudnn:_cudnn",
    set_default_tensor_type="torch._C:_set_default_tensor_type",
    nvtx="torch.cuda.nvtx:_nvtx",
    is_capturing="torch.cuda.graphs:_cuda_isCurrentStreamCapturing",
    is_math_attention_on="torch._C:_get_math_sdp_enabled",
    is_flash_attention_on="torch._C:_get_flash_sdp_enabled",
    is_efficient_attention_on="torch._C:_get_mem_efficient_sdp_enabled",
    attention_priorities="torch._C:_get_sdp_priority_order",
    current_stream="torch._C:_accelerator_getStream",
    set_stream="torch._C:_accelerator_setStream",
    has_nccl="torch.distributed.distributed_c10d:_NCCL_AVAILABLE",
)

ATTENTION_SWITCHES = ("is_math_attention_on", "is_flash_attention_on", "is_efficient_attention_on")
HAS_MPS = "_has_mps"
CHIP_NAME = "_mps_get_name"
CORE_COUNT = "_mps_get_core_count"
STREAM_BASE = "_MPSStreamBase"
CURRENT_STREAM = "_mps_getCurrentStream"
SET_STREAM = "_mps_setStream"
WAIT_FOR_BUFFERS = "_mps_allocator_waitForEvents"
SLEEP = "_mps_sleep"
HAS_PERFORMANCE_PRIMITIVES = "_mps_has_mpp"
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


def schema(op: Any) -> Any:
    return op._schema


def address(tensor: Any) -> int:
    """Of the C++ object behind a tensor."""
    return tensor._cdata


def run_composite(op: Any, *args: Any) -> Any:
    """Call the kernel that is made of other ops, although the device has one of its own."""
    return op._op_dk(private.bindings.DispatchKey.CompositeImplicitAutograd, *args)
