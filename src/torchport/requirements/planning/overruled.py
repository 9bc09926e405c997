"""Bounds that the plan does not meet, and that the installer will never see."""

from collections.abc import Iterator, Mapping, Set

from packaging.version import InvalidVersion, Version

from torchport.requirements.decisions import Action, Decision
from torchport.requirements.planning.verdicts import Verdict


def overruled(verdicts: Mapping[str, Verdict], separate: Set[str]) -> Iterator[Decision]:
    """Only one line is handed over for a package that comes from a URL, or that is installed without dependencies."""
    for name, verdict in verdicts.items():
        if verdict.is_left_out or verdict.metadata is None or not (verdict.source or name in separate):
            continue
        try:
            version = Version(verdict.metadata.version)
        except InvalidVersion:  # a project may compute it only when it is built
            continue
        for ask in verdict.asks:
            if not ask.wanted.specifier.contains(version, prereleases=True):
                cause = verdict.source.text if verdict.source else "another requirement"
                reason = f"it is not met, because {cause} asks for {name} {version}, which is installed."
                yield Decision(Action.NOTE, ask.written.text, ask.written.origin, reason)
