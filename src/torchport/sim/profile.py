"""One Mac: a release of torch on a version of macOS."""

from __future__ import annotations

from typing import NamedTuple

from torchport.core.releases import Release, release_of
from torchport.sim import tables
from torchport.sim.options import Options, check_macos


class Profile(NamedTuple):
    torch: Release
    macos: Release
    commit: str
    native: set[str]
    cpu_fallback: set[str]  # registered, but they warn and run on the CPU
    sparse_native: set[str]
    hazards: frozenset[str]  # the names of data/hazards.json that are switched on

    @classmethod
    def choose(cls, options: Options, installed: tables.Table, torch_version: str, commit: str) -> Profile:
        own = release_of(torch_version)
        release = release_of(options.torch) if options.torch else own
        check_macos(release, options.macos)
        known = tables.profiles()
        # Two small lists are not in torch's own files. A release without a profile gets those of the one before it.
        nearest = known[[name for name in known if release_of(name) <= release][-1]]
        native, sparse = set(installed.native), set(installed.sparse_native)
        if release != own:
            if release > own:
                native |= set(installed.missing)
                sparse |= set(installed.sparse_missing)
            native -= {*nearest["missing"], *nearest["missing_like_cpu"], *nearest["cpu_fallback"]}
            sparse = sparse - set(nearest["sparse_missing"]) if nearest["has_sparse"] else set()
            commit = nearest["commit"]
        cpu_fallback = set(nearest["cpu_fallback"]) - native
        native |= set(nearest["python_registered"])
        return cls(release, release_of(options.macos), commit, native, cpu_fallback, sparse, frozenset(options.hazards))
