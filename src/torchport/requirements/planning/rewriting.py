"""Turns a requirement that names a CUDA build into one that names the package."""

import dataclasses
import os
import re

from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from torchport.core.errors import UsageError
from torchport.core.releases import OLDEST_TORCH
from torchport.requirements import known
from torchport.requirements.decisions import Action, Decision
from torchport.requirements.index import Index
from torchport.requirements.machine import Machine
from torchport.requirements.sources.metadata import Unreadable
from torchport.requirements.sources.reader import MetadataReader, link_to
from torchport.requirements.wanted import Wanted

# Where conda's builders unpack a package, which `pip freeze` then gives as its source.
_CONDA_BUILD_FOLDER = re.compile(r"conda-bld|/croot|feedstock_root|/work(/|$)|_\d{13}/")

Rewritten = tuple[Wanted, str]  # the new requirement and the reason, which is empty if there is nothing to report


class Rewriter:
    def __init__(self, index: Index, machine: Machine, reader: MetadataReader) -> None:
        self._index, self._machine, self._reader = index, machine, reader

    def rewrite(self, wanted: Wanted) -> tuple[Wanted, Decision | None]:
        new = wanted
        reasons: list[str] = []
        for step in (self._without_location, _as_portable_build, self._without_local_version, self._doubted):
            new, reason = step(new)
            reasons += filter(None, [reason])
        if not reasons or known.is_cuda_only(new.name):
            return new, None
        return new, Decision(Action.REPLACED, wanted.text, wanted.origin, " ".join(reasons), new.line())

    def _without_location(self, wanted: Wanted) -> Rewritten:
        if not wanted.location:
            return wanted, ""
        if known.is_cuda_only(wanted.name) and not wanted.is_project:
            return _by_name(wanted, wanted.name), ""
        if link_to(wanted.location).is_wheel:
            return self._without_foreign_wheel(wanted)
        if not wanted.is_project and (record := known.record_at(wanted.location)):
            return _by_name(wanted, known.name_of(record)), ""
        if wanted.is_local and not os.path.exists(wanted.location) and wanted.name:
            if _CONDA_BUILD_FOLDER.search(wanted.location) or known.is_makers_name(wanted.name):
                return _by_name(wanted, wanted.name), "that path is on the machine where the list was frozen."
            return wanted, ""
        _check_folder(wanted)
        try:
            name = self._reader.of_link(link_to(wanted.location)).name
        except Unreadable:
            return wanted, ""
        is_vendored_cuda = known.is_cuda_only(name) and not wanted.is_project
        return _by_name(wanted, name) if is_vendored_cuda else dataclasses.replace(wanted, name=name), ""

    def _without_foreign_wheel(self, wanted: Wanted) -> Rewritten:
        link = link_to(wanted.location)
        version = parse_wheel_filename(link.filename)[1]
        if known.is_cuda_build(version.local or "") or known.portable_build(wanted.name):
            reason = "that wheel is a CUDA build."
        elif not self._index.can_use(link):
            reason = f"that wheel is not for {self._machine}."
        elif wanted.name == "torch" and version.release < OLDEST_TORCH:
            reason = "that wheel is too old."
        elif wanted.is_local and not os.path.exists(wanted.location):
            reason = "there is no such file."
        else:
            return wanted, ""
        return _by_name(wanted, wanted.name, f"=={version.public}"), reason

    def _without_local_version(self, wanted: Wanted) -> Rewritten:
        pin = next((part.version for part in wanted.specifier if "+" in part.version and part.operator != "!="), None)
        if pin is None or known.is_cuda_only(wanted.name):
            return wanted, ""
        public, _, local = pin.partition("+")
        if known.is_cuda_build(local):
            reason = f"+{local} is a CUDA build."
        elif any(each.version == Version(pin) and each.wheel for each in self._index.releases(wanted.name)):
            return wanted, ""
        else:
            reason = f"there is no +{local} build for {self._machine}."
        return _by_name(wanted, wanted.name, f"=={public}"), reason

    def _doubted(self, wanted: Wanted) -> Rewritten:
        """`pip freeze` lists the project's own extensions, such as name==0.0.0, as if they came from the index."""
        if wanted.location or wanted.is_constraint or not wanted.is_exact or known.is_cuda_only(wanted.name):
            return wanted, ""
        pins = [Version(part.version) for part in wanted.specifier if part.operator == "==" and "*" not in part.version]
        published = self._index.releases(wanted.name) if pins else []
        if published and Version(pins[0].base_version) < Version(published[-1].version.base_version):
            return dataclasses.replace(wanted, from_elsewhere=True), ""
        return wanted, ""


def _as_portable_build(wanted: Wanted) -> Rewritten:
    if wanted.location or not (portable := known.portable_build(wanted.name)):
        return wanted, ""
    return dataclasses.replace(wanted, name=portable, hashes=()), "that is its makers' build without CUDA."


def _by_name(wanted: Wanted, name: str, specifier: str = "") -> Wanted:
    return dataclasses.replace(
        wanted,
        name=name,
        specifier=SpecifierSet(specifier),
        location="",
        editable=False,
        hashes=(),
        from_elsewhere=True,
    )


def _check_folder(wanted: Wanted) -> None:
    if not wanted.is_local:
        return
    if not os.path.exists(wanted.location):
        raise UsageError(f"{wanted.origin}: there is no {wanted.location}. Correct the path.")
    if os.path.isdir(wanted.location) and not os.listdir(wanted.location):
        problem = f"{wanted.origin}: {wanted.location} is empty"
        raise UsageError(f"{problem}. If it is a submodule, run `git submodule update --init --recursive`.")
