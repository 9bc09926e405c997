"""`tl.constexpr`. Inside a kernel a constant is a plain Python value; this class serves the code around kernels."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from torchport.kernels.triton.engine.context import now


class constexpr:
    value: Any

    def __new__(cls, value: Any = None) -> Any:
        if now.launch:
            return plain(value)
        made = super().__new__(cls)
        made.value = plain(value)
        return made

    def __class_getitem__(cls, item: object) -> type:
        return cls

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __iter__(self) -> Any:
        return iter(self.value)

    def __getitem__(self, index: Any) -> Any:
        return self.value[plain(index)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.value(*args, **kwargs)


def plain(value: Any) -> Any:
    return value.value if isinstance(value, constexpr) else value


def _forwarding(function: Callable[..., Any], order: int = 1) -> Callable[..., Any]:
    return lambda *operands: constexpr(function(*map(plain, operands[::order])))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
    setattr(constexpr, f"__{_name}__", _forwarding(getattr(operator, f"__{_name}__")))
    setattr(constexpr, f"__r{_name}__", _forwarding(getattr(operator, f"__{_name}__"), -1))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "invert"):
    setattr(constexpr, f"__{_name}__", _forwarding(getattr(operator, _name)))
