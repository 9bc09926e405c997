"""The private attributes and protocols of torch's objects, each behind a plain name."""

from __future__ import annotations

from typing import Any

import torch

from torchport.compat import private_names
from torchport.core.errors import MissingInternalError

PARAMETER_MARK = "_is_param"  # makes a tensor subclass an instance of nn.Parameter
HOOK_TABLES = ("_backward_hooks", "_post_accumulate_grad_hooks")
TENSOR_FROM_STORAGE = "_construct_CUDA_Tensor_From_Storage_And_Metadata"  # only in CUDA builds
# What `torch.compiler.assume_constant_result` sets. Calling that would import dynamo, which takes a second.
RUN_WHILE_TRACING = "_dynamo_marked_constant"


def schema_of(op: Any) -> Any:
    return op._schema


def run_kernel(op: Any, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call the C++ kernel that `op` has under one dispatch key."""
    return op._op_dk(key, *args, **kwargs)


def is_tracing_tensor(kind: type) -> bool:
    """Fake and functional tensors belong to a compiler's own modes."""
    return kind.__module__.startswith("torch._subclasses")


def backend_name(compiler: Any) -> str:
    """Of the function that dynamo hands its graphs to."""
    return str(getattr(compiler, "_compiler_name", None) or getattr(compiler, "__name__", "its backend"))


def never_compile(function: Any) -> Any:
    """Keep torch.compile out of a function and all that it calls, without importing the compiler."""
    skip = private_names._FrameAction.SKIP
    private_names.set_code_exec_strategy(function.__code__, private_names._FrameExecStrategy(skip, skip))
    return function


def plain_mode_base() -> Any:
    """A base for dispatch modes that, unlike torch's own, does not import the compiler on first use."""
    return type(
        "PlainMode", (private_names.TorchDispatchMode,), {"_should_skip_dynamo": classmethod(lambda cls: False)}
    )


def is_infrastructure(mode: Any) -> bool:
    """Fake tensors and tracing have places of their own, beneath the stack of ordinary modes."""
    return hasattr(mode, "_mode_key")


def bytes_of(typed_storage: Any) -> Any:
    """The untyped storage, without the deprecation warning of the public way."""
    return typed_storage._untyped_storage


def base_of(tensor: Any) -> Any:
    """The tensor itself, unless autograd knows it as a view."""
    return tensor if tensor._base is None else tensor._base


def version_of(tensor: Any) -> int:
    return int(tensor._version)


def make_shell(cls: type, device: Any) -> Any:
    """A tensor of a subclass that has a device but no elements."""
    import torch

    return private_names._make_wrapper_subclass(cls, (0,), dtype=torch.float32, device=device)


def can_swap_memory() -> bool:
    """Older releases have no way to give a storage other memory."""
    return hasattr(torch.UntypedStorage, "_swap_data_ptr_")


def swap_memory(storage: Any, other: Any) -> None:
    storage._swap_data_ptr_(other)


def op_handlers(dtensor_class: Any) -> dict[Any, Any]:
    """The ops that DTensor passes to a function of (op, args, kwargs), instead of splitting them by a rule."""
    return dtensor_class._op_dispatcher._custom_op_handlers


def register_kernel(library: Any, name: str, key: str, kernel: Any, with_keyset: bool) -> None:
    """`Library.impl` without its bookkeeping, which can forbid the program to register its own kernel for the op."""
    library.m.impl(name, key, kernel, with_keyset)


def forget_dispatch(name: str) -> None:
    """The compiler's dispatcher remembers which of an op's kernels to call, also once they have changed."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    op: Any = torch.ops
    for part in (namespace, packet, overload or "default"):  # an op that was never looked up remembers nothing
        if (op := vars(op).get(part)) is None:
            return
    getattr(op, "_dispatch_cache", {}).clear()


def torch_default_device() -> Any:
    """The device of this thread's `torch.set_default_device` or `with torch.device(...)`, if there is one."""
    if not private_names._len_torch_function_stack():
        return None
    return next(
        (
            mode.device
            for mode in private_names._get_current_function_mode_stack()[::-1]
            if isinstance(mode, private_names.DeviceContext)
        ),
        None,
    )


def compiled_part(script_module: Any) -> Any:
    return script_module._c


def as_started(device_module: Any) -> Any:
    """What activation checkpointing needs to see before it saves a device's random state."""
    return type(
        "StartedDevice", (), {"_initialized": True, "__getattr__": lambda _, name: getattr(device_module, name)}
    )()


def enable_autocast_block(block: Any, enabled: bool) -> None:
    block._enabled = enabled


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def script_builtins() -> dict[int, str]:
    """Empty for a torch without the table. That costs only TorchScript, whose own feature reports it."""
    try:
        return private_names._get_builtin_table()
    except MissingInternalError:
        return {}


def is_inside_backward_node() -> bool:
    return private_names._current_autograd_node() is not None


def after_backward(callback: Any) -> None:
    """From inside a backward pass: call `callback` once all of its gradients are accumulated."""
    from torch.autograd import Variable

    Variable._execution_engine.queue_callback(callback)
