"""Finds loops, and those whose head is a macro."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torchport.kernels.cuda_cpp.engine.tokens import Code

_NAMED_AS_A_LOOP = re.compile(r"([A-Z\d]+_)*(LOOP|FOR)(_[A-Z\d]+)*")  # such as torch's CUDA_KERNEL_LOOP
_BEFORE_A_STATEMENT = frozenset({";", "{", "}", ")", "else"})


def loop_macros(codes: list[Code]) -> set[str]:
    """A file's macros that are the head of a loop. One that another file defines is known by its name."""
    macros = [code for code in codes if code.is_macro]
    named = set(filter(_NAMED_AS_A_LOOP.fullmatch, (token.text for code in codes for token in code.tokens)))
    heads = {"for", "while", *named.difference(macro.text(0) for macro in macros)}
    while new := {macro.text(0) for macro in macros if _last_call(macro) in heads} - heads:
        heads |= new
    return heads - {"for", "while"}


def _last_call(macro: Code) -> str:
    """The word before the brackets that end it, unless those end a `do` loop."""
    word = (macro.partner(len(macro.tokens) - 1) or 0) - 1
    return "" if macro.text(word - 1) in (";", "}") and macro.find("do") else macro.text(word)


def heads_of_loops(code: Code, macros: set[str]) -> Iterator[int]:
    """The last token before each loop's body."""
    for word in code.find("for", "while", "do", *macros):
        if code.text(word) == "do":
            yield word
        elif code.text(word + 1) == "(" and (closer := code.partner(word + 1)):
            starts_a_block = code.text(word - 1) in _BEFORE_A_STATEMENT and code.text(closer + 1) == "{"
            if starts_a_block or code.text(word) not in macros:
                yield closer
