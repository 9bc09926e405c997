"""Requirements that a wheel has and does not state, so that the installer would break it unawares."""

import datetime
from collections.abc import Iterator, Mapping

from packaging.specifiers import SpecifierSet

from torchport.requirements import known
from torchport.requirements.index import Release
from torchport.requirements.planning.usable import Releases
from torchport.requirements.planning.verdicts import Verdict
from torchport.requirements.wanted import Wanted, from_requirement

# The first release candidate of NumPy 2.0. No wheel before it can have been built for NumPy 2.
_NUMPY_2 = datetime.date(2024, 3, 30)
_NUMPY_1 = SpecifierSet("<2")


def additions(verdicts: Mapping[str, Verdict], releases: Releases) -> Iterator[tuple[Wanted, str]]:
    """Each requirement to add, with its reason."""
    if bound := _numpy_bound(verdicts, releases):
        yield bound, "that wheel was built before NumPy 2, and would not load beside it."
    numpy = verdicts["numpy"].release if "numpy" in verdicts else None
    if bound or (numpy and numpy.version in _NUMPY_1):
        yield from _bounds_for_numpy_1(verdicts, releases)
    for name, verdict in verdicts.items():
        record = known.record_of(name)
        for version, text in record.unstated_requirements.items() if record and verdict.release else ():
            needed = from_requirement(text, f"for {name} {version}")
            chosen = verdicts[needed.name].release if needed.name in verdicts else None
            is_met = chosen is not None and needed.specifier.contains(chosen.version, prereleases=True)
            if not is_met and all(version in ask.wanted.specifier for ask in verdict.asks):
                is_pinned = any(ask.wanted.is_exact for ask in verdict.asks)
                added = needed if is_pinned else from_requirement(f"{name}!={version}", needed.origin)
                yield added, f"that release needs {text}, and does not say so."


def _numpy_bound(verdicts: Mapping[str, Verdict], releases: Releases) -> Wanted | None:
    """NumPy 1 for a wheel that was compiled against it, unless the project's own pins rule that out."""
    numpy = verdicts.get("numpy")
    if numpy is None or numpy.release is None or numpy.release.version in _NUMPY_1:
        return None
    users = (verdicts[ask.wanted.parent].release for ask in numpy.asks if ask.wanted.parent in verdicts)
    old = next((release for release in users if release and _predates_numpy_2(release)), None)
    allowed = _NUMPY_1
    for ask in numpy.asks:
        parent = verdicts.get(ask.wanted.parent)
        # An unpinned package has older releases that accept NumPy 1.
        if parent is None or parent.source or any(each.wanted.is_exact for each in parent.asks):
            allowed &= ask.wanted.specifier
    if old is None or not releases.any_usable(releases.matching("numpy", allowed)):
        return None
    return Wanted("numpy", "numpy<2", f"for {old.name} {old.version}", _NUMPY_1)


def _bounds_for_numpy_1(verdicts: Mapping[str, Verdict], releases: Releases) -> Iterator[tuple[Wanted, str]]:
    for name, verdict in verdicts.items():
        record = known.record_of(name)
        if not (record and record.needs_numpy_2_from and verdict.release):
            continue
        older = from_requirement(f"{name}<{record.needs_numpy_2_from}", "for NumPy 1")
        is_possible = any(
            all(each.version in ask.wanted.specifier for ask in verdict.asks)
            for each in releases.matching(name, older.specifier)
        )
        if verdict.release.version not in older.specifier and is_possible:
            yield older, "later releases need NumPy 2, and do not say so."


def _predates_numpy_2(release: Release) -> bool:
    # A wheel for no particular Python has no extension module, even if it has machine code.
    uploaded = release.wheel.upload_time if release.wheel and "-none-" not in release.wheel.filename else None
    return uploaded is not None and uploaded.date() < _NUMPY_2
