"""The tensor that reports the device while its values live on the host."""

from __future__ import annotations

import copy
import functools
import inspect
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch

from torchport.compat.patching import Function
from torchport.compat.private_attributes import PARAMETER_MARK, never_compile
from torchport.compat.private_names import (
    DisableTorchFunction,
    DisableTorchFunctionSubclass,
    DispatchKey,
    TensorBase,
    _make_wrapper_subclass,
    _set_conj,
    _set_neg,
    _SetExcludeDispatchKeyGuard,
)
from torchport.compat.schemas import Op
from torchport.core.errors import not_portable
from torchport.core.held_memory import HeldMemory
from torchport.gpus.locations import acting_for, place
from torchport.ops.dtypes import mirrors
from torchport.ops.dtypes.float64.printing import describe

OWN_ATTRIBUTES = ("torchport_host", "torchport_emulator", "torchport_graph")
ON_DEVICE = "_torchport_on_device"  # on a host storage that stands for device memory: that device
_PYTHON_KEY, _SNAPSHOT_KEY = DispatchKey.Python, DispatchKey.PythonTLSSnapshot
_ACCESSORS = frozenset(("__get__", "__set__", "dim", "size", "stride", "numel", "is_floating_point", "is_complex"))


class Emulator(Protocol):
    """What computes on a host-backed tensor. Each tensor holds its own, because it may outlive `disable`."""

    device: torch.device
    written_for: str
    held: HeldMemory

    def call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
    def call_and_mark(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
    def call_with_doubles(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
    def dispatch(self, op: Op, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


class HostBacked(torch.Tensor):
    """A float64 or complex128 device tensor, or a view of one.

    It has no memory on the device, so whatever would read memory directly is sent to the host tensor.
    Autograd sees only this tensor; the host tensor never requires a gradient.
    """

    torchport_host: torch.Tensor
    torchport_emulator: Emulator
    torchport_graph: object

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Libraries rebuild a parameter as `type(parameter)(data, requires_grad=...)`."""
        if (plain := _plain_class(cls)) is not torch.Tensor:
            made = plain.__new__(plain, *args, **kwargs)
            if not isinstance(made, cls):  # otherwise Python does this
                made.__init__(*args, **kwargs)
            return made
        return args[0] if len(args) + len(kwargs) == 1 else torch.nn.Parameter(*args, **kwargs)

    @classmethod
    @never_compile
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(map(_goes_first, types)):
            return NotImplemented
        # `torch.tensor` excludes these keys, and the device's kernels would then read memory that is not there.
        with _SetExcludeDispatchKeyGuard(_PYTHON_KEY, False), _SetExcludeDispatchKeyGuard(_SNAPSHOT_KEY, False):
            if (own := _own_classes(types)) and (emulator := _emulator_in(args, kwargs)) is not None:
                return _call_overrides(emulator, own, function, args, kwargs)
            with DisableTorchFunctionSubclass():
                is_accessor = getattr(function, "__name__", None) in _ACCESSORS
                if is_accessor or (emulator := _emulator_in(args, kwargs)) is None:
                    return function(*args, **kwargs)
                with acting_for(args, kwargs):
                    return emulator.call_with_doubles(function, args, kwargs)

    @classmethod
    @never_compile
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        emulator = _emulator_in(args, kwargs or {})
        if emulator is None or not all(map(is_familiar, types)):
            return NotImplemented
        with acting_for(args, kwargs):
            return emulator.dispatch(op, types, args, kwargs or {})

    def as_subclass(self, cls: type) -> Any:
        with DisableTorchFunctionSubclass():
            alias = self.torchport_emulator.call_and_mark(torch.ops.aten.alias, (self,), {})
        alias.__class__ = backed_class(cls)
        return alias

    def torchport_detached_as(self, cls: type, requires_grad: bool) -> Any:
        with DisableTorchFunction():
            made = self.detach()
            made.__class__ = backed_class(cls)
            return made.requires_grad_(requires_grad)

    def torchport_in_step(self) -> AbstractContextManager[None]:
        """Inside, the host tensor's memory may be read and written without an op."""
        return mirrors.in_step([self.torchport_host])

    def tolist(self) -> Any:
        return _current(self).tolist()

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
        return describe(self, _current(self), self.torchport_emulator.written_for)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _as_plain(self).__reduce_ex__(protocol)

    def __copy__(self) -> torch.Tensor:
        return self._like(self.torchport_host, user_attributes(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        if not self.is_leaf:
            return super().__deepcopy__(memo)  # the usual error
        copied = memo[id(self)] = self._like(copy.deepcopy(_current(self), memo), {})
        vars(copied).update(copy.deepcopy(user_attributes(self), memo))
        if not isinstance(self, torch.nn.Parameter):
            copied.grad = copy.deepcopy(self.grad, memo)
        return copied

    def _like(self, host: torch.Tensor, attributes: dict[str, Any]) -> HostBacked:
        with acting_for(self):
            copied = backed_by(host.detach(), self.torchport_emulator)
        copied.__class__, copied.requires_grad = type(self), self.requires_grad
        vars(copied).update(attributes)
        return copied


def backed_by(host: torch.Tensor, emulator: Emulator) -> HostBacked:
    """Wrap a host tensor that nothing else uses."""
    if host.layout not in (torch.strided, torch.sparse_coo):  # C++ would abort on a wrapper with such a layout
        raise not_portable(
            f"this call cannot give a float64 tensor with layout {host.layout} on the device",
            "Use the sparse COO layout, or make the tensor on the CPU and then move it.",
        )
    geometry: dict[str, Any] = {}
    if host.layout == torch.strided:
        emulator.held.add(storage := host.untyped_storage())
        nbytes = storage.nbytes()
        geometry = {"strides": host.stride(), "storage_offset": host.storage_offset(), "storage_size": nbytes}
    tensor = _make_wrapper_subclass(
        HostBacked, host.shape, dtype=host.dtype, layout=host.layout, device=emulator.device, **geometry
    )
    tensor.torchport_host, tensor.torchport_emulator = host, emulator
    if host.is_conj():
        _set_conj(tensor, True)
    if host.is_neg():
        _set_neg(tensor, True)
    return place(tensor)


def follow_host(tensor: HostBacked) -> None:
    """Take over the shape and strides that an op gave the host tensor."""
    host = tensor.torchport_host
    if host.shape != tensor.shape or (
        host.layout == torch.strided
        and (host.stride() != tensor.stride() or host.storage_offset() != tensor.storage_offset())
    ):
        with torch.inference_mode(tensor.is_inference()):
            TensorBase.data.__set__(tensor, backed_by(host, tensor.torchport_emulator))


def _current(tensor: HostBacked) -> torch.Tensor:
    """The host tensor, for reading it outside an op."""
    if (host := tensor.torchport_host).layout == torch.strided:
        mirrors.refresh([host])
    return host


def _as_plain(tensor: HostBacked) -> torch.Tensor:
    """A host tensor on the same memory, which a file will list under the device."""
    plain = _current(tensor).detach()
    for part in (torch.ops.aten._indices(plain), torch.ops.aten._values(plain)) if plain.is_sparse else (plain,):
        setattr(part.untyped_storage(), ON_DEVICE, tensor.device)
    if isinstance(tensor, torch.nn.Parameter):
        plain = torch.nn.Parameter(plain, tensor.requires_grad)
    else:
        plain = plain.as_subclass(_plain_class(type(tensor))) if type(tensor) is not HostBacked else plain
        with DisableTorchFunctionSubclass():
            plain.requires_grad_(tensor.requires_grad)
    vars(plain).update({name: value for name, value in user_attributes(tensor).items() if name != PARAMETER_MARK})
    return plain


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


def _plain_class(kind: Any) -> Any:
    return torch.Tensor if kind is HostBacked else getattr(kind, "torchport_plain_class", kind)


def _own_classes(types: Any) -> list[Any]:
    """The program's classes whose `__torch_function__` would be called, were these tensors not doubles."""
    plain = dict.fromkeys(_plain_class(kind) for kind in types if kind is not HostBacked)
    return [kind for kind in plain if kind is not torch.Tensor and inspect.ismethod(kind.__torch_function__)]


def _call_overrides(emulator: Emulator, own: list[Any], function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    for kind in own:
        result = emulator.call_and_mark(kind.__torch_function__, (function, tuple(own), args, kwargs), {})
        if result is not NotImplemented:
            return result
    return NotImplemented


def is_familiar(kind: type) -> bool:
    return kind is torch.Tensor or issubclass(kind, HostBacked)


def _goes_first(kind: Any) -> bool:
    """Whether this is a class that wraps tensors, and so must take itself apart before a double is computed on."""
    if is_familiar(kind):
        return False
    return not issubclass(kind, torch.Tensor) or kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _emulator_in(args: Any, kwargs: dict[str, Any]) -> Emulator | None:
    for value in (*args, *kwargs.values()):
        if isinstance(value, HostBacked):
            return value.torchport_emulator
        if isinstance(value, list | tuple) and (emulator := _emulator_in(value, {})) is not None:
            return emulator
    return None
