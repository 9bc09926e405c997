"""The public names that torchport replaces and that older supported releases lack, so that no row reports them."""

from torchport.core.releases import OLDEST_TORCH, Release, release_of

_ADDED_IN: dict[str, Release] = {
    "GreenContext": (2, 10),
    "get_memory_info": (2, 10),
    "load_metallib": (2, 13),
    "caching_allocator_disabled": (2, 12),
    "current_solver_handle": (2, 13),
    "blas_workspace_size": (2, 13),
    "cublas_workspace_size": (2, 13),
    "cublaslt_workspace_size": (2, 13),
}


def is_expected(name: str, version: str) -> bool:
    return release_of(version) >= _ADDED_IN.get(name, OLDEST_TORCH)
