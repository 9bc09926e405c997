"""Gives the names of one .cu file, with its headers, the linkage that nvcc does.

Without -rdc, nvcc links no device code across files. So each file has its own `__device__` variables and functions,
where a C++ linker would refuse two of one name, or keep only one if they are inline.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from torchport.kernels.cuda_cpp.engine.declarations import Declaration, Outline
from torchport.kernels.cuda_cpp.engine.tokens import Token, join

_SPACES = frozenset({"__device__", "__constant__", "__managed__", "__shared__"})
_INLINE = frozenset({"inline", "__inline__", "__inline", "__forceinline__", "constexpr"})
_SHARED_WITH_THE_HOST = frozenset({"__host__", "__global__", "extern", "friend", "typedef", "using", "template"})


def with_nvccs_linkage(files: Sequence[Outline], is_relocatable: bool) -> list[str | None]:
    """Each file's new text, or None if it stays as it is. A header comes before the file that includes it."""
    names = _Names(files)
    edits = {id(token): "" for token in names.late_statics()}
    if not is_relocatable:
        edits |= {id(token): f"__attribute__((always_inline)) {token.text}" for token in names.inlined()}
        edits |= {id(token): f"static {token.text}" for token in names.made_static()}
    return [
        join(replace(token, replacement=edits[id(token)]) if id(token) in edits else token for token in file.tokens)
        if any(id(token) in edits for each in file.declarations for token in each.specifiers)
        else None
        for file in files
    ]


class _Names:
    def __init__(self, files: Sequence[Outline]) -> None:
        self._macros: dict[str, set[str]] = defaultdict(set)
        for name, words in (macro for file in files for macro in file.macros):
            self._macros[name] |= words
        self._declarations = [(each, self._words(each.specifiers)) for file in files for each in file.declarations]

    def _words(self, tokens: Iterable[Token]) -> set[str]:
        """With all that the macros among them may stand for."""
        waiting = list(words := {token.text for token in tokens})
        while waiting:
            waiting += (new := self._macros.get(waiting.pop(), set()) - words)
            words |= new
        return words

    def late_statics(self) -> Iterator[Token]:
        """nvcc ignores `static` on a function that was declared without it. clang says so only after a whole pass."""
        external: set[object] = set()
        for each, words in self._declarations:
            if each.signature is None or each.is_member or each.is_instance:
                continue
            if each.body is None and "static" not in words:
                external.add(each.signature)
            elif each.body is not None and each.signature in external:
                yield from (token for token in each.specifiers if token.text == "static")

    def made_static(self) -> Iterator[Token]:
        """A name's declarations all become static, or none. One that is defined elsewhere may still link."""
        by_name: dict[str, list[tuple[Declaration, set[str]]]] = defaultdict(list)
        for each, words in self._declarations:
            if not each.is_instance and (not each.is_member or "friend" in words):
                by_name[each.name].append((each, words))
        for group in by_name.values():
            is_defined = any(each.signature is None or each.body is not None for each, _ in group)
            if is_defined and all(words & _SPACES and not words & _SHARED_WITH_THE_HOST for _, words in group):
                yield from (self._first_specifier(each) for each, words in group if "static" not in words)

    def inlined(self) -> Iterator[Token]:
        """Functions of which the linker keeps one copy, and which would then use another file's variables."""
        variables = {each.name for each, words in self._declarations if each.signature is None and words & _SPACES}
        for each, words in self._users_of(variables) if variables else ():
            is_merged = each.is_member or ((each.is_template or words & _INLINE) and "static" not in words)
            if is_merged and words & _SPACES and each.name not in (each.body or ()):
                yield self._first_specifier(each)

    def _first_specifier(self, declaration: Declaration) -> Token:
        """What is before CUDA's word may be a macro that opens a namespace, or a type that no specifier can follow."""
        tokens = declaration.specifiers
        at = next(at for at, token in enumerate(tokens) if self._words([token]) & _SPACES)
        return tokens[0 if any(token.text in ("*", "&") for token in tokens[:at]) else at]

    def _users_of(self, variables: set[str]) -> list[tuple[Declaration, set[str]]]:
        """The functions that reach these through others, up to the kernels."""
        reached = set(variables)
        functions = [(each, words) for each, words in self._declarations if "__global__" not in words]
        while True:
            users = [(each, words) for each, words in functions if not reached.isdisjoint(each.body or ())]
            macros = {name for name, words in self._macros.items() if not reached.isdisjoint(words)}
            if not (new := ({each.name for each, _ in users} - {"operator"} | macros) - reached):
                return users
            reached |= new
