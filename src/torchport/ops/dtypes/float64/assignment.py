"""`tensor.data = other` across the line between plain and host-backed tensors.

This is how `Module.to` converts a parameter while optimizers keep holding it. torch's own setter would leave a
plain tensor without memory, so here the Python object takes over the other's class and C++ tensor instead.
"""

from __future__ import annotations

from typing import Any

import torch

from torchport.compat.private_attributes import HOOK_TABLES, PARAMETER_MARK, never_compile
from torchport.compat.private_names import DisableTorchFunction, TensorBase, _swap_tensor_impl
from torchport.core.errors import not_portable
from torchport.core.runtime import Runtime
from torchport.ops.dtypes.float64.parameters import note_class
from torchport.ops.dtypes.float64.tensor import OWN_ATTRIBUTES, HostBacked, backed_class


def install(runtime: Runtime) -> None:
    native = torch.Tensor.data

    @never_compile
    def assign(tensor: torch.Tensor, value: Any) -> None:
        if not (isinstance(value, torch.Tensor) and (isinstance(tensor, HostBacked) or isinstance(value, HostBacked))):
            native.__set__(tensor, value)  # type: ignore[attr-defined]
            return
        with DisableTorchFunction():
            if isinstance(tensor, HostBacked) and isinstance(value, HostBacked):
                native.__set__(tensor, value)  # type: ignore[attr-defined]
                tensor.torchport_host = value.torchport_host.detach()
            else:
                _cross(tensor, value)
                note_class(runtime, tensor)

    data = property(native.__get__, assign, doc=native.__doc__)  # type: ignore[attr-defined]
    runtime.ledger.set(torch.Tensor, "data", data)
    HostBacked.data = data  # type: ignore[assignment]  # these tensors may outlive the runtime


def _other_class(tensor: torch.Tensor) -> type:
    if not isinstance(tensor, HostBacked):
        return backed_class(type(tensor))
    plain = torch.nn.Parameter if vars(tensor).get(PARAMETER_MARK) else torch.Tensor
    return getattr(tensor, "torchport_plain_class", plain)


def _cross(tensor: torch.Tensor, value: torch.Tensor) -> None:
    if not tensor.is_leaf:
        raise not_portable(
            "the .data of a computed tensor cannot change between float64 on the device and another dtype or device",
            "Use tensor = tensor.to(...) instead.",
        )
    if value.is_meta or tensor.is_meta or value.layout != tensor.layout:
        raise RuntimeError(
            "Attempted to call `variable.set_data(tensor)`, but `variable` and `tensor` have incompatible tensor type."
        )
    grad, old_class, new_class = tensor.grad, type(tensor), _other_class(tensor)
    hooks = {name: getattr(tensor, name) for name in HOOK_TABLES}
    other = TensorBase.data.__get__(value).requires_grad_(tensor.requires_grad)

    _swap_tensor_impl(tensor, other)
    tensor.__class__ = new_class
    other.__class__ = HostBacked if issubclass(old_class, HostBacked) else torch.Tensor
    giver, taker = (other, tensor) if isinstance(tensor, HostBacked) else (tensor, other)
    vars(taker).update({name: vars(giver).pop(name) for name in OWN_ATTRIBUTES if name in vars(giver)})
    vars(tensor).pop(PARAMETER_MARK, None)

    for name, table in hooks.items():
        if table is not None:
            setattr(tensor, name, table)
    if other.requires_grad:  # a graph from before still leads to `other`
        setattr(other, HOOK_TABLES[0], None)
        other.register_hook(_refuse_old_graph)
    # A gradient must match its tensor when it is attached, so it is converted now rather than by the caller.
    if grad is not None and grad.shape == tensor.shape:
        other.grad = None
        grad.data = _converted(grad, tensor)
        tensor.grad = grad


def _converted(grad: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    emulator = (like if isinstance(like, HostBacked) else grad).torchport_emulator  # type: ignore[attr-defined]
    return emulator.call(grad.detach().to, (like,), {})


def _refuse_old_graph(grad: torch.Tensor) -> None:
    raise not_portable(
        "a parameter changed between float64 on the device and another dtype or device after this graph was built",
        "Convert the model before the forward pass.",
    )
