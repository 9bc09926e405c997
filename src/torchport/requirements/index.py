"""The releases of a package on the user's indexes, and the files of each that suit a machine."""

import contextlib
import functools
import logging
import os
import ssl
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import httpx2
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from unearth import Link
from unearth.auth import MultiDomainBasicAuth
from unearth.collector import collect_links_from_location
from unearth.evaluator import Evaluator
from unearth.fetchers import Fetcher, PyPIClient

from torchport.core.errors import UsageError
from torchport.requirements.decisions import redact
from torchport.requirements.machine import Machine
from torchport.requirements.wanted import Option, without_stray_stars

_PYPI = "https://pypi.org/simple"
_ATTEMPTS = 3
_SECONDS = 60


@dataclass(frozen=True)
class Release:
    name: str
    version: Version
    wheel: Link | None = None  # the best one for the machine
    sdist: Link | None = None  # if it accepts the machine's Python
    has_compiled_wheels: bool = False  # for any machine
    is_yanked: bool = False
    is_installed: bool = False

    @property
    def is_compiled_wheel(self) -> bool:
        return self.wheel is not None and not _is_pure(self.wheel)


class Index:
    def __init__(self, options: Sequence[Option], machine: Machine, first_index_wins: bool = False) -> None:
        def values(flag: str) -> list[str]:
            return [value for name, value in options if name == flag]

        self._machine, self._first_index_wins = machine, first_index_wins
        self._main = [] if values("--no-index") else [(values("--index-url") or [_PYPI])[-1]]
        self._extra = values("--extra-index-url") if self._main else []
        self._releases: dict[str, list[Release]] = {}
        self._rank = functools.cache(self._rank_of_tags)
        self.allows_prereleases = bool(values("--pre"))
        self.unreachable: dict[str, str] = {}  # each extra index that did not answer, and why
        self.session = _session(values("--trusted-host"), values("--cert"), values("--client-cert"), values("--proxy"))
        self.session.auth = MultiDomainBasicAuth(prompting=False, index_urls=[*self._main, *self._extra])
        # unearth warns of each index that lacks a package.
        logging.getLogger("unearth").setLevel(logging.CRITICAL)
        self._found_links = [link for place in values("--find-links") for link in self._optional(place, "")]

    def releases(self, name: str) -> list[Release]:
        """Newest first."""
        if name not in self._releases:
            files = defaultdict(list)
            for link in self._links(name):
                if version := _version_of(link, name):
                    files[version].append(link)
            self._releases[name] = [self._release(name, version, files[version]) for version in sorted(files)[::-1]]
        return self._releases[name]

    def _links(self, name: str) -> list[Link]:
        links: list[Link] = []
        for index in [*self._extra, *self._main]:
            if links and self._first_index_wins:
                break
            links += self._required(index, name) if index in self._main else self._optional(index, name)
        return [*self._found_links, *links]

    def _required(self, index: str, name: str) -> list[Link]:
        try:
            return self._collect(index, name)
        except httpx2.HTTPError as error:
            problem = f"could not read the package index {index} ({describe(error)})"
            raise UsageError(redact(f"{problem}. Check the network and the installer's settings.")) from None

    def _optional(self, place: str, name: str) -> list[Link]:
        if place not in self.unreachable:
            try:
                return self._collect(place, name)
            except httpx2.HTTPError as error:
                self.unreachable[place] = describe(error)
        return []

    def _collect(self, place: str, name: str) -> list[Link]:
        url = place if "://" in place else Path(os.path.abspath(os.path.expanduser(place))).as_uri()
        page = Link(f"{url.rstrip('/')}/{name}/" if name else url)
        if page.is_file and not page.file_path.exists():
            return []
        for _ in range(_ATTEMPTS - 1):
            with contextlib.suppress(httpx2.HTTPError):
                return self._read_page(page, is_listing=not name)
        return self._read_page(page, is_listing=not name)

    def _read_page(self, page: Link, is_listing: bool) -> list[Link]:
        # uv also reads a local index whose folders have no index.html.
        expand = is_listing or (page.is_file and not (page.file_path / "index.html").exists())
        links = collect_links_from_location(cast(Fetcher, self.session), page, expand)
        return [link for link in links if link != page or is_listing]

    def _release(self, name: str, version: Version, links: list[Link]) -> Release:
        python = self._machine.python
        suitable = [link for link in links if accepts_python(link.requires_python, python)]
        ranks = {link.url: self._rank(_tags_of(link)) for link in suitable if link.is_wheel}
        wheels = [link for link in suitable if ranks.get(link.url) is not None]
        return Release(
            name,
            version,
            wheel=min(wheels, key=lambda link: ranks[link.url] or 0, default=None),
            sdist=next((link for link in suitable if link.url not in ranks), None),
            has_compiled_wheels=any(link.is_wheel and not _is_pure(link) for link in links),
            is_yanked=all(link.is_yanked for link in links),
        )

    def can_use(self, wheel: Link) -> bool:
        return self._rank(_tags_of(wheel)) is not None

    def _rank_of_tags(self, text: str) -> int | None:
        try:
            tags = parse_tag(text)
        except ValueError:  # such as py36+, which PyPI once accepted
            return None
        return min((self._machine.tags[tag] for tag in tags if tag in self._machine.tags), default=None)


@functools.cache
def accepts_python(requires_python: str | None, python: str) -> bool:
    try:
        return SpecifierSet(without_stray_stars(requires_python or "")).contains(python, prereleases=True)
    except InvalidSpecifier:
        return True


def _version_of(link: Link, name: str) -> Version | None:
    """None if the file is not this package's. A page may list 20,000 wheels, so each part is parsed only once."""
    if link.is_wheel:
        parts = link.filename.split("-")
        return _parsed_version(parts[0], parts[1], name) if len(parts) in (5, 6) else None
    package = Evaluator(name, ignore_compatibility=True, allow_yanked=True).evaluate_link(link)
    return Version(package.version) if package and package.version else None


@functools.lru_cache(maxsize=1024)
def _parsed_version(written_name: str, version: str, name: str) -> Version | None:
    try:
        return Version(version) if canonicalize_name(written_name) == name else None
    except InvalidVersion:
        return None


def _tags_of(wheel: Link) -> str:
    return "-".join(wheel.filename.removesuffix(".whl").split("-")[-3:])


def describe(error: Exception) -> str:
    if isinstance(error, httpx2.HTTPStatusError):
        return f"HTTP status {error.response.status_code}"
    return redact(" ".join(str(error).split())) or type(error).__name__


def _is_pure(wheel: Link) -> bool:
    return wheel.filename.endswith("-any.whl")


def _raise_unless_absent(response: httpx2.Response) -> None:
    """unearth takes every refusal for an absent package. Indexes on S3 do answer 403 for one."""
    if response.status_code in (407, 429, 500) or response.status_code > 501:
        response.raise_for_status()


def _session(trusted: Iterable[str], certificates: list[str], own: list[str], proxies: list[str]) -> PyPIClient:
    try:
        context = ssl.create_default_context(cafile=certificates[-1]) if certificates else httpx2.create_ssl_context()
        if own:
            context.load_cert_chain(own[-1])
    except OSError as error:
        raise UsageError(f"could not load pip's certificate: {error}. Correct pip's settings.") from None
    return PyPIClient(
        trusted_hosts=trusted,
        verify=context,
        proxy=proxies[-1] if proxies else None,
        timeout=_SECONDS,
        follow_redirects=True,
        event_hooks={"response": [_raise_unless_absent]},
    )
