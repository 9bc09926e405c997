"""Private names needed to watch a program's ops, repeat them on the host, and put cures in their place."""

from __future__ import annotations

from typing import Any

from torchport.core.internals import Internals

private = Internals(
    DispatchKey="torch._C:DispatchKey",
    OpOverload="torch._ops:OpOverload",
    push_mode="torch._C:_push_on_torch_dispatch_stack",
    pop_mode="torch._C:_pop_torch_dispatch_stack",
    mode_count="torch._C:_len_torch_dispatch_stack",
    without_modes="torch._C:_DisableTorchDispatch",
    without_overrides="torch._C:DisableTorchFunction",
    set_key_excluded="torch._C:_dispatch_tls_set_dispatch_key_excluded",
    has_kernel="torch._C:_dispatch_has_kernel_for_dispatch_key",
    registrations="torch._C:_dispatch_get_registrations_for_dispatch_key",
    dispatch_key_for_device="torch._C:_dispatch_key_for_device",
    next_node_number="torch._C._autograd:_get_sequence_nr",
    running_node="torch._C:_current_autograd_node",
    running_backward="torch._C:_current_graph_task_id",
    keys_on_entry="torch._C:_RestorePythonTLSSnapshot",
    module_call="torch.nn:Module._call_impl",
    destroy_library="torch.library:Library._destroy",
)
# Apart, because looking these up imports modules that take a second.
heavy = Internals(
    decompositions="torch._decomp:decomposition_table",
    compiler_counters="torch._dynamo.utils:counters",
)

COMPILER_MODULE = "torch._dynamo.utils"
# While one of these is on the call stack, the stack of dispatch modes may be set aside or half rebuilt.
MODE_KEEPERS = (
    "torch._dynamo",
    "torch._functorch",
    "torch._inductor",
    "torch._ops",
    "torch._subclasses",
    "torch.fx",
    "torch.utils._python_dispatch",
)


def node_number(node: Any) -> int:
    return int(node._sequence_nr())
