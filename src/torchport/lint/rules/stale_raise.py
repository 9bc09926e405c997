"""Libraries refuse mps for a gap that torch has since closed, and their users stay locked out."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchport.lint.checks import MPS_WORD
from torchport.lint.config import Config
from torchport.lint.module import Module
from torchport.lint.mps_table import LACKING, RELEASES
from torchport.lint.rule import Site, rule
from torchport.lint.rules.missing_op import lacks

# What mps has gained besides single ops, and the first of RELEASES in which every supported macOS has it.
_FEATURES = {
    r"isin": ("torch.isin", "2.4"),
    r"conv3d": ("Conv3d", "2.4"),
    r"autocast|amp|mixed[ _-]precision": ("autocast", "2.6"),
    r"bfloat16|bf16": ("bfloat16", "2.9"),
    r"complex(?:64)?": ("complex64", "2.9"),
    r"i?r?fft[2n]?": ("FFT", "2.9"),
}
_STILL_NEEDED = re.compile(r"float64|double|complex128|fp8|float8|distributed|version|macos|torch_(greater|less)", re.I)


@rule("TP015", "stale-mps-raise", ("mps",), ast.If | ast.Assert)
def check(module: Module, statement: Any, config: Config) -> Iterator[Site]:
    """mps is refused for a reason that no longer holds."""
    is_assertion = isinstance(statement, ast.Assert)
    if not (is_assertion or isinstance(statement.body[-1], ast.Raise)):
        return
    if not _means_mps(module, statement.test, not is_assertion):
        return
    last = statement if is_assertion else statement.body[-1]
    raising_code = module.text[module.span(statement)[0] : module.span(last)[1]]
    scope = module.scope(statement)
    rest = "" if scope is module.tree else module.text[module.span(last)[1] : module.span(scope)[1]]
    if _STILL_NEEDED.search(raising_code) or _ops(raising_code, config.release, lacking=True):
        return
    gained = _gained(raising_code, config.release)
    if not gained and not _STILL_NEEDED.search(rest) and not _ops(rest, config.release, lacking=True):
        gained = _gained(" ".join(re.findall(r"\.(\w+)\(", rest)), config.release)  # it names no reason
    if gained:
        yield Site(statement, f"This refuses mps, but mps has {gained[0]} in torch {config.release}. Remove it.")


def _means_mps(module: Module, test: ast.expr, truth: bool) -> bool:
    if isinstance(test, ast.UnaryOp):
        return _means_mps(module, test.operand, not truth)
    if isinstance(test, ast.BoolOp):
        return any(_means_mps(module, value, truth) for value in test.values)
    negated = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.NotEq | ast.NotIn)
    return truth != negated and bool(MPS_WORD.search(module.code(test)))


def _ops(text: str, release: str, *, lacking: bool) -> list[str]:
    # A short name such as `mode` or `take` counts only where it is written as code.
    words = {*re.findall(r"(?:\.|`|::)(\w+)", text), *re.findall(r"\w{6,}", text)}
    named = (name for name in LACKING if name.rpartition(".")[2] in words and ".Tensor." not in name)
    return [f"`{name}`" for name in named if lacks(release, name) == lacking]


def _gained(text: str, release: str) -> list[str]:
    features = [
        name
        for pattern, (name, since) in _FEATURES.items()
        if RELEASES.index(since) <= RELEASES.index(release) and re.search(rf"(?i)(?<![a-z])({pattern})(?![a-z])", text)
    ]
    return features + _ops(text, release, lacking=False)
