"""Fetches each package's metadata once."""

import re
import tarfile
import tempfile
import threading
import zipfile
from pathlib import Path
from typing import cast

import httpx2
from unearth import Link, UnpackError, URLError
from unearth.fetchers import Fetcher
from unearth.preparer import unpack_link

from torchport.core.errors import UsageError
from torchport.requirements.index import Index, Release, describe
from torchport.requirements.machine import Machine
from torchport.requirements.sources.builder import Builder
from torchport.requirements.sources.metadata import Metadata, Unreadable, from_distribution
from torchport.requirements.sources.projects import read_project
from torchport.requirements.sources.wheels import read_wheel

_ATTEMPTS = 3
_FAILURES = (httpx2.HTTPError, UnpackError, URLError, OSError, EOFError, zipfile.BadZipFile, tarfile.TarError)


def link_to(location: str) -> Link:
    return Link.from_path(location) if location.startswith("/") else Link(location)


class MetadataReader:
    def __init__(self, index: Index, machine: Machine, builder: Builder, scratch: Path) -> None:
        self._index, self._machine, self._builder, self._scratch = index, machine, builder, scratch
        self._read: dict[str, Metadata | Unreadable] = {}
        self._one_source_at_a_time = threading.Lock()

    def of_release(self, release: Release) -> Metadata:
        """Raises Unreadable."""
        if not release.is_installed:
            link = release.wheel or release.sdist
            assert link is not None
            return self.of_link(link)
        if release.name not in self._read:
            self._read[release.name] = from_distribution(self._machine.installed[release.name])
        return _result(self._read[release.name])

    def of_link(self, link: Link, hashes: tuple[str, ...] = ()) -> Metadata:
        """Raises Unreadable, also if a source release has none of the `hashes` ("sha256:...")."""
        key = f"{link.url} {hashes}"
        for attempts_left in reversed(range(_ATTEMPTS if key not in self._read else 0)):
            try:
                self._read[key] = self._fetch(link, hashes)
            except Unreadable as error:
                self._read[key] = error
            except _FAILURES as error:
                if attempts_left and isinstance(error, httpx2.HTTPError):
                    continue
                self._read[key] = Unreadable(f"could not fetch {link.redacted}: {describe(error)}")
            break
        return _result(self._read[key])

    def _fetch(self, link: Link, hashes: tuple[str, ...]) -> Metadata:
        if link.is_wheel:
            return read_wheel(link, self._index.session)
        if link.is_vcs and re.search(r"^\w+\+-|@-[^/@]*$", link.url_without_fragment):
            raise UsageError(f"{link.redacted} has a part that {link.vcs} would take for an option. Correct it.")
        allowed: dict[str, list[str]] = {}
        for algorithm, _, digest in (text.partition(":") for text in hashes):
            allowed.setdefault(algorithm, []).append(digest)
        work = Path(tempfile.mkdtemp(dir=self._scratch))
        folder = unpack_link(
            cast(Fetcher, self._index.session), link, work, work / "source", allowed or link.hash_option
        )
        with self._one_source_at_a_time:
            return read_project(folder / (link.subdirectory or ""), self._builder, link.filename)


def _result(read: Metadata | Unreadable) -> Metadata:
    if isinstance(read, Unreadable):
        raise read
    return read
