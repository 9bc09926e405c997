"""Private names behind float64 on a device that lacks it, and behind the host twins."""

from torchport.core.internals import Internals

private = Internals(
    DispatchKey="torch._C:DispatchKey",
    force_keys="torch._C:_ForceDispatchKeyGuard",
    included_keys="torch._C:_dispatch_tls_local_include_set",
    excluded_keys="torch._C:_dispatch_tls_local_exclude_set",
)
