"""An op as the checker sees it, and one call of it with its arguments by name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from torchport.compat import schemas
from torchport.compat.private_attributes import schema_of
from torchport.compat.private_names import _dispatch_has_kernel_for_dispatch_key
from torchport.compat.schemas import map_tensors, signature_of
from torchport.host import HOST
from torchport.verification.checking import families

HALVES = (torch.float16, torch.bfloat16)


class Op:
    """What follows from an overload's schema, tags and name."""

    def __init__(self, overload: schemas.Op) -> None:
        schema = schema_of(overload)
        self.overload = overload
        self.name: str = schema.name  # "aten::add_"
        self.full_name: str = overload.name()  # "aten::add_.Tensor"
        self.namespace, _, short = self.name.partition("::")
        self.is_foreach = short.startswith("_foreach_")
        is_dunder = short.endswith("__")
        stem = short if is_dunder else short.removeprefix("_foreach_").removesuffix("_")
        self.family = stem if self.namespace == "aten" else self.name

        self.positional = [each.name for each in schema.arguments if not each.kwarg_only]
        self.defaults = {each.name: each.default_value for each in schema.arguments}
        self.outs = [each.name for each in schema.arguments if each.is_out]
        declared = [each for each in schema.arguments if each.alias_info and each.alias_info.is_write]
        aliased = [each.alias_info for each in schema.returns if each.alias_info]
        self.writes = signature_of(overload).written
        # For each result that is a written argument, that argument's name.
        self.returned = [each.name for alias in aliased for each in declared if _same_alias(each.alias_info, alias)]

        self.returns_one_tensor = [str(each.type) for each in schema.returns] == ["Tensor"]

        self.has_values = not (
            self.family in families.NO_VALUES
            or self.namespace in families.SILENT_NAMESPACES
            or torch.Tag.inplace_view in overload.tags
            or any(not alias.is_write for alias in aliased)
            or not (schema.returns or declared)
        )
        self.is_seeded = torch.Tag.nondeterministic_seeded in overload.tags or self.family == "lstm_mps_backward"
        self.is_seeded |= self.family in families.RECURRENT or self.family in families.ATTENTION
        self.is_exact = self.family in families.EXACT and "decimals" not in self.defaults
        self.is_elementwise = (
            torch.Tag.pointwise in overload.tags
            or self.family in families.ELEMENTWISE
            or (self.is_foreach and self.family not in families.FOREACH_REDUCTIONS)
        )
        self.shared_results = families.SHARED_RESULTS.get(self.family)
        self.is_composite = self.has_kernel("CompositeImplicitAutograd")
        # A composite op, such as reshape, may return a copy.
        self.is_view = self.namespace == "aten" and bool(aliased) and not declared and not self.is_composite

    def has_kernel(self, key: str) -> bool:
        try:
            return bool(_dispatch_has_kernel_for_dispatch_key(self.full_name, key))
        except RuntimeError:  # an op that only TorchScript knows
            return False


def _same_alias(one: Any, other: Any) -> bool:
    return bool(set(one.before_set) & set(other.before_set))


op_of = functools.lru_cache(maxsize=8192)(Op)


def flatten(value: Any) -> list[Any]:
    """Every item of nested results, in order: numbers and None too."""
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in flatten(each)]
    return [value]


def accelerator_of(args: Any, kwargs: dict[str, Any]) -> torch.device | None:
    """The device whose kernel a call reaches; None for the host's."""
    target = kwargs.get("device")
    if isinstance(target, torch.device) and target.type != "cpu":
        return None if target.type == "meta" else target
    for value in (*args, *kwargs.values()) if kwargs else args:
        for each in value if isinstance(value, list | tuple) else (value,):
            if isinstance(each, Tensor) and not each.is_cpu:
                return None if each.is_meta else each.device
    return None


class Call:
    """Only the arguments that were given are held; `get` knows the defaults."""

    __slots__ = ("arguments", "op")

    def __init__(self, op: Op, arguments: dict[str, Any]) -> None:
        self.op, self.arguments = op, arguments

    @classmethod
    def bind(cls, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        return cls(op, {**dict(zip(op.positional, args, strict=False)), **kwargs})

    def get(self, name: str) -> Any:
        return self.arguments.get(name, self.op.defaults.get(name))

    @property
    def device(self) -> torch.device:
        return accelerator_of((), self.arguments) or HOST

    def leaves(self, kind: type = Tensor) -> Iterator[tuple[str, Any]]:
        for name, value in self.arguments.items():
            yield from ((name, leaf) for leaf in flatten(value) if isinstance(leaf, kind))

    def map(self, function: Callable[[str, Any], Any], kind: type = Tensor) -> Call:
        items = self.arguments.items()
        return Call(self.op, {name: map_tensors(functools.partial(function, name), each, kind) for name, each in items})

    def replace(self, /, **changes: Any) -> Call:
        return Call(self.op, {**self.arguments, **changes})

    def split(self) -> tuple[list[Any], dict[str, Any]]:
        given = [index for index, name in enumerate(self.op.positional) if name in self.arguments]
        names = self.op.positional[: max(given, default=-1) + 1]
        return [self.get(name) for name in names], {k: v for k, v in self.arguments.items() if k not in names}

    def run(self, function: Callable[..., Any] | None = None) -> Any:
        args, kwargs = self.split()
        return (function or self.op.overload)(*args, **kwargs)

    @property
    def dropout(self) -> str | None:
        """The name of the dropout rate, if this is a fused layer that drops something."""
        name = next((name for name in ("dropout_p", "dropout") if name in self.op.defaults), None)
        is_idle = self.get("train") is False or self.get("num_layers") == 1
        return name if self.op.is_seeded and name and self.get(name) and not is_idle else None

    @property
    def is_random(self) -> bool:
        """Whether the result is a random draw. A fused layer never counts: see `dropout`."""
        is_layer = "dropout_p" in self.op.defaults or "dropout" in self.op.defaults
        return self.op.is_seeded and not is_layer and False not in (self.get("train"), self.get("training"))
