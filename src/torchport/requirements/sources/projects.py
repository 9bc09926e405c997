"""The metadata of a project's folder or of an unpacked source release."""

import dataclasses
import re
import zipfile
from collections.abc import Iterator
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.utils import canonicalize_name

from torchport.core.messages import say
from torchport.requirements.sources import poetry
from torchport.requirements.sources.builder import Builder, setup_imports
from torchport.requirements.sources.metadata import Metadata, Unreadable, from_distribution, parse_requires
from torchport.requirements.sources.project_copy import is_source_folder
from torchport.requirements.sources.uv_sources import with_uv_sources
from torchport.requirements.toml_files import read_toml

_NATIVE = {".c", ".cc", ".cpp", ".cu", ".cxx", ".f", ".f90", ".pyx", ".rs"}


def read_project(folder: Path, builder: Builder, title: str) -> Metadata:
    """The build backend is run only if no file states the requirements."""
    metadata = _released(folder) or with_uv_sources(_declared(folder) or _computed(folder, builder, title), folder)
    suffixes = set(_suffixes(folder))
    imports_torch = setup_imports(folder, "torch")
    return dataclasses.replace(
        metadata,
        folder=folder,
        is_compiled=bool(suffixes & _NATIVE) and _may_compile(folder / "setup.py"),
        has_cuda_code=imports_torch and ".cu" in suffixes,
        needs_own_build=imports_torch or setup_imports(folder, "pkg_resources") or _has_undeclared_tools(folder),
    )


def _released(folder: Path) -> Metadata | None:
    if not (folder / "PKG-INFO").is_file():
        return None
    stated = from_distribution(PathDistribution(folder))
    # Older setuptools wrote the requirements only into the .egg-info.
    older = next(
        (path.parent for pattern in ("*", "*/*") for path in folder.glob(f"{pattern}.egg-info/PKG-INFO")), None
    )
    return from_distribution(PathDistribution(older)) if older and not stated.requires else stated


def _declared(folder: Path) -> Metadata | None:
    tables = read_toml(folder / "pyproject.toml")
    project, tools = tables.get("project", {}), tables.get("tool", {})
    in_poetry, dynamic = tools.get("poetry", {}), set(project.get("dynamic", ()))
    if "dependencies" in in_poetry and "dependencies" not in project:
        lines, extras = list(poetry.requirements(in_poetry, folder)), in_poetry.get("extras", {})
    elif "name" in project and not dynamic & {"dependencies", "optional-dependencies"}:
        if "dependencies" not in project and (folder / "setup.py").is_file():
            return None
        lines, extras = list(project.get("dependencies", ())), project.get("optional-dependencies", {})
        lines += [_in_extra(line, extra) for extra, listed in extras.items() for line in listed]
    else:
        return None
    name = project.get("name") or in_poetry.get("name") or folder.name
    version = project.get("version") or in_poetry.get("version") or ""
    requires = parse_requires(lines, name, version, strict=True)
    is_package = in_poetry.get("package-mode", True) and tools.get("uv", {}).get("package", True)
    known_extras = frozenset(map(canonicalize_name, extras))
    pythons = project.get("requires-python") or poetry.specifier(in_poetry.get("dependencies", {}).get("python", "*"))
    return Metadata(canonicalize_name(name), version, requires, pythons, is_package=is_package, extras=known_extras)


def _in_extra(line: str, extra: str) -> str:
    requirement, _, marker = line.partition(";")
    return f"{requirement} ; extra == '{extra}'" + (f" and ({marker})" if marker.strip() else "")


def _computed(folder: Path, builder: Builder, title: str) -> Metadata:
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py", "setup.cfg")):
        raise Unreadable("it has no setup.py or pyproject.toml")
    say(f"running the build script of {title} for its requirements")
    out = builder.metadata_folder(folder)
    for wheel in out.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(out, [name for name in archive.namelist() if ".dist-info/" in name])
    return from_distribution(PathDistribution(next(out.glob("*.dist-info"))))


def _has_undeclared_tools(folder: Path) -> bool:
    is_declared = "requires" in read_toml(folder / "pyproject.toml").get("build-system", {})
    return not is_declared and setup_imports(folder, "(numpy|Cython)")


def _may_compile(script: Path) -> bool:
    return (
        not script.is_file()
        or re.search(rb"(?i)ext_modules|extension|cython|cffi|cmake", script.read_bytes()) is not None
    )


def _suffixes(folder: Path) -> Iterator[str]:
    for entry in folder.iterdir():
        if is_source_folder(entry):
            yield from _suffixes(entry)
        else:
            yield entry.suffix.lower()
