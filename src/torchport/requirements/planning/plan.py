"""What is handed to the installer."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchport.requirements import known
from torchport.requirements.decisions import Action, Decision
from torchport.requirements.index import Release
from torchport.requirements.machine import Machine
from torchport.requirements.planning import period
from torchport.requirements.planning.additions import additions
from torchport.requirements.planning.survey import Survey
from torchport.requirements.planning.usable import SUPPORTED_TORCH
from torchport.requirements.planning.verdicts import Verdict
from torchport.requirements.sources.metadata import Metadata, parse_requires
from torchport.requirements.wanted import Option, Request, Wanted

_OWN_TORCH = Wanted("torch", f"torch{SUPPORTED_TORCH}", "required by torchport", SUPPORTED_TORCH)


class Separate(NamedTuple):
    """A package that is installed after the others and without its dependencies, which are among those."""

    wanted: Wanted
    metadata: Metadata
    release: Release | None


@dataclass
class Plan:
    options: list[Option] = field(default_factory=list)
    requirements: list[Wanted] = field(default_factory=list)
    constraints: list[Wanted] = field(default_factory=list)
    separate: list[Separate] = field(default_factory=list)
    wheels_only: list[str] = field(default_factory=list)  # packages that the installer must not try to compile
    stand_ins: list[str] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    has_failure: bool = False


def without_cuda_indexes(options: Iterable[tuple[Option, str]]) -> tuple[list[Option], list[Decision]]:
    kept, decisions = [], []
    for (flag, value), origin in options:
        if known.is_cuda_index(value):
            decisions.append(Decision(Action.LEFT_OUT, f"{flag} {value}", origin, "it serves CUDA builds."))
        else:
            kept.append((flag, value))
    return list(dict.fromkeys(kept)), decisions


def plan_as_written(request: Request, machine: Machine) -> Plan:
    """For a machine with CUDA. Only a name that would fetch a stranger's package is left out."""
    plan = Plan([option for option, _ in request.options], decisions=list(request.decisions))
    # PyTorch's index, which most projects name, has none of these.
    may_have_makers_index = any(
        flag in ("--index-url", "--extra-index-url", "--find-links") and not re.search(r"/whl(/|$)", value)
        for flag, value in plan.options
    )
    for wanted in filter(machine.wants, request.wanted):
        record = None if wanted.location else known.record_of(wanted.name)
        if record and not record.pypi and not may_have_makers_index:
            reason = "its makers do not publish it on PyPI. Install it as they describe."
            plan.decisions.append(Decision(Action.CANNOT_WORK, wanted.text, wanted.origin, reason))
        else:
            (plan.constraints if wanted.is_constraint else plan.requirements).append(wanted)
    return plan


def plan_without_cuda(request: Request, machine: Machine, survey: Survey, progress: Callable[[int], object]) -> Plan:
    options, dropped = without_cuda_indexes(request.options)
    roots = [
        dataclasses.replace(wanted, from_elsewhere=True) if dropped else wanted
        for wanted in filter(machine.wants, request.wanted)
    ]
    roots += [_OWN_TORCH, *_own_constraints(machine)]
    plan = Plan(options, decisions=[*request.decisions, *dropped])
    verdicts = survey.run(roots, progress)
    if day := request.last_commit:
        bounds, bounded = period.hold_to_period(
            verdicts, lambda bounds: survey.run([*roots, *bounds], progress), survey.releases, day
        )
        roots += bounds
        plan.decisions += [period.explain(bounds, day, bounded, verdicts)] if bounds else []
        verdicts = bounded
    if added := dict(additions(verdicts, survey.releases)):
        verdicts = survey.run([*roots, *added], progress)
        plan.decisions += [Decision(Action.ADDED, each.text, each.origin, reason) for each, reason in added.items()]
    plan.constraints = [
        wanted
        for wanted in roots
        if wanted.is_constraint and not (wanted.name in verdicts or wanted.location or wanted.parent)
    ]
    separate = _separate_names(verdicts)
    for name, verdict in verdicts.items():
        plan.decisions += verdict.decisions
        plan.stand_ins += verdict.stand_ins
        plan.has_failure |= verdict.is_failure
        if verdict.is_left_out:
            continue
        plan.decisions += [ask.decision for ask in verdict.asks if ask.decision]
        if name in separate:
            _add_separately(plan, verdict)
        elif asked := [ask.wanted for ask in verdict.asks if ask.wanted.parent in {"", *separate}]:
            plan.requirements.append(verdict.source or _merged(asked))
        if verdict.release and not verdict.release.is_installed and verdict.release.is_compiled_wheel:
            plan.wheels_only.append(name)
    _keep_installed_torch(plan, verdicts)
    # Whatever needs a package comes before it in the survey, and may import it while it is built.
    plan.separate.reverse()
    return plan


def _own_constraints(machine: Machine) -> list[Wanted]:
    """A project's pin must not leave torchport unable to start."""
    lines: list[str] = []
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        lines = importlib.metadata.requires("torchport") or []
    own = (wanted for wanted in parse_requires(lines, "torchport", "") if machine.wants(wanted))
    return [dataclasses.replace(wanted, is_constraint=True) for wanted in own if wanted.name != "torch"]


def _separate_names(verdicts: Mapping[str, Verdict]) -> set[str]:
    """The packages whose own requirements the installer must not see, or that it cannot build."""
    names = {name for name, verdict in verdicts.items() if verdict.is_left_out or _is_installed_alone(verdict)}
    names |= {ask.wanted.parent for verdict in verdicts.values() for ask in verdict.asks if ask.decision}
    while parents := {ask.wanted.parent for name in names & verdicts.keys() for ask in verdicts[name].asks} - names:
        names |= parents
    return names & verdicts.keys()


def _is_installed_alone(verdict: Verdict) -> bool:
    if verdict.metadata is None:
        return False
    source = verdict.source
    is_folder = source is not None and (source.editable or source.is_local) and verdict.metadata.folder is not None
    return is_folder or verdict.metadata.needs_own_build


def _add_separately(plan: Plan, verdict: Verdict) -> None:
    metadata, release = verdict.metadata, verdict.release
    assert metadata is not None
    if not metadata.is_package:
        return
    wanted = verdict.source or _merged([ask.wanted for ask in verdict.asks])
    pin = SpecifierSet(f"=={release.version}") if release else wanted.specifier
    plan.separate.append(Separate(dataclasses.replace(wanted, specifier=pin, extras=frozenset()), metadata, release))


def _merged(asked: Sequence[Wanted]) -> Wanted:
    specifier = functools.reduce(operator.and_, (wanted.specifier for wanted in asked))
    exact = {wanted.specifier for wanted in asked if wanted.is_exact and len(wanted.specifier) == 1}
    if len(exact) == 1 and specifier.contains(next(iter(*exact)).version, prereleases=True):
        (specifier,) = exact
    floor = max(
        (part for part in specifier if part.operator == ">="), key=lambda part: Version(part.version), default=None
    )
    specifier = SpecifierSet(",".join(str(part) for part in specifier if part.operator != ">=" or part is floor))
    extras = frozenset(extra for wanted in asked for extra in wanted.extras)
    hashes = tuple(digest for wanted in asked for digest in wanted.hashes)
    first = next((wanted for wanted in asked if not wanted.is_constraint), asked[0])
    return dataclasses.replace(first, specifier=specifier, extras=extras, hashes=hashes, is_constraint=False)


def _keep_installed_torch(plan: Plan, verdicts: Mapping[str, Verdict]) -> None:
    """Without a pin, the newest torchvision would bring the newest torch."""
    torch = verdicts["torch"]
    if not (torch.release and torch.release.is_installed):
        return
    version = torch.release.version
    if not all(ask.wanted.specifier.contains(version, prereleases=True) for ask in torch.asks):
        return
    pin = SpecifierSet(f"=={version.public}")
    plan.requirements = [
        dataclasses.replace(wanted, specifier=pin) if wanted.name == "torch" else wanted for wanted in plan.requirements
    ]
    reason = "it is installed, and suits the project, so it is kept."
    companions = [ask.wanted.parent for ask in torch.asks if ask.wanted.parent in plan.wheels_only]
    if companions and version.local and not known.is_cuda_build(version.local):
        reason += (
            f" {', '.join(companions)} may not load beside a +{version.local} build unless it comes from the same"
            " index; if so, name that index in the installer's settings."
        )
    plan.decisions.append(Decision(Action.NOTE, f"torch {version}", "this environment", reason))
