"""Ops that the device lacks for sparse COO tensors, which really live on it even if it has no sparse op at all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchport.compat.kernels import Kernels, dispatch_key, registered
from torchport.compat.private_names import DispatchKey, DispatchKeySet
from torchport.compat.schemas import find_op
from torchport.core.runtime import Runtime
from torchport.ops.missing.dense import lazy_kernel

# These only arrange a tensor's indices and values, or copy them, so the CPU's kernels suit any device.
_STRUCTURAL = frozenset(
    """_sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors empty.memory_format empty_like
    _indices _values indices values _nnz sparse_dim dense_dim _dimI _dimV is_coalesced _coalesced_
    clone copy_ copy_sparse_to_sparse_ sparse_resize_ sparse_resize_and_clear_ resize_as_sparse_ zero_
    _sparse_broadcast_to permute unsqueeze view_as_real view_as_complex""".split()  # noqa: SIM905
)
_HOST_ONLY = {"aten::_pin_memory", "aten::is_pinned"}


def install(runtime: Runtime) -> None:
    kernels, key = Kernels(runtime.ledger), f"Sparse{dispatch_key(runtime.device)}"
    for name in registered("SparseCPU") - registered(key) - _HOST_ONLY:
        if name.removeprefix("aten::") in _STRUCTURAL:
            kernels.add(name, key, _borrowed_from_cpu(name))
        elif name.startswith("aten::"):
            kernels.add(name, key, lazy_kernel(runtime, name, "sparse", only_on_host=True))


def _borrowed_from_cpu(name: str) -> Callable[..., Any]:
    keys = DispatchKeySet(DispatchKey.SparseCPU)
    return lambda *args, **kwargs: find_op(name).redispatch(keys, *args, **kwargs)
