"""The functions and variables that a file declares outside functions, as far as its tokens show without a compiler."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torchport.kernels.cuda_cpp.engine.tokens import Code, Token, split, tokenize

_NOT_DECLARATORS = frozenset(
    {"__align__", "alignas", "__attribute__", "__builtin_align__", "__declspec", "__launch_bounds__", "decltype"}
)
_CLASS_KEYS = frozenset({"struct", "class", "union", "enum"})
_LINKAGE_BLOCKS = (["extern", '"C"'], ["extern", '"C++"'])


class Declaration(NamedTuple):
    name: str  # "operator" for every operator
    namespaces: tuple[str, ...]  # those that have a name
    specifiers: list[Token]  # what stands before the name, without template heads, arguments and attributes
    signature: tuple[str, ...] | None  # a function's namespaces, name and parameters; None for a variable
    body: frozenset[str] | None  # the words of a function's definition
    is_member: bool  # or at least qualified
    is_in_class: bool
    is_template: bool
    is_instance: bool  # a specialization or an explicit instantiation


class Outline:
    def __init__(self, text: str) -> None:
        self.tokens = tokenize(text)
        (self._code, *macros), _ = split(self.tokens)
        self.macros = [(macro.text(0), frozenset(macro.texts(1, len(macro.tokens)))) for macro in macros]
        self.has_extern_template = any(self._code.text(at + 1) == "template" for at in self._code.find("extern"))
        self.declarations = list(self._in_scope(0, len(self._code.tokens), (), False))

    def _in_scope(self, start: int, end: int, spaces: tuple[str, ...], is_class: bool) -> Iterator[Declaration]:
        code = self._code
        while (stop := code.next_of(start, ";", "{")) is not None and stop < end:
            head, last = list(_top_level(code, start, stop)), code.partner(stop) or stop
            words = [code.text(index) for index in head]
            declared = self._declaration(head, stop, spaces, is_class)
            is_function = declared is not None and declared.signature is not None
            if last > stop and ("namespace" in words or code.texts(stop - 2, stop) in _LINKAGE_BLOCKS):
                inner = words[words.index("namespace") :] if "namespace" in words else ()
                yield from self._in_scope(stop + 1, last, (*spaces, *inner), False)
            elif last > stop and not is_function and "=" not in words and not _CLASS_KEYS.isdisjoint(words):
                yield from self._in_scope(stop + 1, last, spaces, True)
            elif declared is not None:
                yield declared
            start = last + 1

    def _declaration(self, head: list[int], stop: int, spaces: tuple[str, ...], is_class: bool) -> Declaration | None:
        code, words = self._code, [self._code.text(index) for index in head]
        ends = [at for at, word in enumerate(words) if word in ("(", "[", "=", ",", "operator")]
        end = ends[0] if ends else len(head)
        signature = body = None
        if words[end : end + 1] == ["operator"]:
            name, signature = head[end], (*spaces, *code.texts(head[end], stop))
        elif words[end : end + 1] == ["("] and code.text(head[end] + 1) == "*":  # `int (*table[2])(int)`
            name = head[end] + 2
            if code.text(name + 1) == "(":
                return None
        elif end and code.is_name(name := head[end - 1]):
            if words[end : end + 1] == ["("]:
                signature = (*spaces, *code.texts(name, (code.partner(head[end]) or stop) + 1))
        else:
            return None
        if signature is not None and code.text(stop) == "{":
            body = frozenset(code.texts(name + 1, code.partner(stop) or stop))
        first = max((at + 1 for at in range(end) if words[at] == ":"), default=0)  # after `public:`
        templates = [index for index in head if code.text(index) == "template"]
        return Declaration(
            name=code.text(name),
            namespaces=tuple(word for word in spaces if word not in ("namespace", "::")),
            specifiers=[code.tokens[index] for index in head[first:end] if index < name and index not in templates],
            signature=signature,
            body=body,
            is_member=is_class or code.text(name - 1) in ("::", "~"),
            is_in_class=is_class,
            is_template=bool(templates),
            is_instance=any(code.text(index + 1) != "<" or code.text(index + 2) == ">" for index in templates)
            or code.text(name + 1) == "<",
        )


def _top_level(code: Code, start: int, stop: int) -> Iterator[int]:
    """Brackets count as their opener. Attributes and whatever is between angle brackets are left out."""
    index, depth = start, 0
    while index < stop:
        text = code.text(index)
        if text in _NOT_DECLARATORS and code.text(index + 1) == "(":
            index += 1
        elif text == "<" and code.is_name(index - 1) and code.text(index - 1) != "operator":
            depth += 1
        elif depth:
            depth -= text == ">"
        elif code.texts(index, index + 2) != ["[", "["]:
            yield index
        index = max(index, code.partner(index) or index) + 1
