"""The machine that a plan is for."""

import importlib.metadata
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from packaging import markers, tags
from packaging.utils import canonicalize_name

from torchport.requirements.wanted import Wanted

_MACOS = (15, 0)
_NEWEST_GLIBC = 35


@dataclass(frozen=True)
class Machine:
    system: str  # "macOS" or "Linux"
    environment: Mapping[str, str]  # the values of markers
    tags: Mapping[tags.Tag, int]  # the wheels that it can use; lower is better
    installed: Mapping[str, importlib.metadata.Distribution]
    is_this_one: bool = True

    def __str__(self) -> str:
        return f"Python {self.environment['python_version']} on {self.system} {self.environment['platform_machine']}"

    @property
    def python(self) -> str:
        return self.environment["python_full_version"].rstrip("+")

    def wants(self, wanted: Wanted, extras: Iterable[str] = ()) -> bool:
        """Whether the marker holds here, for a parent that was asked for with these extras."""
        marker = wanted.marker
        return marker is None or any(marker.evaluate({**self.environment, "extra": extra}) for extra in ("", *extras))


def has_nvidia_gpu() -> bool:
    """Whether the driver is loaded; the second path is WSL's. `nvidia-smi` may be torchport's own."""
    return any(map(os.path.exists, ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")))


def installed_packages() -> dict[str, importlib.metadata.Distribution]:
    found: dict[str, importlib.metadata.Distribution] = {}
    for distribution in importlib.metadata.distributions():
        # A project's .egg-info in the working directory has no RECORD, and is not installed.
        if distribution.read_text("RECORD") and (name := distribution.metadata["Name"]):
            found.setdefault(canonicalize_name(name), distribution)
    return found


def machine_for(platform: str | None) -> Machine:
    """This machine, or one of another system that has this version of Python and no packages."""
    environment = {name: str(value) for name, value in markers.default_environment().items()}
    here = "macos" if sys.platform == "darwin" else "linux"
    if platform in (None, here):
        return Machine(
            "macOS" if here == "macos" else "Linux", environment, _ranked(tags.sys_tags()), installed_packages()
        )
    if platform == "macos":
        system, platforms = "macOS", list(tags.mac_platforms(_MACOS, "arm64"))
        values = ("darwin", "Darwin", "arm64", "24.0.0", "")
    else:
        system, platforms = "Linux", [f"manylinux_2_{minor}_x86_64" for minor in range(_NEWEST_GLIBC, 4, -1)]
        platforms += [f"manylinux{year}_x86_64" for year in ("2014", "2010", "1")]
        values = ("linux", "Linux", "x86_64", "6.0.0", "")
    names = ("sys_platform", "platform_system", "platform_machine", "platform_release", "platform_version")
    interpreter = f"cp{tags.interpreter_version()}"
    supported = [*tags.cpython_tags(platforms=platforms), *tags.compatible_tags(None, interpreter, platforms)]
    environment.update(zip(names, values, strict=True))
    return Machine(system, environment, _ranked(supported), {}, is_this_one=False)


def _ranked(supported: Iterable[tags.Tag]) -> dict[tags.Tag, int]:
    return {tag: rank for rank, tag in enumerate(supported)}
