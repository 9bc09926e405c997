"""What lets `torch.compile` trace the library's functions without a graph break."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any, TypeVar

import torch

from torchport.compat.containers import NOT_A_LEAF, Convert, with_items
from torchport.compat.private_attributes import RUN_WHILE_TRACING

Function = TypeVar("Function", bound=Callable[..., Any])


def constant_while_tracing(function: Function) -> Function:
    """Dynamo calls the function once, with constants, and builds its result into the graph."""
    setattr(function, RUN_WHILE_TRACING, True)
    return function


def map_traced_leaves(thing: Any, convert: Convert) -> Any:
    """`map_leaves` without `id`, which would make dynamo compile again for each new batch."""
    return _visit(thing, "", convert, [])


def _visit(item: Any, path: str, convert: Convert, done: list[tuple[Any, Any]]) -> Any:
    if item is None or isinstance(item, (bool, int, float, str, bytes)):
        return item
    if isinstance(item, torch.Tensor):
        for original, result in done:
            if original is item:
                return result
    result = convert(item, path)
    if result is not NOT_A_LEAF:
        done.append((item, result))
        return result
    if isinstance(item, Mapping):
        before = dict(item.items())
    elif isinstance(item, (list, tuple, deque, UserList, set, frozenset)):
        before = dict(enumerate(item))
    elif isinstance(item, SimpleNamespace) or (hasattr(item, "__dataclass_fields__") and not isinstance(item, type)):
        before = _attributes(item)
    else:
        return item
    after = {key: _visit(child, f"{path}[{key!r}]", convert, done) for key, child in before.items()}
    return item if all(after[key] is child for key, child in before.items()) else _rebuilt(item, after)


def _attributes(item: Any) -> dict[str, Any]:
    names = [] if isinstance(item, SimpleNamespace) else [field.name for field in dataclasses.fields(item)]
    names += list(getattr(item, "__dict__", ()))
    return {name: getattr(item, name) for name in names if hasattr(item, name)}


def _rebuilt(item: Any, children: dict[Any, Any]) -> Any:
    kind = type(item)
    if kind is defaultdict:
        return kind(item.default_factory, children)
    if kind in (dict, OrderedDict, UserDict, MappingProxyType):
        return kind(children)
    if isinstance(item, Mapping) and hasattr(kind, "__dataclass_fields__"):  # such as transformers' outputs
        return kind(**children)
    if kind is deque:
        return kind(children.values(), item.maxlen)
    if isinstance(item, (Mapping, deque, list, UserList)) and kind is not list:
        result = with_items(item, children)  # a subclass has a constructor of its own
        for key in children if isinstance(item, dict) else ():
            if key in getattr(item, "__dict__", ()):  # its keys are its attributes, which dynamo does not notice
                object.__setattr__(result, key, children[key])
        return result
    if isinstance(item, tuple) and hasattr(kind, "_fields"):
        return kind(*children.values())
    if isinstance(item, (list, tuple, set, frozenset)):
        return kind(list(children.values()))
    if kind is SimpleNamespace:
        return kind(**children)
    result = object.__new__(kind)  # a constructor would run `__post_init__` again
    for name, child in children.items():
        object.__setattr__(result, name, child)
    return result
