"""Private names behind float64 on a device that lacks it, and behind the host twins."""

from __future__ import annotations

from typing import Any

from torchport.core.internals import Internals

private = Internals(
    DispatchKey="torch._C:DispatchKey",
    force_keys="torch._C:_ForceDispatchKeyGuard",
    included_keys="torch._C:_dispatch_tls_local_include_set",
    excluded_keys="torch._C:_dispatch_tls_local_exclude_set",
    exclude_key="torch._C:_SetExcludeDispatchKeyGuard",
    with_callers_keys="torch._C:_RestorePythonTLSSnapshot",
    has_kernel="torch._C:_dispatch_has_kernel_for_dispatch_key",
    OpOverload="torch._ops:OpOverload",
    DispatchMode="torch.utils._python_dispatch:TorchDispatchMode",
    push_mode="torch._C:_push_on_torch_dispatch_stack",
    pop_mode="torch._C:_pop_torch_dispatch_stack",
    mode_count="torch._C:_len_torch_dispatch_stack",
    mode_at="torch._C:_get_dispatch_stack_at",
    without_overrides="torch._C:DisableTorchFunction",
    without_subclass_overrides="torch._C:DisableTorchFunctionSubclass",
    with_overrides="torch._C:_EnableTorchFunction",
    TensorBase="torch._C:TensorBase",
    make_wrapper="torch._C:TensorBase._make_wrapper_subclass",
    set_conj="torch._C:_set_conj",
    set_neg="torch._C:_set_neg",
    swap_tensors="torch._C:_swap_tensor_impl",
    run_backward="torch.autograd:_engine_run_backward",
    rebuild_tensor="torch._utils:_rebuild_tensor",
    legacy_load="torch.serialization:_legacy_load",
    storage_registry="torch.serialization:_package_registry",
    format_values="torch._tensor_str:_tensor_str",
    add_suffixes="torch._tensor_str:_add_suffixes",
    native_norm="torch._VF:norm",
    leaves="torch.utils._pytree:tree_leaves",
    vmap="torch._functorch.vmap:_flat_vmap",
    grad="torch._functorch.eager_transforms:grad_and_value_impl",
    vjp="torch._functorch.eager_transforms:_vjp_with_argnums",
    jvp="torch._functorch.eager_transforms:_jvp_with_argnums",
    before_ddp_forward="torch.nn.parallel:DistributedDataParallel._pre_forward",
    call_backend="torch._dynamo.output_graph:OutputGraph.call_user_compiler",
)

COMPILER_MODULE = "torch._dynamo.output_graph"
FUNCTION_TRANSFORMS = ("vmap", "grad", "vjp", "jvp")
PARAMETER_MARK = "_is_param"  # makes a tensor subclass an instance of nn.Parameter
HOOK_TABLES = ("_backward_hooks", "_post_accumulate_grad_hooks")


def is_infrastructure(mode: Any) -> bool:
    """Fake tensors and tracing have places of their own, beneath the stack of ordinary modes."""
    return hasattr(mode, "_mode_key")


def bytes_of(typed_storage: Any) -> Any:
    """The untyped storage, without the deprecation warning of the public way."""
    return typed_storage._untyped_storage
