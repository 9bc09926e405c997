"""What a rule is, and what it yields."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from torchport.lint.module import Module, Word
from torchport.lint.rewrite import Rewrite

if TYPE_CHECKING:
    from torchport.lint.config import Config

Fix = Callable[[Rewrite], None]


class Site(NamedTuple):
    """Code that is tied to CUDA. It becomes a finding unless a CUDA check guards it."""

    node: Any
    message: str
    fix: Fix | None = None
    is_the_check: bool = False  # the check itself is the fault, so only the checks around it count
    enabled_by: Any = None  # an argument that switches the code off, as a guard would
    is_harmless: bool = False  # it works without CUDA, so `lint` is silent, but `fix` changes it with its neighbours


class Rule(NamedTuple):
    code: str
    name: str
    summary: str
    words: tuple[Word, ...]  # one of these is in every statement that `check` should see
    node_types: Any
    check: Callable[[Module, Any, Config], Iterable[Site]]
    may_apply: Callable[[str], object] | None = None  # a quick look at the text, to pass a file over


def rule(
    code: str, name: str, words: tuple[Word, ...], node_types: Any, *, may_apply: Callable[[str], object] | None = None
) -> Callable[[Any], Rule]:
    """The function's docstring is the rule's summary."""
    return lambda check: Rule(code, name, check.__doc__ or name, words, node_types, check, may_apply)
