"""Private names that the dispatch modes and kernels of several parts share."""

from typing import Any

from torchport.core.internals import Internals

private = Internals(
    DispatchMode="torch.utils._python_dispatch:TorchDispatchMode",
    set_frame_strategy="torch._C._dynamo.eval_frame:set_code_exec_strategy",
    FrameStrategy="torch._C._dynamo.eval_frame:_FrameExecStrategy",
    FrameAction="torch._C._dynamo.eval_frame:_FrameAction",
)


def schema_of(op: Any) -> Any:
    return op._schema


def run_kernel(op: Any, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call the C++ kernel that `op` has under one dispatch key."""
    return op._op_dk(key, *args, **kwargs)


def never_compile(function: Any) -> Any:
    """Keep torch.compile out of a function and all that it calls, without importing the compiler."""
    skip = private.FrameAction.SKIP
    private.set_frame_strategy(function.__code__, private.FrameStrategy(skip, skip))
    return function


def plain_mode_base() -> Any:
    """A base for dispatch modes that, unlike torch's own, does not import the compiler on first use."""
    return type("PlainMode", (private.DispatchMode,), {"_should_skip_dynamo": classmethod(lambda cls: False)})
