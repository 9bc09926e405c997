"""The tensor that reports the device while its values live on the host."""

from __future__ import annotations

import copy
import functools
from typing import TYPE_CHECKING, Any

import torch

from torchport.compat.private_attributes import never_compile
from torchport.compat.private_names import (
    DisableTorchFunctionSubclass,
    DispatchKey,
    TensorBase,
    _make_wrapper_subclass,
    _set_conj,
    _set_neg,
    _SetExcludeDispatchKeyGuard,
)
from torchport.core.errors import not_portable

if TYPE_CHECKING:
    from torchport.ops.dtypes.float64.emulator import Float64Emulator

OWN_ATTRIBUTES = ("torchport_host", "torchport_emulator", "torchport_graph")
_PYTHON_KEY, _SNAPSHOT_KEY = DispatchKey.Python, DispatchKey.PythonTLSSnapshot
_ACCESSORS = frozenset(("__get__", "__set__", "dim", "size", "stride", "numel", "is_floating_point", "is_complex"))


class HostBacked(torch.Tensor):
    """A float64 or complex128 device tensor, or a view of one.

    It has no memory on the device, so whatever would read memory directly is sent to the host tensor.
    Autograd sees only this tensor; the host tensor never requires a gradient.
    """

    torchport_host: torch.Tensor
    torchport_emulator: Float64Emulator
    torchport_graph: object

    def __new__(cls, data: torch.Tensor, requires_grad: bool | None = None) -> Any:
        """Libraries rebuild a parameter as `type(parameter)(data, requires_grad=...)`."""
        if requires_grad is None and not issubclass(cls, torch.nn.Parameter):
            return data
        return torch.nn.Parameter(data, requires_grad is not False)

    @classmethod
    @never_compile
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(map(_goes_first, types)):
            return NotImplemented
        # `torch.tensor` excludes these keys, and the device's kernels would then read memory that is not there.
        with (
            DisableTorchFunctionSubclass(),
            _SetExcludeDispatchKeyGuard(_PYTHON_KEY, False),
            _SetExcludeDispatchKeyGuard(_SNAPSHOT_KEY, False),
        ):
            if getattr(function, "__name__", None) in _ACCESSORS or (support := _support_in(args, kwargs)) is None:
                return function(*args, **kwargs)
            return support.call_and_mark(support.routes.find(function), args, kwargs)

    @classmethod
    @never_compile
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        support = _support_in(args, kwargs or {})
        if support is None or not all(map(is_familiar, types)):
            return NotImplemented
        return support.dispatcher.dispatch(op, types, args, kwargs or {})

    def as_subclass(self, cls: type) -> Any:
        alias = torch.ops.aten.alias(self)
        alias.__class__ = backed_class(cls)
        return alias

    def tolist(self) -> Any:
        return self.torchport_host.tolist()

    def numpy(self, *, force: bool = False) -> Any:
        if force:
            return self.detach().cpu().numpy(force=True)
        return torch.empty(0, dtype=torch.uint8, device=self.torchport_emulator.device).numpy()  # the usual error

    def data_ptr(self) -> int:
        return self.torchport_host.data_ptr()

    def untyped_storage(self) -> torch.UntypedStorage:
        return self.torchport_host.untyped_storage()

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        raise BufferError("torchport: a float64 tensor has no memory on the device to export. Export tensor.cpu().")

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.dim() == 0 else object.__format__(self, spec)

    def __repr__(self) -> str:  # type: ignore[override]
        from torchport.ops.dtypes.float64.printing import describe

        return describe(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        from torchport.ops.dtypes.float64.saving import as_plain

        return as_plain(self).__reduce_ex__(protocol)

    def __copy__(self) -> torch.Tensor:
        return self._like(self.torchport_host, user_attributes(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        if not self.is_leaf:
            return super().__deepcopy__(memo)  # the usual error
        twin = memo[id(self)] = self._like(copy.deepcopy(self.torchport_host, memo), {})
        vars(twin).update(copy.deepcopy(user_attributes(self), memo))
        if not isinstance(self, torch.nn.Parameter):
            twin.grad = copy.deepcopy(self.grad, memo)
        return twin

    def _like(self, host: torch.Tensor, attributes: dict[str, Any]) -> HostBacked:
        twin = backed_by(host.detach(), self.torchport_emulator)
        twin.__class__, twin.requires_grad = type(self), self.requires_grad
        vars(twin).update(attributes)
        return twin


def backed_by(host: torch.Tensor, support: Float64Emulator) -> HostBacked:
    """Wrap a host tensor that nothing else uses."""
    if host.layout not in (torch.strided, torch.sparse_coo):  # C++ would abort on a wrapper with such a layout
        raise not_portable(
            f"this call cannot give a float64 tensor with layout {host.layout} on the device",
            "Use the sparse COO layout, or make the tensor on the CPU and then move it.",
        )
    geometry: dict[str, Any] = {}
    if host.layout == torch.strided:
        nbytes = host.untyped_storage().nbytes()
        geometry = {"strides": host.stride(), "storage_offset": host.storage_offset(), "storage_size": nbytes}
    tensor = _make_wrapper_subclass(
        HostBacked, host.shape, dtype=host.dtype, layout=host.layout, device=support.device, **geometry
    )
    tensor.torchport_host, tensor.torchport_emulator = host, support
    if host.is_conj():
        _set_conj(tensor, True)
    if host.is_neg():
        _set_neg(tensor, True)
    return tensor


def follow_host(tensor: HostBacked) -> None:
    """Take over the shape and strides that an op gave the host tensor."""
    host = tensor.torchport_host
    if host.shape != tensor.shape or (
        host.layout == torch.strided
        and (host.stride() != tensor.stride() or host.storage_offset() != tensor.storage_offset())
    ):
        with torch.inference_mode(tensor.is_inference()):
            TensorBase.data.__set__(tensor, backed_by(host, tensor.torchport_emulator))


def user_attributes(tensor: torch.Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(tensor).items() if name not in OWN_ATTRIBUTES}


@functools.cache
def backed_class(plain: Any) -> type:
    """The host-backed counterpart of a tensor class, such as nn.Parameter."""
    if is_familiar(plain):
        return HostBacked if plain is torch.Tensor else plain
    namespace = {"torchport_plain_class": plain}
    if getattr(plain, "cls_to_become", None) is not None:  # a lazy module's parameter or buffer
        namespace["cls_to_become"] = backed_class(plain.cls_to_become)
    return type(plain.__name__, (HostBacked, plain), namespace)


def is_familiar(kind: type) -> bool:
    return kind is torch.Tensor or issubclass(kind, HostBacked)


def _goes_first(kind: Any) -> bool:
    """Whether this is a class that wraps tensors, and so must take itself apart before a double is computed on."""
    if is_familiar(kind):
        return False
    return not issubclass(kind, torch.Tensor) or kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _support_in(args: Any, kwargs: dict[str, Any]) -> Float64Emulator | None:
    for value in (*args, *kwargs.values()):
        if isinstance(value, HostBacked):
            return value.torchport_emulator
        if isinstance(value, list | tuple) and (support := _support_in(value, {})) is not None:
            return support
    return None
