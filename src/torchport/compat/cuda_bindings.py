"""The bindings in `torch._C` of a CUDA build that programs call themselves, or through a thin private function."""

SLEEP = "_cuda_sleep"
# These free or tune memory that only CUDA's libraries and allocator hold.
HOUSEKEEPING = (
    "_cuda_clearCublasWorkspaces",
    "_cuda_cudaCachingAllocator_set_allocator_settings",
    "_host_emptyCache",
)
