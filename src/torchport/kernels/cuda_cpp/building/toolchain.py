"""The compiler, and the torch that it builds against."""

from __future__ import annotations

import functools
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torchport.compat import native_build
from torchport.compat.private_names import _GLIBCXX_USE_CXX11_ABI
from torchport.core.errors import UsageError
from torchport.kernels.cuda_cpp import engine

NATIVE = Path(__file__).parents[1] / "native"
# clang comes first: it is the faster, and its conversions from float to int saturate as a GPU's do.
_COMPILERS = ("clang++", *(f"clang++-{release}" for release in range(30, 14, -1)), "g++", "c++")
_OLDEST_CLANG_FOR_ARM_LINUX = 17  # the engine's fiber.h says why
_ZEROING = "-ftrivial-auto-var-init=zero"  # from clang 16 and g++ 12


class Toolchain(NamedTuple):
    command: tuple[str, ...]
    version: str
    flags: tuple[str, ...]  # for every file
    torch_headers: Path
    torch_libraries: Path
    torch_identity: tuple[object, ...]
    for_mac: bool

    @property
    def is_clang(self) -> bool:
        return "clang" in self.version

    @property
    def identity(self) -> tuple[object, ...]:
        """Where torchport is installed does not matter: the contents of its headers are in each key."""
        return self.command, self.version, [flag for flag in self.flags if not flag.startswith("-I")]

    @property
    def system_folders(self) -> list[Path]:
        python = {Path(sysconfig.get_path(name)) for name in ("include", "platinclude")}
        return [self.torch_headers, self.torch_headers / "torch/csrc/api/include", *sorted(python)]

    @property
    def zeroing_flags(self) -> list[str]:
        """Stale addresses in the padding of a kernel's arguments would stop the check of thread orders."""
        return [_ZEROING] * _accepts(self.command, _ZEROING)

    def require_cpp20(self, title: str) -> None:
        """For after a failure, of which an old compiler or one without its standard library may be the cause."""
        if not _accepts(self.command, "-std=c++20", "-include", "version"):
            problem = f"{title} needs a C++20 compiler with its standard library, and {self.command[0]} is not one"
            raise UsageError(f"{problem}. {native_build.how_to_get_a_compiler()}")

    def link_flags(self, with_torch: bool) -> list[str]:
        flags = ["-shared", "-pthread", *(("-undefined", "dynamic_lookup") if self.for_mac else ("-ldl",))]
        if with_torch:
            flags += [f"-L{self.torch_libraries}", f"-Wl,-rpath,{self.torch_libraries}"]
            flags += ["-lc10", "-ltorch", "-ltorch_cpu", "-ltorch_python"]
        return flags


def find_toolchain(title: str) -> Toolchain:
    """Raises `UsageError`, with the command that installs a compiler, if there is none."""
    command = tuple(native_build.find_compiler(title, _in_order_of_preference()))
    version = _version_of(command)
    return Toolchain(
        command=command,
        version=version,
        flags=common_flags("clang" in version, for_mac=sys.platform == "darwin"),
        torch_headers=native_build.headers_folder(),
        torch_libraries=native_build.TORCH_FOLDER / "lib",
        torch_identity=native_build.torch_identity(),
        for_mac=sys.platform == "darwin",
    )


def _in_order_of_preference() -> Sequence[str]:
    if sys.platform == "darwin" or platform.machine() != "aarch64":
        return _COMPILERS
    return sorted(_COMPILERS, key=_is_old_clang)  # if there is no other, the engine's error says what to install


def _is_old_clang(name: str) -> bool:
    release = re.search(r"clang version (\d+)", _version_of((name,)) if shutil.which(name) else "")
    return release is not None and int(release[1]) < _OLDEST_CLANG_FOR_ARM_LINUX


def common_flags(is_clang: bool, for_mac: bool) -> tuple[str, ...]:
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(_GLIBCXX_USE_CXX11_ABI)}"
    # With C++20's modules on, as in any clang but Apple's, the math.h of macOS 15's SDK can lack INFINITY.
    modules = ["-fno-cxx-modules"] * (is_clang and for_mac)
    # Our versions of torch's inline functions must never be exchanged for libtorch's own.
    return (*engine.compile_flags(is_clang), "-fvisibility-inlines-hidden", "-w", abi, *modules)


@functools.cache
def _accepts(command: tuple[str, ...], *flags: str) -> bool:
    return not subprocess.run(
        [*command, *flags, "-fsyntax-only", "-x", "c++", os.devnull], capture_output=True
    ).returncode


@functools.cache
def _version_of(command: tuple[str, ...]) -> str:
    environment = {**os.environ, "LC_ALL": "C"}
    return subprocess.run([*command, "--version"], capture_output=True, text=True, env=environment).stdout
