"""What CUDA refuses while a graph is being captured, and what it allows although the CPU would read values."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from torchport.compat.kernels import Kernels
from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import DispatchKey, DispatchKeySet, _ExcludeDispatchKeyGuard
from torchport.compat.schemas import Op, tensors_in
from torchport.core.errors import NotPortableError, not_portable
from torchport.core.ledger import Ledger

aten = torch.ops.aten
_WOULD_WAIT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def would_wait(op: Op, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether CUDA's kernel needs the device's values on the host."""
    if op is aten.index.Tensor:
        return any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(args[1]))
    if op is aten.one_hot.default:
        return len(args) < 2 or args[1] == -1
    if kwargs.get("output_size") is not None:  # repeat_interleave
        return False
    return op is aten.is_nonzero.default or bool(_WOULD_WAIT.intersection(op.tags))


def waiting_error(what: object) -> NotPortableError:
    return not_portable(
        f"operation not permitted when stream is capturing: {what} needs the device's values now",
        "Move it out of the graph, as on CUDA.",
    )


def enforce(ledger: Ledger, is_from_device: Callable[[Tensor], bool]) -> None:
    """Apply the rules that no op shows, to this thread, until the ledger is undone."""
    capturing = threading.get_ident()

    def refusing(original: Function) -> Function:
        def read(self: Tensor, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == capturing and is_from_device(self):
                raise waiting_error("Tensor.tolist")
            return original(self, *args, **kwargs)

        return read

    wrap(ledger, Tensor, "tolist", refusing)
    ledger.defer(register_optimizer_step_pre_hook(_require_capturable).remove)
    Kernels(ledger).replace("aten::one_hot", "AutogradCPU", _whole_one_hot)


def _whole_one_hot(*args: Any) -> Tensor:
    """Only on the CPU does it read its input, to check the range. As one op, it does so unseen."""
    with _ExcludeDispatchKeyGuard(DispatchKeySet(DispatchKey.AutogradCPU)):
        return aten.one_hot.default(*args)


def _require_capturable(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if not all(group.get("capturable", True) for group in optimizer.param_groups):
        raise not_portable(
            f"attempting CUDA graph capture of step() for {type(optimizer).__name__}, whose step count is on the host",
            "Create the optimizer with capturable=True, as on CUDA.",
        )
