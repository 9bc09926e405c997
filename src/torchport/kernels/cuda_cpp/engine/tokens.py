"""Splits C++ into tokens that join to the same text again, and finds its brackets."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""(?P<space>(?:\s|\\[ \t]*\n|//(?:\\[ \t]*\n|[^\n])*|/\*.*?\*/)*)
    (?:(?P<string>(?:u8|[uUL])?(?:R"(?P<fence>[^\s()\\]*)\(.*?\)(?P=fence)"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'))
      |(?P<name>(?!\d)[\w$]+)
      |(?P<number>\.?\d(?:[eEpP][-+]|'\w|[\w.])*)
      |(?P<symbol>::|->|\#\#|\+\+|--|&&|\|\||[-+*/%&|^=!]=|.)
      |(?P<end>\Z))""",
    re.VERBOSE | re.DOTALL,
)
_NOT_A_LINE_END = re.compile(r"\\[ \t]*\n|/\*.*?\*/|//(?:\\[ \t]*\n|[^\n])*", re.DOTALL)
_OPENER_OF = {")": "(", "]": "[", "}": "{"}


@dataclass(slots=True)
class Token:
    kind: str  # string, name, number, symbol or end. `<` and `>` are always single symbols
    text: str
    space: str  # the whitespace and comments before it
    directive: int = 0  # numbers the preprocessor lines; 0 outside them
    # Edits go here, so that each sees the source as it was written.
    before: str = ""
    replacement: str | None = None
    after: str = ""


def tokenize(text: str) -> list[Token]:
    """The last token is an empty one of the kind `end`. Every line ending becomes a newline."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    tokens: list[Token] = []
    directives = directive = 0
    for match in _TOKEN.finditer(text):
        kind, space = match.lastgroup or "end", match["space"]
        if not tokens or ("\n" in space and "\n" in _NOT_A_LINE_END.sub("", space)):
            directives += match[kind] == "#"
            directive = directives if match[kind] == "#" else 0
        tokens.append(Token(kind, match[kind], space, directive))
        if kind == "end":
            break
    return tokens


def join(tokens: Iterable[Token]) -> str:
    return "".join(
        f"{token.space}{token.before}{token.text if token.replacement is None else token.replacement}{token.after}"
        for token in tokens
    )


class Code:
    """A run of tokens that the compiler reads together: a file without its directives, or one macro's definition."""

    def __init__(self, tokens: list[Token], partners: dict[int, int], is_macro: bool = False) -> None:
        self.tokens = tokens
        self.is_macro = is_macro
        self._partners = partners
        self._texts = [token.text for token in tokens]

    def text(self, index: int) -> str:
        return self._texts[index] if 0 <= index < len(self._texts) else ""

    def texts(self, start: int, end: int) -> list[str]:
        return self._texts[max(start, 0) : end]

    def is_name(self, index: int) -> bool:
        return 0 <= index < len(self.tokens) and self.tokens[index].kind == "name"

    def find(self, *texts: str) -> list[int]:
        wanted = frozenset(texts)
        return [index for index, text in enumerate(self._texts) if text in wanted]

    def partner(self, index: int) -> int | None:
        """The other bracket of a pair. A macro may hold only one of them."""
        return self._partners.get(index)

    def next_of(self, start: int, *texts: str) -> int | None:
        """The first of `texts` from `start` on, outside inner brackets and before the enclosing one closes."""
        index = start
        while index < len(self._texts):
            if self._texts[index] in texts:
                return index
            if self._texts[index] in _OPENER_OF:
                return None
            index = self._partners.get(index, index) + 1
        return None


def split(tokens: list[Token]) -> tuple[list[Code], list[list[Token]]]:
    """The file's code followed by that of each macro, and the tokens of each directive."""
    directives: dict[int, list[Token]] = {}
    for token in tokens:
        if token.directive and token.kind != "end":
            directives.setdefault(token.directive, []).append(token)
    plain: list[Token] = []
    brackets = _Brackets()
    for token in tokens:
        if not token.directive:
            brackets.add(len(plain), token.text)
            plain.append(token)
        elif token is directives[token.directive][0]:
            brackets.follow("".join(each.text for each in directives[token.directive][1:2]))
    macros = [_macro(line[2:]) for line in directives.values() if len(line) > 2 and line[1].text == "define"]
    return [Code(plain, brackets.partners), *macros], list(directives.values())


def _macro(tokens: list[Token]) -> Code:
    brackets = _Brackets()
    for index, token in enumerate(tokens):
        brackets.add(index, token.text)
    return Code(tokens, brackets.partners, is_macro=True)


class _Brackets:
    """Pairs brackets. Each branch of an #if may open one that is closed after the #endif."""

    def __init__(self) -> None:
        self.partners: dict[int, int] = {}
        self._open: list[tuple[str, list[int]]] = []  # with the bracket's position in each branch
        self._conditions: list[tuple[list[tuple[str, list[int]]], list[list[tuple[str, list[int]]]]]] = []

    def add(self, index: int, text: str) -> None:
        if text in ("(", "[", "{"):
            self._open.append((text, [index]))
        elif self._open and self._open[-1][0] == _OPENER_OF.get(text):
            for opener in self._open.pop()[1]:
                self.partners[opener], self.partners[index] = index, opener

    def follow(self, directive: str) -> None:
        if directive.startswith("if"):
            self._conditions.append((list(self._open), []))
        elif directive.startswith("el") and self._conditions:
            at_start, branches = self._conditions[-1]
            branches.append(self._open)
            self._open = list(at_start)
        elif directive == "endif" and self._conditions:
            for branch in self._conditions.pop()[1]:
                for (_, positions), (_, others) in zip(self._open, branch, strict=False):
                    positions.extend(set(others) - set(positions))
