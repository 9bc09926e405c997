"""Gives the names of one .cu file, with its headers, the linkage that nvcc does.

Without -rdc, nvcc links no device code across files. So each file has its own `__device__` variables and functions,
where a C++ linker would refuse two of one name, or keep only one if they are inline.
"""

from __future__ import annotations

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from torchport.kernels.cuda_cpp.engine.declarations import Declaration, Outline
from torchport.kernels.cuda_cpp.engine.tokens import Token, join

_SPACES = frozenset({"__device__", "__constant__", "__managed__", "__shared__"})
_INLINE = frozenset({"inline", "__inline__", "__inline", "__forceinline__", "constexpr"})
_SIDES = frozenset({"__host__", "__device__", "__global__"})
_LEFT_ALONE = frozenset({"extern", "friend", "typedef", "using", "template"})
_SHARED_WITH_THE_HOST = _LEFT_ALONE | {"__host__", "__global__"}
_TORCH_MACROS = {"C10_HOST_DEVICE": {"__host__", "__device__"}, "C10_DEVICE": {"__device__"}, "C10_HOST": {"__host__"}}
FILE_TAG = "TORCHPORT_CUDA_FILE_TAG"


def definition_of_file_tag(name: str) -> str:
    """Must come before the edited texts. A member cannot be made local to its file, so its symbol gets this tag."""
    return f'#define {FILE_TAG} __attribute__((abi_tag("file{hashlib.sha256(os.fsencode(name)).hexdigest()[:10]}")))\n'


def with_nvccs_linkage(files: Sequence[Outline], is_relocatable: bool) -> list[str | None]:
    """Each file's new text, or None if it stays as it is. A header comes before the file that includes it."""
    names = _Names(files)
    edits = {id(token): "" for token in names.late_statics()}
    if not is_relocatable:
        additions = [("__attribute__((always_inline))", names.inlined()), ("static", names.made_static())]
        if not any(file.has_extern_template for file in files):  # which promises another file's copy
            additions += [("static", names.inline_and_made_static()), (FILE_TAG, names.tagged())]
        for word, declarations in additions:
            for token, is_before in map(names.place_of_a_specifier, declarations):
                text = edits.get(id(token), token.text)
                edits[id(token)] = f"{word} {text}" if is_before else f"{text} {word}"
    return [
        join(replace(token, replacement=edits[id(token)]) if id(token) in edits else token for token in file.tokens)
        if any(id(token) in edits for each in file.declarations for token in each.specifiers)
        else None
        for file in files
    ]


class _Names:
    def __init__(self, files: Sequence[Outline]) -> None:
        self._macros: dict[str, set[str]] = defaultdict(set, {name: {*words} for name, words in _TORCH_MACROS.items()})
        for name, words in (macro for file in files for macro in file.macros):
            self._macros[name] |= words
        self._declarations = [(each, self._words(each.specifiers)) for file in files for each in file.declarations]
        self._functions = [(each, words) for each, words in self._declarations if each.signature is not None]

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

    def made_static(self) -> Iterator[Declaration]:
        """A name's declarations in a namespace all become static, or none. One defined elsewhere may still link."""
        by_name: dict[object, list[tuple[Declaration, set[str]]]] = defaultdict(list)
        for each, words in self._declarations:
            if not each.is_instance and (not each.is_member or "friend" in words):
                by_name[each.namespaces, each.name].append((each, words))
        for group in by_name.values():
            is_defined = any(each.signature is None or each.body is not None for each, _ in group)
            if is_defined and all(words & _SPACES and not words & _SHARED_WITH_THE_HOST for _, words in group):
                yield from (each for each, words in group if "static" not in words)

    def inline_and_made_static(self) -> Iterator[Declaration]:
        """Kernel templates and inline functions of both sides, unless another file may count on this one's copy."""
        functions = [(each, words) for each, words in self._functions if not each.is_member or "friend" in words]
        shared = {each.name for each, words in functions if each.body is None or each.is_instance or "friend" in words}
        shared |= {each.name for each, _ in self._declarations if each.is_instance}
        shared.update(*(words for words in self._macros.values() if "template" in words))  # as may instantiate it
        left = {id(each) for each in self.made_static()}
        for each, words in functions:
            is_merged = (each.is_template or words & _INLINE) and words.isdisjoint({"static", *_LEFT_ALONE})
            if is_merged and words & (_SIDES - {"__host__"}) and each.name not in shared and id(each) not in left:
                yield each

    def tagged(self) -> Iterator[Declaration]:
        """Members that are defined in their class, and those for the device alone that are defined in this file."""
        apart: dict[str, list[tuple[Declaration, set[str]]]] = defaultdict(list)
        for each, words in self._functions:
            if each.is_member and not (each.is_in_class and each.body is not None):
                apart[each.name].append((each, words))
            elif each.is_member and "__device__" in words and not words & _LEFT_ALONE:
                yield each
        for group in apart.values():
            is_own = all("__device__" in words and not words & _SHARED_WITH_THE_HOST for _, words in group)
            places = {each.is_in_class for each, _ in group}
            if is_own and places == {True, False} and not any(each.is_instance for each, _ in group):
                yield from (each for each, _ in group)

    def inlined(self) -> Iterator[Declaration]:
        """Functions that would use another file's variables if the linker kept one copy. Some fit no rule above."""
        variables = {each.name for each, words in self._declarations if each.signature is None and words & _SPACES}
        for each, words in self._users_of(variables) if variables else ():
            is_merged = each.is_member or ((each.is_template or words & _INLINE) and "static" not in words)
            if is_merged and words & _SPACES and each.name not in (each.body or ()):
                yield each

    def place_of_a_specifier(self, declaration: Declaration) -> tuple[Token, bool]:
        """A token, and whether the place is before it.

        What is before CUDA's word may be a macro that opens a namespace, or a type that no specifier can follow.
        What is after it may be an attribute, which must come first once that word has expanded to nothing.
        """
        tokens, of_cuda = declaration.specifiers, _SPACES | _SIDES
        at = next(at for at, token in enumerate(tokens) if self._words([token]) & of_cuda)
        if any(token.text in ("*", "&") for token in tokens[:at]):
            return tokens[0], True
        for token in tokens[at:]:
            words = self._words([token]) - self._macros.keys()
            if not words <= of_cuda and words.isdisjoint({"[", "alignas"}):
                return token, True
        return tokens[-1], False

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
