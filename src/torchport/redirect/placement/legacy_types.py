"""`torch.cuda.FloatTensor`, `torch.mps.FloatTensor` and their families."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.patching import Function, replace, wrap
from torchport.core.ledger import Ledger

TYPE_CHECKING = False
if TYPE_CHECKING:
    from torchport.redirect.context import Redirect

DTYPES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}


class TensorType(type):
    """The metaclass of the typed tensor classes. Like torch's own, they make plain tensors and have no instances."""

    dtype: torch.dtype
    layout: torch.layout
    kind: str
    holds: Callable[[torch.Tensor], bool]

    def __instancecheck__(cls, thing: object) -> bool:
        return (
            isinstance(thing, torch.Tensor)
            and (thing.layout, thing.dtype) == (cls.layout, cls.dtype)
            and cls.holds(thing)
        )

    def __call__(cls, *args: Any, device: Any = None) -> torch.Tensor:
        where = cls.kind if device is None else torch.device(cls.kind, device) if isinstance(device, int) else device
        if torch.device(where).type != cls.kind and not cls.holds(torch.empty(0, device=where)):
            raise RuntimeError(
                f"legacy constructor expects device type: {cls.kind} but device type: {where} was passed"
            )
        if cls.layout == torch.sparse_coo:
            if args and isinstance(args[0], torch.Tensor):
                return torch.sparse_coo_tensor(*args, dtype=cls.dtype, device=where)
            return torch.empty(*(args or (0,)), dtype=cls.dtype, device=where, layout=cls.layout)
        if len(args) == 1 and isinstance(args[0], torch.Tensor):
            if not isinstance(args[0], cls):
                raise TypeError(f"expected {cls.__module__}.{cls.__name__} (got {args[0].type()})")
            return args[0][...]
        if len(args) == 1 and isinstance(args[0], torch.UntypedStorage | torch.TypedStorage):
            return torch.empty(0, dtype=cls.dtype, device=where).set_(args[0])
        if len(args) == 1 and not isinstance(args[0], torch.Size) and hasattr(args[0], "__len__"):
            return torch.tensor(args[0], dtype=cls.dtype, device=where)
        return torch.empty(*(args or (0,)), dtype=cls.dtype, device=where)


def install(redirect: Redirect) -> None:
    def holder(kind: str) -> Callable[[torch.Tensor], bool]:
        return (
            redirect.locations.is_on_gpu
            if kind in redirect.names.emulated
            else lambda tensor: tensor.device.type == kind
        )

    def name_for(caller: Any, tensor: torch.Tensor, name: str) -> str:
        if (
            not redirect.runtime.translates
            or redirect.runtime.sees_real_device(caller)
            or not redirect.locations.is_on_gpu(tensor)
        ):
            return name
        return written_for_type_name(redirect, name)

    def device_for(tensor: torch.Tensor) -> torch.device | None:
        """A type names no GPU, so a tensor stays on the one that it is on."""
        gpus = redirect.several
        return gpus.gpu_of(tensor) if gpus is not None and gpus.is_on_gpu(tensor) else None

    kinds = ["mps", "cuda"] if redirect.emulates_cuda else ["mps"]
    define_types(redirect.ledger, {kind: holder(kind) for kind in kinds}, name_for, device_for)
    redirect.ledger.defer(_forget_default_type)
    if "cuda" in kinds:
        sparse = _make_types("cuda", holder("cuda"), torch.sparse_coo)
        del sparse["BoolTensor"]  # torch has no such class
        replace(redirect.ledger, [torch.cuda.sparse], **sparse)


def _make_types(kind: str, holds: Callable[[torch.Tensor], bool], layout: torch.layout) -> dict[str, TensorType]:
    is_sparse = layout == torch.sparse_coo
    facts = {"layout": layout, "is_cuda": kind == "cuda", "is_sparse": is_sparse, "kind": kind}
    facts |= {"__module__": f"torch.{kind}{'.sparse' * is_sparse}", "holds": staticmethod(holds)}
    made = (TensorType(f"{prefix}Tensor", (), {**facts, "dtype": dtype}) for prefix, dtype in DTYPES.items())
    return {each.__name__: each for each in made}


def _forget_default_type() -> None:
    from torchport.redirect.placement.default_device import default_device

    default_device.forget_tensor_type()


def written_for_type_name(redirect: Redirect, name: str) -> str:
    return f"torch.{redirect.written_for}." + name.removeprefix("torch.").removeprefix(f"{redirect.real}.")


def define_types(
    ledger: Ledger,
    holders: dict[str, Callable[[torch.Tensor], bool]],
    name_for: Callable[[Any, torch.Tensor, str], str] = lambda caller, tensor, name: name,
    device_for: Callable[[torch.Tensor], torch.device | None] = lambda tensor: None,
) -> None:
    """Define the classes of each device type in `holders`, whose values say if a tensor is on that device."""
    by_name: dict[str, TensorType] = {}
    for kind, holds in holders.items():
        for name, made in _make_types(kind, holds, torch.strided).items():
            by_name[f"torch.{kind}.{name}"] = made
            ledger.set(getattr(torch, kind), name, made)

    def ours(spec: Any) -> TensorType | None:
        return spec if isinstance(spec, TensorType) else by_name.get(spec) if isinstance(spec, str) else None

    def typing(original: Function) -> Function:
        def cast(self: torch.Tensor, dtype: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
            if dtype is None:
                return name_for(sys._getframe(1), self, original(self))
            if (wanted := ours(dtype)) is not None:
                return self.to(device_for(self) or wanted.kind, wanted.dtype, **kwargs)
            if isinstance(dtype, torch.dtype):
                return self.to(dtype, non_blocking, **kwargs)
            is_for_host = getattr(dtype, "is_cuda", None) is False or str(dtype).count(".") == 1
            return original(self.cpu() if is_for_host else self, dtype, non_blocking, **kwargs)

        return cast

    def defaulting(original: Function) -> Function:
        def set_default_tensor_type(spec: Any, /) -> None:
            from torchport.redirect.placement.default_device import default_device

            if (wanted := ours(spec)) is None:
                original(spec)
                default_device.forget_tensor_type()
                return
            if not wanted.dtype.is_floating_point:
                raise TypeError("only floating-point types are supported as the default type")
            torch.empty(0, device=wanted.kind)  # fail now if there is no such device
            torch.set_default_dtype(wanted.dtype)
            default_device.set(torch.device(wanted.kind), as_tensor_type=True)

        return set_default_tensor_type

    wrap(ledger, torch.Tensor, "type", typing)
    wrap(ledger, torch, "set_default_tensor_type", defaulting)
