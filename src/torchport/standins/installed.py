"""Telling from an installed package's files whether it has kernels for a Mac. Nothing is imported."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Iterator
from importlib.metadata import distributions
from typing import NamedTuple

from torchport.standins.metadata import names_on_pypi

_SHADERS = (".metal", ".metallib")
_LIBRARIES, _METAL_FRAMEWORK = (".so", ".dylib"), b"Metal.framework"
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_CODE_FOR_MPS = re.compile(rb"""["'](mps|MPS)["']|\.is_mps\b|\btorch\.(backends\.)?mps\b""")


class Installed(NamedTuple):
    version: str  # empty unless it is installed under its makers' name: a project's own copy or a fork is left alone
    has_metal: bool


def examine(module: str, origin: str) -> Installed:
    """`origin` is the file of the top-level `module`."""
    location = os.path.dirname(origin) if os.path.basename(origin).startswith("__init__.") else origin
    folder = os.path.dirname(location)
    found = next((each for name in names_on_pypi(module) for each in distributions(name=name, path=[folder])), None)
    # xformers keeps its kernels in mslk. torch's own Metal kernels say nothing about the package.
    required = [re.split(r"[^\w-]", text)[0].replace("-", "_") for text in (found and found.requires) or ()]
    beside = [os.path.join(folder, name) for name in required if name and not name.startswith(("torch", "numpy"))]
    has_metal = any(map(_is_for_metal, _files(location))) or any(
        file.endswith(_SHADERS) for each in beside for file in _files(each)
    )
    return Installed(found.version if found else "", has_metal)


def _files(location: str) -> Iterator[str]:
    if os.path.isfile(location):
        yield location
    for folder, _, files in os.walk(location):
        yield from (os.path.join(folder, file) for file in files)


def _is_for_metal(file: str) -> bool:
    if not file.endswith((".py", *_LIBRARIES)):
        return file.endswith(_SHADERS)
    try:
        with open(file, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if file.endswith(".py"):
                return data.find(b"mps") + data.find(b"MPS") > -2 and _CODE_FOR_MPS.search(data) is not None
            return data[:4] in _MACH_O and data.find(_METAL_FRAMEWORK) >= 0
    except (OSError, ValueError):  # an empty file cannot be mapped
        return False
