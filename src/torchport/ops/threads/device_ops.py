"""The kernels that may give the device work."""

from __future__ import annotations

from torchport.compat.kernels import registered
from torchport.compat.private_names import _dispatch_has_kernel_for_dispatch_key

# Not c10d, whose kernels wait for other processes, nor a program's own ops, which may wait for other threads.
_NAMESPACES = ("aten::", "torchvision::")
# These only allocate, under the allocator's own lock, or describe memory.
_NO_WORK = {
    *("empty", "empty_strided", "set_", "is_set_to", "record_stream"),
    *("view", "view_as_real", "view_as_complex", "as_strided", "_reshape_alias", "unfold"),
}
# The kernel that every device shares calls Metal itself.
_SHARED = {"aten::copy_", "aten::ldexp.Tensor", "aten::ldexp_", "aten::ldexp.out"}


def _is_one_kernel(name: str) -> bool:
    return bool(_dispatch_has_kernel_for_dispatch_key(name, "CompositeExplicitAutograd"))


def working_kernels() -> set[tuple[str, str]]:
    """Each as (op, dispatch key)."""
    by_key = {
        "MPS": registered("MPS") | set(filter(_is_one_kernel, _SHARED)),
        "SparseMPS": registered("SparseMPS"),
    }
    return {
        (name, key)
        for key, names in by_key.items()
        for name in names
        if name.startswith(_NAMESPACES) and name.partition("::")[2].partition(".")[0] not in _NO_WORK
    }
