"""The public names that torchport replaces and that older supported releases lack, so that no row reports them."""

from torchport.core.releases import Release, release_of

_ADDED: dict[Release, dict[str, str]] = {
    (2, 10): {"torch.cuda": "GreenContext", "torch.accelerator": "get_memory_info"},
    (2, 12): {"torch.cuda": "caching_allocator_disabled"},
    (2, 13): {
        "torch.backends.cuda": "blas_workspace_size cublas_workspace_size cublaslt_workspace_size",
        "torch.cuda": "current_solver_handle",
        "torch.mps": "load_metallib",
    },
    (2, 14): {"torch.accelerator": "random"},
    (2, 15): {"torch.mps": "Stream current_stream default_stream set_stream stream"},
    (2, 16): {"torch.backends.mps": "is_mpp_available", "torch.cuda": "HostMemPool LocalizedAllocator"},
}


def is_expected(module: str, name: str, version: str) -> bool:
    release = release_of(version)
    return not any(release < added and name in names.get(module, "").split() for added, names in _ADDED.items())
