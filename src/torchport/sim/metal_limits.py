"""What Metal refuses in the shaders that Inductor writes. This is no compiler: it knows that generator's layout."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NoReturn

MOST_BUFFERS = 31  # https://github.com/pytorch/pytorch/issues/141287
MOST_THREADGROUP_BYTES = 32768  # https://github.com/tinygrad/tinygrad/pull/11983

_KERNEL = re.compile(r"kernel void (\w+)\((.*?)\)\s*\{", re.DOTALL)
_BUFFER = re.compile(r"(?:^|,)\s*(?:const )?(?:device|constant) [^,]*?(\w+)\s*(?=,|$|\[\[)")
_THREADGROUP_ARRAY = re.compile(r"\bthreadgroup ([a-z]+)([234]?) \w+\[(\d+)\]")
_BYTES = {"half": 2, "bfloat": 2, "short": 2, "ushort": 2, "int": 4, "uint": 4, "float": 4, "long": 8, "ulong": 8}
_TEMPORARY = re.compile(r"[{}]|(?:\b(?!return|else)(\w+) )?\b(tmp\d+|r\d+_\d+)\b")


class Library:
    """What `compile_shader` returns. Like a Mac's, it checks some limits only when a kernel is looked up."""

    def __init__(self, source: str, most_buffers: int | None = MOST_BUFFERS) -> None:
        self._bodies: dict[str, str] = {}
        for kernel in _KERNEL.finditer(source):
            buffers = _BUFFER.findall(kernel[2])
            if most_buffers is not None and len(buffers) > most_buffers:
                raise _rejected(f"no 'buffer' resource location available for '{buffers[most_buffers]}'")
            self._bodies[kernel[1]] = _checked_body(source, kernel.end())

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name not in self._bodies:
            raise RuntimeError(f"Failed to create function state object for: {name}")
        arrays = _THREADGROUP_ARRAY.findall(self._bodies[name])
        # A vector of three takes the room of four.
        size = sum(_BYTES.get(kind, 1) * {"": 1, "2": 2}.get(lanes, 4) * int(count) for kind, lanes, count in arrays)
        if size > MOST_THREADGROUP_BYTES:
            raise RuntimeError(
                f"Failed to created pipeline state object, error: Threadgroup memory size ({size}) exceeds the maximum "
                f"threadgroup memory allowed ({MOST_THREADGROUP_BYTES})"
            )
        return _cannot_run


def _checked_body(source: str, start: int) -> str:
    """Refuses a variable that is used after its block has ended: https://github.com/pytorch/pytorch/issues/152155"""
    blocks: list[set[str]] = [set()]
    ended: set[str] = set()
    for token in _TEMPORARY.finditer(source, start):
        if token[0] == "{":
            blocks.append(set())
        elif token[0] == "}":
            ended |= blocks.pop()
            if not blocks:
                return source[start : token.start()]
        elif token[1]:  # a type comes before the name
            blocks[-1].add(token[2])
        elif token[2] in ended and not any(token[2] in block for block in blocks):
            raise _rejected(f"use of undeclared identifier '{token[2]}'")
    raise _rejected("expected '}'")


def _rejected(problem: str) -> SyntaxError:
    return SyntaxError(f"program_source: error: {problem}")


def _cannot_run(*args: object, **kwargs: object) -> NoReturn:
    raise NotImplementedError("the simulated Mac checks Metal kernels, but cannot run them")
