"""Finding what the catalog knows about a requirement."""

import posixpath
import re
from fnmatch import fnmatchcase
from urllib.parse import parse_qs, urlsplit

from packaging.utils import canonicalize_name

from torchport.catalog import PACKAGES
from torchport.catalog.nvidia_only import NVIDIA_LIBRARIES
from torchport.catalog.record import Package

_BY_NAME: dict[str, Package] = {
    canonicalize_name(name): record
    for record in PACKAGES
    # Where the makers publish nothing, whatever has the import's name on PyPI is a stranger's.
    for name in (*(record.pypi or record.imports), *record.listed_as)
}
_CUDA_SUFFIX = re.compile(r"-cu(da)?\d[\dx]*(-.*)?$")
_CUDA_INDEX = re.compile(
    r"[/+_-](cu|cuda-?|rocm-?)\d|/(cuda|cuda-only)/|[./]nvidia\.(com|cn)|/torch_(stable|nightly|lts)\.html|jax_cuda"
    r"|-cuda-|flashinfer\.ai",
    re.IGNORECASE,
)


def record_of(name: str) -> Package | None:
    """The record of a distribution. `cupy-cuda13x` has that of `cupy`."""
    if record := _BY_NAME.get(name):
        return record
    record = _BY_NAME.get(_CUDA_SUFFIX.sub("", name))
    return record if record and record.needs_cuda else None


def record_at(location: str) -> Package | None:
    """The record of the CUDA-only package whose repository or folder this is, judged by the path alone."""
    parts = urlsplit(location)
    path = re.sub(r"(\.git)?(@.*)?/?$", "", parts.path) if parts.scheme else location
    path = re.sub(r"/(archive|releases)/.*", "", path) if parts.scheme else path
    repository = "/".join(path.split("/")[-2:])
    subdirectory = parse_qs(parts.fragment).get("subdirectory", [""])[0].strip("/")
    names = [f"{repository}/{subdirectory}", repository, posixpath.basename(path)]
    found = (_BY_NAME.get(canonicalize_name(name)) for name in names)
    return next((record for record in found if record and record.needs_cuda), None)


def name_of(record: Package) -> str:
    names = (*record.pypi, *(name for name in record.listed_as if "/" not in name), record.imports[0])
    return canonicalize_name(names[0])


def is_makers_name(name: str) -> bool:
    """Whether the catalog vouches for the package of this name on PyPI."""
    record = _BY_NAME.get(name)
    return record is not None and any(name == canonicalize_name(each) for each in record.pypi)


def portable_build(name: str) -> str | None:
    builds = (build for record in PACKAGES for build in record.cuda_builds.items())
    return next((portable for pattern, portable in builds if fnmatchcase(name, pattern)), None)


def is_nvidia_library(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in NVIDIA_LIBRARIES)


def is_cuda_build(local_version: str) -> bool:
    return re.search(r"cu\d|cuda|rocm", local_version, re.IGNORECASE) is not None


def is_cuda_index(url: str) -> bool:
    return "://" in url and _CUDA_INDEX.search(re.sub(r"(?<=://)[^/]+@", "", url)) is not None


def working_stand_ins(record: Package) -> tuple[str, ...]:
    """The import names of its stand-in, unless a program's own fallback is better, as it is than Triton's."""
    return tuple(name for name in record.imports if name in record.stand_in and not record.is_last_resort)


def is_cuda_only(name: str) -> bool:
    """Whether no distribution of this name is to be installed without CUDA."""
    if record := record_of(name):
        return record.needs_cuda
    return is_nvidia_library(name) or (_CUDA_SUFFIX.search(name) is not None and not portable_build(name))
