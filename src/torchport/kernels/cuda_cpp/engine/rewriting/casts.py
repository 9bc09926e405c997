"""Sends conversions to integers through `Saturated` (casts.h), and casts to void* through `Erased` (support.h)."""

from __future__ import annotations

import re

from torchport.kernels.cuda_cpp.engine.tokens import Code

_INTEGER = re.compile(r"int|unsigned|signed|long|short|char|uint|ushort|ulong|size_t|u?int(8|16|32|64)_t")
_WORDS_BEFORE_AN_OPERAND = frozenset({"return", "case", "else"})
_WORDS_AFTER_PARAMETERS = frozenset({"const", "noexcept", "override", "final", "mutable", "throw", "__attribute__"})
_OPERATORS = frozenset({"=", "+", "-", "*", "/", "%", "[", "?", "+=", "-=", "*=", "==", "!=", "return"})
_QUALIFIERS = frozenset({"const", "static", "register", "volatile"})


def rewrite(code: Code) -> None:
    index = 0
    while index < len(code.tokens):
        end = index
        while _INTEGER.fullmatch(code.text(end)):
            end += 1
        if end > index and code.tokens[index].replacement is None:
            _saturate(code, index - 2 if code.texts(index - 2, index) == ["std", "::"] else index, end)
        index = end + 1
    for index in code.find("void"):
        if code.text(index + 1) == "*":
            _erase(code, index - (code.text(index - 1) == "const"), index + 2)


def _saturate(code: Code, start: int, end: int) -> None:
    """The tokens from `start` up to `end` name an integer type."""
    saturated = f"::torchport_cuda::Saturated<{' '.join(code.texts(start, end))}>"
    before, after = code.text(start - 1), code.text(end)
    if (before, after) == ("(", ")"):
        if _is_cast(code, start - 1, end):
            code.tokens[end].after += f"({saturated})"
    elif code.texts(start - 2, start) == ["static_cast", "<"] and code.texts(end, end + 2) == [">", "("]:
        _wrap_operand(code, end + 1, f"({saturated})")
    elif after == "(":
        if _is_functional_cast(code, start, end):
            _wrap_operand(code, end, f"({saturated})")
    elif _starts_a_statement(code, start):
        _saturate_initializers(code, end, saturated)


def _is_cast(code: Code, opener: int, closer: int) -> bool:
    """Rather than `sizeof(int)` or the parameters of `f(int)`."""
    if code.is_name(opener - 1) and code.text(opener - 1) not in _WORDS_BEFORE_AN_OPERAND:
        return False
    if code.text(opener - 1) == "]" or code.text(opener - 2) == "operator":
        return False
    if code.is_name(closer + 1):
        return code.text(closer + 1) not in _WORDS_AFTER_PARAMETERS
    return code.text(closer + 1) in ("(", "-", "*", "::") and code.text(opener - 1) != ")"


def _is_functional_cast(code: Code, start: int, opener: int) -> bool:
    """Rather than the declarator in `int (*f)(int)` or the type in `function<int(float)>`."""
    closer = code.partner(opener)
    if closer is None or code.text(closer + 1) in ("(", "[", "="):
        return False
    in_list = code.text(start - 1) in ("(", ",") and code.text(closer + 1) != ">"
    return in_list or code.text(start - 1) in _OPERATORS


def _wrap_operand(code: Code, opener: int, cast: str) -> None:
    closer = code.partner(opener)
    if closer is not None and closer > opener + 1:
        code.tokens[opener].after += f"{cast}("
        code.tokens[closer].before += ")"


def _starts_a_statement(code: Code, start: int) -> bool:
    while code.text(start - 1) in _QUALIFIERS:
        start -= 1
    return code.text(start - 1) in (";", "{", "}") or code.texts(start - 2, start) == ["for", "("]


def _saturate_initializers(code: Code, first_name: int, saturated: str) -> None:
    name: int | None = first_name
    while name is not None and code.is_name(name) and code.text(name + 1) in ("=", ","):
        end = code.next_of(name, ",", ";")
        if end is None:
            return
        is_literal = end == name + 3 and not code.is_name(name + 2)
        if code.text(name + 1) == "=" and code.text(name + 2) != "{" and not is_literal:
            code.tokens[name + 1].after += f" {saturated}() ="
        name = end + 1 if code.text(end) == "," else None


def _erase(code: Code, start: int, end: int) -> None:
    """The tokens from `start` up to `end` are `void*`."""
    if (code.text(start - 1), code.text(end)) == ("(", ")"):
        if _is_cast(code, start - 1, end) and _may_be_a_function(code, end + 1):
            code.tokens[end].after += "(::torchport_cuda::Erased)"
    elif code.texts(start - 2, start) == ["reinterpret_cast", "<"] and _may_be_a_function(code, end + 1):
        _wrap_operand(code, end + 1, "(void*)(::torchport_cuda::Erased)")


def _may_be_a_function(code: Code, index: int) -> bool:
    while code.text(index) in ("(", "&", "::") or code.text(index + 1) in ("::", "##"):
        index += 1 + code.is_name(index)
    return code.is_name(index) and code.text(index + 1) not in (".", "->", "(", "*") and code.text(index) != "NULL"
