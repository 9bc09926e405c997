"""Makes a warp's lanes meet only where they would on a GPU: in one call of a function, and in one round of a loop."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torchport.kernels.cuda_cpp.engine.declarations import Outline
from torchport.kernels.cuda_cpp.engine.tokens import Code

_WITHOUT_A_MASK = ("__ballot", "__any", "__all", "__shfl", "__shfl_up", "__shfl_down", "__shfl_xor")
_ASKING = frozenset({"__activemask", "coalesced_threads", *_WITHOUT_A_MASK})
_BRANCHES = frozenset({"if", "?", "&&", "||", "switch", "for", "while"})
_FIXING = frozenset({"operator", "virtual", "constexpr", ".", "->", "##"})
_PARAMETER = "::torchport_cuda::CalledFrom torchport_caller = ::torchport_cuda::CalledFrom::here()"
# An inner loop of one round catches `continue`, and passes `break` on. A macro may hide either.
_ROUND_START = " { bool torchport_in_round = true; for (; torchport_in_round; torchport_in_round = false)"
_ROUND_END = " if (torchport_in_round) break; ::torchport_cuda::end_round({depth}); }}"
_CALL = " const ::torchport_cuda::Call torchport_call(torchport_caller);"
_EXTENDED = re.compile(rf"(?:, )?{re.escape(_PARAMETER)} /\* of (\w+) \*/(\).*?){re.escape(_CALL)}", re.DOTALL)


class _Function(NamedTuple):
    name: int
    closer: int  # of its parameters
    body: int


def asking_words(codes: list[Code]) -> set[str]:
    """CUDA's functions that ask for the active lanes, and a file's macros that use them."""
    asking, macros = set(_ASKING), [code for code in codes if code.is_macro]
    while new := {macro.text(0) for macro in macros if macro.find(*asking)} - asking:
        asking |= new
    return asking


def rewrite(code: Code, asking: set[str], steps: set[int], loop_heads: list[int]) -> None:
    """`steps` are the tokens at which lanes meet without asking: the uses of volatile pointers."""
    asking = _with_other_askers(code, _add_callers(code, asking)) if code.find(*asking) else set()
    if not (meetings := steps.union(code.find(*asking))):
        return
    branches = _BRANCHES | (asking - _ASKING)  # a function or a macro may hold one
    ends: list[int] = []
    for head in loop_heads:
        if (end := _end_of_statement(code, head + 1)) is None:
            continue
        if not (branches.isdisjoint(code.texts(head, end)) or meetings.isdisjoint(range(head, end))):
            code.tokens[head].after += _ROUND_START
            depth = sum(outer >= end for outer in ends)
            code.tokens[end].after = _ROUND_END.format(depth=depth) + code.tokens[end].after
            ends.append(end)


def with_declared_parameters(rewritten: str, files: Iterable[Outline]) -> str:
    """Takes the added parameter back from each function that one of these files declares apart from its body."""
    if _CALL not in rewritten:
        return rewritten
    declared = {each.name for file in files for each in file.declarations if each.signature and each.body is None}
    return _EXTENDED.sub(lambda found: found[2] if found[1] in declared else found[0], rewritten)


def _end_of_statement(code: Code, start: int) -> int | None:
    """None for one that may hide a loop or a branch in a macro."""
    if code.text(start) == "{":
        return code.partner(start)
    if code.text(start) == "do":
        end = _end_of_statement(code, start + 1)
        return end and code.next_of(end + 1, ";")
    if code.text(start) not in ("if", "for", "while", "switch"):
        end = code.next_of(start, ";", "{")
        return end if end and code.text(end) == ";" else None
    closer = code.partner(start + 1 + (code.text(start + 1) == "constexpr"))
    end = _end_of_statement(code, closer + 1) if closer else None
    has_else = end is not None and code.text(start) == "if" and code.text(end + 1) == "else"
    return _end_of_statement(code, (end or 0) + 2) if has_else else end


def _add_callers(code: Code, words: set[str]) -> set[str]:
    """Returns `words`, and the names of the functions that use one, themselves or through others."""
    asking, left = set(words), set(_extensible_functions(code))
    while found := {each for each in left if asking.intersection(code.texts(each.body, code.partner(each.body) or 0))}:
        left -= found
        for name, closer, body in found:
            asking.add(code.text(name))
            has_none = code.texts(name + 2, closer) in ([], ["void"])
            if has_none and closer > name + 2:
                code.tokens[name + 2].replacement = ""
            code.tokens[closer].before += f"{'' if has_none else ', '}{_PARAMETER} /* of {code.text(name)} */"
            code.tokens[body].after += _CALL
    return asking


def _with_other_askers(code: Code, words: set[str]) -> set[str]:
    """Adds the lambdas and functions that ask and cannot take a parameter. Their rounds can still be told apart."""
    bodies = [(name, set(code.texts(body, code.partner(body) or 0))) for name, body in _named_bodies(code)]
    while new := {name for name, body in bodies if not body.isdisjoint(words)} - words:
        words = words | new
    return words


def _named_bodies(code: Code) -> Iterator[tuple[str, int]]:
    for start in code.find("__device__", "["):
        if code.text(start) == "[":
            name = start - 2 if code.text(start - 1) == "=" else -1
        else:
            name = (code.next_of(start, "(", ";", "=") or 0) - 1
        if name > 0 and code.is_name(name) and code.text(body := code.next_of(start, "{", ";") or 0) == "{":
            yield code.text(name), body


def _extensible_functions(code: Code) -> Iterator[_Function]:
    """Those that can take one more parameter: only called, and not declared apart, specialized or variadic."""
    plain, fixed = set(), set()
    for marker in code.find("__device__"):
        end = code.next_of(marker, "{", ";", "=")
        if end is None:
            continue
        closer = end - 1
        while code.text(closer) in ("const", "noexcept"):
            closer -= 1
        name = (code.partner(closer) or 0) - 1
        is_plain = code.text(end) == "{" and code.text(closer) == ")" and name > marker and code.is_name(name)
        words = set(code.texts(marker - 2, end))
        is_plain &= "template<>" not in "".join(code.texts(marker - 6, end))
        if is_plain and code.text(name - 1) not in ("::", ":", ",", "~") and words.isdisjoint(_FIXING):
            plain.add(_Function(name, closer, end))
        else:
            fixed.update(words)
    for function in plain:
        uses = code.find(code.text(function.name))
        if code.text(function.name) not in fixed and all(_is_called(code, use) for use in uses):
            yield function


def _is_called(code: Code, name: int) -> bool:
    if code.text(name + 1) != "<":
        return code.text(name + 1) == "("
    closer = code.next_of(name, "(", ";")
    return closer is not None and code.texts(closer - 1, closer + 1) == [">", "("]
