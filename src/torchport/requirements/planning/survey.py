"""Follows the requirements into the dependencies, to find those that need a change.

This is not a resolver: it never backtracks, and its choices reach the installer only for a package whose own
requirements had to be changed.
"""

import dataclasses
import functools
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor

from packaging.version import Version

from torchport.requirements import known
from torchport.requirements.index import Index
from torchport.requirements.machine import Machine
from torchport.requirements.planning import pins
from torchport.requirements.planning.pins import Ask
from torchport.requirements.planning.rewriting import Rewriter
from torchport.requirements.planning.usable import Releases
from torchport.requirements.planning.verdicts import Judge, Verdict, source_among
from torchport.requirements.sources.reader import MetadataReader
from torchport.requirements.wanted import Wanted

# Each round goes one level deeper, or settles what the last one changed.
MAX_ROUNDS = 30
_CONNECTIONS = 8
_ALWAYS_BINDING = frozenset({"torch", "torchport"})

Asks = dict[str, list[Ask]]


class Survey:
    def __init__(self, index: Index, machine: Machine, reader: MetadataReader) -> None:
        self.releases = Releases(index, machine, reader)
        self.latest: Mapping[str, Verdict] = {}
        self._machine = machine
        self._judge = Judge(machine, self.releases, reader)
        self._rewrite = functools.cache(Rewriter(index, machine, reader).rewrite)

    def run(self, roots: Sequence[Wanted], progress: Callable[[int], object]) -> dict[str, Verdict]:
        """The verdict on each package that the roots lead to, by its name or, lacking one, its location."""
        verdicts: dict[str, Verdict] = {}
        pool = ThreadPoolExecutor(_CONNECTIONS)
        try:
            for _ in range(MAX_ROUNDS):
                earlier, verdicts = verdicts, self._round(roots, verdicts, pool)
                progress(len(verdicts))
                if verdicts == earlier:
                    break
        finally:
            pool.shutdown(cancel_futures=True)
        self.latest = verdicts
        return verdicts

    def _round(
        self, roots: Sequence[Wanted], earlier: dict[str, Verdict], pool: ThreadPoolExecutor
    ) -> dict[str, Verdict]:
        gathered = self._gather(roots, earlier)
        asks = dict(zip(gathered, pool.map(self._lift, gathered.values()), strict=True))
        lifted = {name for name, verdict in earlier.items() if any(ask.is_lifted for ask in verdict.asks)}
        binding = _ALWAYS_BINDING | lifted | {name for name, verdict in earlier.items() if verdict.stand_ins}
        limits = self._limits(asks, binding, earlier)
        verdicts = pool.map(lambda name: self._judge.judge(name, asks[name], binding, limits), asks)
        return dict(zip(asks, map(_with_all_extras, verdicts), strict=True))

    def _gather(self, roots: Sequence[Wanted], earlier: Mapping[str, Verdict]) -> Asks:
        """What the roots ask for, and what the releases chosen so far do."""
        asks: Asks = defaultdict(list)
        extras: dict[str, set[str]] = defaultdict(set)
        followed: set[Wanted] = set()
        waiting = deque(roots)
        while waiting:
            written = waiting.popleft()
            wanted, decision = self._rewrite(written)
            key = wanted.name or wanted.location
            asks[key].append(Ask(written, wanted, decision))
            if wanted.is_constraint or key not in earlier or not (metadata := earlier[key].metadata):
                continue
            extras[key] |= wanted.extras
            for inner in metadata.requires:
                is_new = inner not in followed and self._machine.wants(inner, extras[key])
                if is_new and not self._is_loaded_by(inner, earlier[key]):
                    followed.add(inner)
                    waiting.append(inner)
        return {key: each for key, each in asks.items() if not all(ask.wanted.is_constraint for ask in each)}

    def _is_loaded_by(self, inner: Wanted, verdict: Verdict) -> bool:
        """On Linux, the usual torch is a CUDA build, and does not import without NVIDIA's libraries."""
        if self._machine.system != "Linux" or not verdict.release:
            return False
        if verdict.release.name == "torch":
            return known.is_cuda_only(inner.name)
        return known.is_nvidia_library(inner.name) and self.releases.is_compiled_wheel(verdict.release)

    def _lift(self, asks: list[Ask]) -> list[Ask]:
        return [pins.lift_if_unusable(ask, self.releases) for ask in asks] if _is_from_index(asks) else asks

    def _limits(
        self, asks: Asks, binding: Set[str], earlier: Mapping[str, Verdict]
    ) -> list[Mapping[str, Set[Version]]]:
        """The versions to which the project holds each package: first with the installed torch, then without."""
        fixed = {"", *(name for name, each in asks.items() if any(_fixes_release(ask.wanted) for ask in each))}
        firm_parents = fixed | binding
        limit: dict[str, Set[Version]] = {}
        for name, each in asks.items():
            firm = [ask for ask in each if ask.wanted.specifier and ask.wanted.parent in firm_parents]
            if firm and _is_from_index(each):
                firm.sort(key=lambda ask: (ask.wanted.parent not in _ALWAYS_BINDING, ask.wanted.parent not in fixed))
                limit[name] = {release.version for release in pins.allowed_releases(firm, name, self.releases)}

        def follows_torch(name: str) -> bool:
            release = earlier[name].release if name in earlier else None
            return name not in fixed and release is not None and self.releases.is_compiled_wheel(release)

        leading = [ask for ask in asks["torch"] if not follows_torch(ask.wanted.parent)]
        torches = pins.allowed_releases(leading, "torch", self.releases) if _is_from_index(leading) else []
        if torches and torches[0].is_installed:
            return [{**limit, "torch": {torches[0].version}}, limit]
        return [limit]


def _with_all_extras(verdict: Verdict) -> Verdict:
    """A URL stands for every requirement of its name."""
    if verdict.source is None:
        return verdict
    extras = frozenset(extra for ask in verdict.asks for extra in ask.wanted.extras)
    return dataclasses.replace(verdict, source=dataclasses.replace(verdict.source, extras=extras))


def _is_from_index(asks: Sequence[Ask]) -> bool:
    return not source_among(asks) and not known.is_cuda_only(asks[0].wanted.name)


def _fixes_release(wanted: Wanted) -> bool:
    return not wanted.parent and bool(wanted.location or wanted.is_exact)
