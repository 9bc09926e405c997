"""Running the rules over files."""

from __future__ import annotations

import ast
import contextlib
import gc
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from torchport.lint.checks import checks_in
from torchport.lint.config import Config, Configs
from torchport.lint.discovery import find_files
from torchport.lint.guards import Guard, guards_of
from torchport.lint.module import Module
from torchport.lint.noqa import is_silenced
from torchport.lint.notebook import load_source
from torchport.lint.project import Project
from torchport.lint.reach import Reach
from torchport.lint.rule import Site
from torchport.lint.rules import CODES, RULES
from torchport.lint.source import TOO_DEEP, Place, Source, Unreadable, read_bytes
from torchport.lint.under_run import UnderRun, under_run


class Finding(NamedTuple):
    code: str
    file: str
    place: Place
    column: int  # in characters, from 1
    message: str
    under_run: UnderRun


class Hit(NamedTuple):
    """A site in its surroundings."""

    code: str
    site: Site
    guards: list[Guard]
    is_wanted: bool  # neither the settings nor a comment turn it off

    @property
    def is_finding(self) -> bool:
        return self.is_wanted and not self.guards


class Outcome:  # not a dataclass, whose module is slow to import
    def __init__(self) -> None:
        self.files = 0
        self.findings: list[Finding] = []
        self.skipped: list[tuple[str, str]] = []  # a path and the reason


def lint(paths: list[str], torch: str | None = None) -> Outcome:
    outcome = Outcome()
    with without_gc():  # the trees must be gone before it ends, or the collector goes through them all
        outcome.findings = _findings(paths, Configs(CODES, torch), outcome)
    return outcome


def _findings(paths: list[str], configs: Configs, outcome: Outcome) -> list[Finding]:
    project = Project(paths)
    found: list[tuple[Module, Hit, Finding]] = []
    for source in read_sources(paths, configs, outcome):
        project.add(source)
        with skipping(source.path, outcome):
            module = Module(source)
            hits = examine(module, configs.for_file(source.path))
            if hits := [hit for hit in hits if hit.is_finding and not hit.site.is_harmless]:
                found += [(module, hit, as_finding(module, hit)) for hit in hits]
                project.keep(module)
            outcome.files += 1
    reach = Reach(project, [(module, hit.code, hit.site.node) for module, hit, _ in found])
    return [finding for module, hit, finding in found if not reach.misses(module, hit.code, hit.site.node)]


def read_sources(paths: list[str], configs: Configs, outcome: Outcome) -> Iterator[Source]:
    for path in find_files(paths, configs, outcome.skipped):
        with skipping(path, outcome):
            source = load_source(path, read_bytes(path))
            outcome.skipped += [(path, problem) for problem in source.problems]
            yield source


@contextlib.contextmanager
def skipping(path: str, outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except (Unreadable, RecursionError) as error:
        outcome.skipped.append((path, str(error) if isinstance(error, Unreadable) else TOO_DEEP))


@contextlib.contextmanager
def without_gc() -> Iterator[None]:
    """Syntax trees have no cycles, and searching them for some takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def examine(module: Module, config: Config) -> list[Hit]:
    """Every site in the file, guarded and silenced ones too, in the order of the text."""
    hits, short_names = [], _short_names(module)
    for rule in RULES:
        if rule.may_apply and not rule.may_apply(module.text):
            continue
        for node in module.nodes_with([*rule.words, *short_names.get(rule.code, ())]):
            if isinstance(node, rule.node_types):
                for site in rule.check(module, node, config):
                    wanted = rule.code in config.codes and not is_silenced(module, site.node, rule.code)
                    hits.append(Hit(rule.code, site, _guards(module, site), wanted))
    return sorted(hits, key=lambda hit: (hit.site.node.lineno, hit.site.node.col_offset, hit.code))


def _guards(module: Module, site: Site) -> list[Guard]:
    guards = guards_of(module, site.node)
    if checks := checks_in(module, site.enabled_by, True):
        return [Guard(site.node, checks, []), *guards]
    return guards[1:] if site.is_the_check else guards


def _short_names(module: Module) -> dict[str, list[str]]:
    """For each rule, the file's own names for the things in torch that its words match."""
    found: dict[str, list[str]] = {}
    for name, target in module.aliases.items() if "torch" in module.text else ():
        for code in _rules_about(target) if target.startswith("torch.") else ():
            found.setdefault(code, []).append(name)
    return found


@cache
def _rules_about(target: str) -> list[str]:
    call = f"{target}("
    return [r.code for r in RULES if any(w in call if isinstance(w, str) else w.search(call) for w in r.words)]


def as_finding(module: Module, hit: Hit, note: str = "") -> Finding:
    node: ast.expr = hit.site.node
    source = module.source
    message = f"{hit.site.message} Not fixed: {note}." if note else hit.site.message
    place, column = source.place(node.lineno), source.column(module.span(node)[0])
    return Finding(hit.code, source.path, place, column, message, under_run(module, hit.code, node))
