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
    destroy_library="torch.library:Library._destroy",
    decompositions="torch._decomp:decomposition_table",
)


def schema_of(op: Any) -> Any:
    return op._schema
