"""Private names needed to find the ops that a device lacks, and to put kernels in their place."""

from __future__ import annotations

from typing import Any

from torchport.core.internals import Internals

private = Internals(
    registrations="torch._C:_dispatch_get_registrations_for_dispatch_key",
    dispatch_key_for_device="torch._C:_dispatch_key_for_device",
    DispatchKey="torch._C:DispatchKey",
    DispatchKeySet="torch._C:DispatchKeySet",
    takes_numbers_as_tensors="torch._C:_should_allow_numbers_as_tensors",
    without_autocast="torch._C:_DisableAutocast",
    without_overrides="torch._C:DisableTorchFunctionSubclass",
    make_wrapper_subclass="torch:Tensor._make_wrapper_subclass",
    validate_flex_device="torch.nn.attention.flex_attention:_validate_device",
    destroy_library="torch.library:Library._destroy",
    decompositions="torch._decomp:decomposition_table",
)


def version_of(tensor: Any) -> int:
    return int(tensor._version)


def make_shell(cls: type, device: Any) -> Any:
    """A tensor of a subclass that has a device but no elements."""
    import torch

    return private.make_wrapper_subclass(cls, (0,), dtype=torch.float32, device=device)


def register_kernel(library: Any, name: str, key: str, kernel: Any, with_keyset: bool) -> None:
    """`Library.impl` without its bookkeeping, which can forbid the program to register its own kernel for the op."""
    library.m.impl(name, key, kernel, with_keyset)
