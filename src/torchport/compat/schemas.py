"""Finding an op, what its schema says about its arguments, and the tensors among them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from torchport.compat.private_attributes import schema_of

Op = Any  # an overload, such as torch.ops.aten.add.Tensor

# These update their running statistics although their schemas do not say so.
_UNDECLARED_WRITES = dict.fromkeys(
    ("aten::batch_norm_update_stats", "aten::native_batch_norm", "aten::cudnn_batch_norm", "aten::miopen_batch_norm"),
    ("running_mean", "running_var"),
)


class Signature(NamedTuple):
    name: str  # "aten::add", without the overload
    arguments: tuple[str, ...]
    written: tuple[str, ...]  # every argument that the op changes
    outs: tuple[str, ...]  # those of them that only receive results
    tensors: frozenset[str]  # arguments that must be one tensor
    in_place: bool

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return {**dict(zip(self.arguments, args, strict=False)), **kwargs}


@functools.cache
def signature_of(op: Op) -> Signature:
    schema = schema_of(op)
    written = tuple(each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write)
    written += _UNDECLARED_WRITES.get(schema.name, ())
    return Signature(
        name=schema.name,
        arguments=tuple(each.name for each in schema.arguments),
        written=written,
        outs=tuple(each.name for each in schema.arguments if each.is_out),
        tensors=frozenset(each.name for each in schema.arguments if str(each.type) == "Tensor"),
        in_place=bool(schema.returns and written) and written[0] == schema.arguments[0].name,
    )


def find_op(name: str) -> Op:
    """The overload called "namespace::name.overload"."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """The tensors in an op's arguments or results: nested lists, tuples and plain dicts."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple) or type(value) is dict:
        for item in value.values() if type(value) is dict else value:
            yield from tensors_in(item)


def map_tensors(change: Callable[[Any], Any], value: Any, kind: type = torch.Tensor) -> Any:
    """An op's arguments or results with each tensor, or each instance of another `kind`, changed."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, list):
        return [map_tensors(change, item, kind) for item in value]
    if isinstance(value, tuple) and not isinstance(value, torch.Size):
        make = type(value) if type(value).__module__ == "torch.return_types" else tuple
        return make([map_tensors(change, item, kind) for item in value])
    if type(value) is dict:
        return {name: map_tensors(change, item, kind) for name, item in value.items()}
    return value


def with_numbers_as_tensors(signature: Signature, named: dict[str, Any]) -> dict[str, Any]:
    """Undo the dispatcher's unwrapping of Python numbers, which most ops do not take back.

    A plain 0-d tensor promotes differently from a number, so its dtype is chosen to give the same result.
    """
    numbers = [name for name in signature.tensors if isinstance(named.get(name), int | float | complex)]
    if not numbers:
        return named
    operands = [named[name] for name in signature.arguments if name in signature.tensors - set(signature.outs)]
    partner = next(tensors_in(operands), None)
    named = dict(named)
    for name in numbers:
        dtype = None if partner is None else torch.result_type(partner, named[name])
        if partner is not None and partner.dim() and partner.is_floating_point() and dtype == partner.dtype:
            dtype = torch.float64  # cannot promote a tensor with dimensions, and keeps 1e-8 beside float16
        named[name] = torch.tensor(named[name], dtype=dtype, device="cpu")
    return named
