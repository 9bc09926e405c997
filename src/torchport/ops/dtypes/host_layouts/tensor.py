"""Tensors that mps cannot hold: compressed sparse, quantized, strided nested, and bfloat16 before macOS 14.

Such a tensor stays on the host, inside a shell that reports the device. A function that is given a shell runs
whole on the host, between ordinary differentiable copies, so autograd works as it does there. torch's C++ never sees
a shell, which matters because it casts sparse tensors to their implementation without asking.
"""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from torch import Tensor

from torchport.compat.patching import Function
from torchport.compat.private_attributes import make_shell
from torchport.compat.private_names import DisableTorchFunctionSubclass
from torchport.compat.schemas import map_tensors, tensors_in
from torchport.core.errors import not_portable
from torchport.core.runtime import Runtime
from torchport.gpus.locations import acting_for, place
from torchport.host import HOST, RoundTrip
from torchport.ops.dtypes import mirrors
from torchport.ops.dtypes.host_layouts import COMPRESSED_LAYOUTS

_ABOUT_THE_DEVICE = {"device", "get_device", "is_cpu", "is_cuda", "is_mps"}
_ABOUT_THE_SHAPE = {"shape", "size", "dim", "ndim", "numel", "dtype", "layout", "requires_grad", "is_sparse", "_nnz"}
_IN_PLACE_OPERATORS = {"__setitem__", *(f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "pow"))}
_BY_ROWS, _BY_COLUMNS = ("crow_indices", "col_indices"), ("ccol_indices", "row_indices")


class HostLayoutTensor(Tensor):
    host: Tensor
    runtime: Runtime

    @staticmethod
    def __new__(cls, host: Tensor, runtime: Runtime) -> HostLayoutTensor:
        shell: HostLayoutTensor = make_shell(cls, torch.device(runtime.device.type, 0))
        shell.host, shell.runtime = host, runtime
        shell.refuse_lost_gradients()
        return place(shell)

    def refuse_lost_gradients(self) -> None:
        """A custom autograd Function is handed the shell itself, whose gradient would never reach the host tensor."""
        with DisableTorchFunctionSubclass():
            if self.host.requires_grad and not self.requires_grad:
                self.requires_grad_().register_hook(lambda _: _refuse("a custom autograd Function's backward"))

    def current(self) -> Tensor:
        mirrors.refresh(_parts(self.host))
        return self.host

    def become(self, plain: Tensor) -> None:
        """Turn into an ordinary tensor without changing identity, as `Module.cpu` asks of a parameter."""
        host, is_parameter = self.host, isinstance(self, torch.nn.Parameter)
        host.data = plain
        torch.utils.swap_tensors(self, host)
        if is_parameter:
            self.__class__ = torch.nn.Parameter  # type: ignore[assignment]

    @classmethod
    def __torch_function__(cls, function: Function, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, _name_of(function)
        if name in _ABOUT_THE_DEVICE:
            with DisableTorchFunctionSubclass():
                return function(*args, **kwargs)
        if name == "_has_compatible_shallow_copy_type":
            return isinstance(args[0], HostLayoutTensor)
        if name == "data.setter" and not isinstance(args[1], HostLayoutTensor):
            return args[0].become(args[1])
        shells = [each for each in tensors_in((args, kwargs)) if isinstance(each, HostLayoutTensor)]
        if function in (torch.autograd.grad, torch.autograd.backward) or name == "backward":
            return _differentiate(shells[0].runtime, function, args, kwargs)
        return call_on_host(shells[0].runtime, function, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        _refuse(f"{op} in scripted, compiled or C++ code")

    def __deepcopy__(self, memo: dict[int, Any]) -> HostLayoutTensor:
        host = self.current().detach().clone().requires_grad_(self.host.requires_grad)
        with acting_for(self):
            copy = HostLayoutTensor(host, self.runtime)
        vars(copy).update({name: value for name, value in vars(self).items() if name != "host"})
        return copy

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.current().__reduce_ex__(protocol)

    # With these two, `Module.to` swaps a parameter's contents and keeps its identity, which optimizers rely on.
    def __tensor_flatten__(self) -> tuple[list[str], Runtime]:
        return ["host"], self.runtime

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], runtime: Runtime, *_: Any) -> HostLayoutTensor:
        return HostLayoutTensor(inner["host"], runtime)


def _refuse(use: str) -> NoReturn:
    raise not_portable(
        f"the device cannot hold this kind of tensor, so it is kept on the CPU, and {use} cannot use it",
        "Make it a dense or sparse COO float32 tensor first.",
    )


def _name_of(function: Function) -> str:
    name = getattr(function, "__name__", "")
    if name not in ("__get__", "__set__"):
        return name
    descriptor = function.__self__  # type: ignore[attr-defined]
    return str(getattr(descriptor, "fget", descriptor).__name__) + (".setter" if name == "__set__" else "")


def _differentiate(runtime: Runtime, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Autograd needs the very tensors of the graph, so nothing is copied but the seeds of outputs that are shells."""

    def unwrap(tensor: Tensor) -> Tensor:
        return tensor.current() if isinstance(tensor, HostLayoutTensor) else tensor

    named = map_tensors(unwrap, kwargs)
    if isinstance(args[0], HostLayoutTensor) and named.get("gradient") is not None:
        named["gradient"] = named["gradient"].to(HOST)
    result = function(*map_tensors(unwrap, args), **named)
    if function is not torch.autograd.grad:
        return result
    pairs = zip(result, args[1], strict=True)
    return tuple(
        _lift(runtime, grad) if grad is not None and isinstance(leaf, HostLayoutTensor) else grad
        for grad, leaf in pairs
    )


def _lift(runtime: Runtime, tensor: Tensor) -> Tensor:
    if tensor.layout in COMPRESSED_LAYOUTS or tensor.is_quantized or tensor.is_nested:
        return HostLayoutTensor(tensor, runtime)
    if tensor.dtype == torch.bfloat16 and not torch.backends.mps.is_macos_or_newer(14, 0):
        return HostLayoutTensor(tensor, runtime)
    return tensor.to(runtime.device)


def _on_host_instead(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, bool]:
    """The call with the CPU in place of any device that it names, and whether its result belongs on the device."""
    if name == "cpu":
        return args, kwargs, False
    named = kwargs.get("device")
    if name == "to" and len(args) > 1 and not isinstance(args[1], torch.dtype):
        named = args[1].device if isinstance(args[1], Tensor) else args[1]
        args = args if isinstance(args[1], Tensor) else (args[0], HOST, *args[2:])
    if name == "type_as":
        named = args[1].device
    if "device" in kwargs:
        kwargs = {**kwargs, "device": HOST}
    return args, kwargs, named is None or not str(named).startswith("cpu")


def call_on_host(runtime: Runtime, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    name = _name_of(function)
    args, kwargs, stays = _on_host_instead(name, args, kwargs)
    trip = RoundTrip(lambda tensor: tensor.host if isinstance(tensor, HostLayoutTensor) else tensor.to(HOST))
    host_args, host_kwargs = trip.down((args, kwargs))
    shells = [each for each in trip.arguments if isinstance(each, HostLayoutTensor)]
    parts = [] if name in _ABOUT_THE_SHAPE else [part for shell in shells for part in _parts(shell.host)]
    with mirrors.in_step(parts):
        result = function(*host_args, **host_kwargs)

    in_place = name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__"))
    written = list(tensors_in([args[0] if in_place and args else None, kwargs.get("out")]))
    writes_shell = any(isinstance(each, HostLayoutTensor) for each in written) and name != "requires_grad_"
    if writes_shell and runtime.written_for == "cuda" and torch.cuda.is_current_stream_capturing():
        _refuse(f"{name} in a CUDA graph")  # a replay would leave out this write on the host
    trip.write_back([each for each in written if not isinstance(each, HostLayoutTensor)])
    for shell in shells:
        shell.refuse_lost_gradients()

    def lift(tensor: Tensor) -> Tensor:
        if not stays:
            return tensor.clone() if any(tensor is shell.host for shell in shells) else tensor
        if any(tensor is given for given in trip.arguments):  # a move to the device must copy
            tensor = tensor.clone()
        if (
            name in (*_BY_ROWS, *_BY_COLUMNS, "values")
            and (shared := mirrors.share(tensor, runtime.device)) is not None
        ):
            return shared
        is_view = any(_shares_memory(tensor, part) for part in parts)
        return HostLayoutTensor(tensor, runtime) if is_view else _lift(runtime, tensor)

    with acting_for(trip.arguments):
        lifted = trip.up(result, lift, same=[written, shells if stays else ()])
    _link_to_arguments(trip, lifted)
    if any(not isinstance(each, HostLayoutTensor) for each in tensors_in([args, lifted])):
        what = f"{name} (on a kind of tensor that {runtime.device.type} cannot hold)"
        trip.record(runtime.events.substitution(what, "a round trip to the CPU", "slower", "round-trip"))
    return lifted


def _link_to_arguments(trip: RoundTrip, result: Any) -> None:
    """On CUDA a sparse tensor shares the memory of the values and indices that it was built from."""
    parts = [part for each in tensors_in(result) if isinstance(each, HostLayoutTensor) for part in _parts(each.host)]
    for given in trip.arguments:
        is_dense = not isinstance(given, HostLayoutTensor) and not given.is_cpu
        if is_dense and any(_shares_memory(trip.down(given), part) for part in parts):
            mirrors.link(trip.down(given), given)


def _parts(host: Tensor) -> list[Tensor]:
    """The tensors that have its memory."""
    if host.layout not in COMPRESSED_LAYOUTS:
        return [host] if host.layout == torch.strided else []
    names = _BY_ROWS if host.layout in (torch.sparse_csr, torch.sparse_bsr) else _BY_COLUMNS
    with torch.no_grad(), torch.inference_mode(host.is_inference()):
        return [getattr(host.detach(), name)() for name in (*names, "values")]


def _shares_memory(tensor: Tensor, part: Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.untyped_storage() is part.untyped_storage()
