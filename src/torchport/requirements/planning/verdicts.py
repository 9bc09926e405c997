"""What becomes of one package, given all that asks for it."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from packaging.version import Version

from torchport.catalog.record import Package
from torchport.requirements import known
from torchport.requirements.decisions import Action, Decision
from torchport.requirements.index import Release, accepts_python
from torchport.requirements.machine import Machine
from torchport.requirements.planning import pins
from torchport.requirements.planning.pins import Ask
from torchport.requirements.planning.usable import Releases
from torchport.requirements.sources.builder import BuildFailed, setup_imports
from torchport.requirements.sources.metadata import Metadata, Unreadable, parse_requires
from torchport.requirements.sources.reader import MetadataReader, link_to
from torchport.requirements.wanted import Wanted

_WITHOUT_IT = "The program runs only if it can do without it."


@dataclass(frozen=True)
class Verdict:
    asks: tuple[Ask, ...]
    metadata: Metadata | None = None  # None if the installer has to find out
    release: Release | None = None  # the one that the installer is expected to take
    source: Wanted | None = None  # or the URL or path that it comes from
    is_left_out: bool = False
    stand_ins: tuple[str, ...] = ()
    decisions: tuple[Decision, ...] = ()
    is_failure: bool = False  # left out for a reason that the user can mend


class Judge:
    def __init__(self, machine: Machine, releases: Releases, reader: MetadataReader) -> None:
        self._machine, self._releases, self._reader = machine, releases, reader

    def judge(
        self, name: str, asks: Sequence[Ask], binding: Set[str], limits: Sequence[Mapping[str, Set[Version]]]
    ) -> Verdict:
        if source := source_among(asks):
            return self._from_source(asks, source)
        if known.is_cuda_only(name):
            return _cuda_only(name, asks, self._releases)
        if refusal := self._without_release(name, asks):
            return refusal
        settled, allowed = pins.reconcile(asks, binding, self._releases)
        release = pins.foresee(allowed, limits, self._releases, any(ask.is_lifted for ask in settled))
        assert release is not None
        notes = _each(settled, Action.NOTE, self._remark(release, allowed), only_first=True)
        return Verdict(tuple(settled), self._releases.metadata(release), release, decisions=notes)

    def _without_release(self, name: str, asks: Sequence[Ask]) -> Verdict | None:
        """The verdict if one of the asks cannot be met even after lifting."""
        unmet = next((ask.wanted for ask in asks if not self._releases.can_meet(ask.wanted)), None)
        if unmet is None:
            return None
        if name in sys.stdlib_module_names:
            reason = "this Python has it built in."
            return Verdict(tuple(asks), is_left_out=True, decisions=_each(asks, Action.LEFT_OUT, reason))
        record, matching = known.record_of(name), self._releases.matching(name, unmet.specifier)
        if matching:
            problem = f"{self._releases.obstacle(matching[0])} No other release is usable either."
        else:
            problem = f"the index has no such {'release' if self._releases.published(name) else 'package'}."
        if record and known.working_stand_ins(record):
            return _stand_in(record, asks, problem, self._releases)
        if name != "torch" and (matching or unmet.from_elsewhere):
            if not matching and self._releases.published(name):
                problem = "the index has no such release, so its package of that name may be a stranger's."
            return _impossible(
                asks, f"{problem} {record.alternative if record and record.alternative else _WITHOUT_IT}"
            )
        reason = f"{problem} It goes to the installer as it is."
        return Verdict(tuple(asks), decisions=_each(asks, Action.NOTE, reason))

    def _remark(self, release: Release, allowed: Sequence[Release]) -> str:
        if release.is_installed:
            return ""
        try:
            metadata = self._reader.of_release(release)
        except Unreadable as error:
            return f"its requirements were not checked, because {error}."
        if not release.wheel:
            return _build_remark(metadata)
        newest = max(allowed, key=lambda each: each.version)
        if self._releases.has_compiled_wheel(release.name) and newest.sdist and self._releases.obstacle(newest):
            return f"{self._releases.obstacle(newest)} An earlier release is taken."
        return ""

    def _from_source(self, asks: Sequence[Ask], source: Wanted) -> Verdict:
        link = link_to(source.location)
        if link.is_file and not link.file_path.exists():
            reason = "that path is not on this machine, and the package of that name on the index may be a stranger's."
            return _impossible(asks, f"{reason} Install it from its own source.")
        try:
            metadata = self._reader.of_link(link)
        except Unreadable as error:
            if not link.is_file and not isinstance(error, BuildFailed):
                reason = f"its requirements were not checked, because {error}. It goes to the installer as it is."
                return Verdict(tuple(asks), source=source, decisions=_each(asks, Action.NOTE, reason))
            needs_cuda = link.is_file and setup_imports(link.file_path, "torch")
            advice = "It seems to need CUDA to build." if needs_cuda else "Mend that, and repeat the command."
            return dataclasses.replace(_impossible(asks, f"{str(error).rstrip('.')}. {advice}"), is_failure=True)
        unknown = sorted(source.extras - metadata.extras) if metadata.extras is not None else []
        remark = f"it has no extra named {', '.join(unknown)}. " * bool(unknown)
        if not accepts_python(metadata.requires_python, self._machine.python):
            remark += f"it asks for Python {metadata.requires_python}, and may not work with this one. "
        remark += "" if link.is_wheel else _build_remark(metadata)
        notes = _each([ask for ask in asks if ask.wanted is source], Action.NOTE, remark.strip())
        return Verdict(tuple(asks), metadata, source=source, decisions=notes)


def source_among(asks: Sequence[Ask]) -> Wanted | None:
    return next((ask.wanted for ask in asks if ask.wanted.location), None)


def _build_remark(metadata: Metadata) -> str:
    if metadata.has_cuda_code:
        return "its CUDA extensions are built for the CPU where that is possible, which needs a C++ compiler."
    return "it is built from source, which may need a compiler." if metadata.is_compiled else ""


def _cuda_only(name: str, asks: Sequence[Ask], releases: Releases) -> Verdict:
    record = known.record_of(name)
    if record is None and known.is_nvidia_library(name):
        reason = "it is NVIDIA's own library or tool, which only a CUDA build uses."
        return Verdict(tuple(asks), is_left_out=True, decisions=_each(asks, Action.LEFT_OUT, reason))
    if record is None:
        return _impossible(asks, f"by its name, it is a CUDA build. {_WITHOUT_IT}")
    if record.stand_in:
        return _stand_in(record, asks, "it needs CUDA.", releases)
    return _impossible(asks, f"it needs an NVIDIA GPU. {record.alternative or record.advice or _WITHOUT_IT}")


def _stand_in(record: Package, asks: Sequence[Ask], problem: str, releases: Releases) -> Verdict:
    # An extra such as mamba-ssm[causal-conv1d] names another package.
    extras = (known.record_of(extra) for ask in asks for extra in sorted(ask.wanted.extras))
    records = [record, *(each for each in extras if each and each.needs_cuda)]
    names = tuple(name for each in records for name in known.working_stand_ins(each))
    needs = [line for each in records for line in each.stand_in_needs]
    if names:
        reason = f"{problem} `torchport run` supplies a stand-in" + (
            f", which needs {', '.join(needs)}." if needs else "."
        )
    else:
        reason = f"{problem} Under `torchport run` its kernels run, more slowly. {record.alternative}".rstrip()
    requires = tuple(
        dataclasses.replace(wanted, origin=f"required by the stand-in for {record.imports[0]}")
        for wanted in parse_requires(needs, asks[0].wanted.name, "")
    )
    # The project may do without these, so an index that lacks one must not fail the installation.
    brought = [name for each in records for name in each.brings if releases.any_usable(releases.published(name))]
    reason += f" It would have brought {', '.join(brought)}, so the plan has that too." * bool(brought)
    requires += tuple(parse_requires(brought, asks[0].wanted.name, ""))
    metadata = Metadata(asks[0].wanted.name, "", requires)
    decisions = _each(asks, Action.LEFT_OUT, reason)
    return Verdict(tuple(asks), metadata, is_left_out=True, stand_ins=names, decisions=decisions)


def _impossible(asks: Sequence[Ask], reason: str) -> Verdict:
    return Verdict(tuple(asks), is_left_out=True, decisions=_each(asks, Action.CANNOT_WORK, reason))


def _each(asks: Sequence[Ask], action: Action, reason: str, only_first: bool = False) -> tuple[Decision, ...]:
    """A decision for each line of the user's that asks, or else for the first package that does."""
    written = [ask.written for ask in asks if not ask.written.is_constraint]
    own = [wanted for wanted in written if not wanted.parent]
    chosen = own if own and not only_first else (own or written)[:1]
    return tuple(Decision(action, wanted.text, wanted.origin, reason) for wanted in chosen if reason)
