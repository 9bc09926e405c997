"""Settings. Precedence: flag or argument, `TORCHPORT_*` variable, `[tool.torchport]` in pyproject.toml."""

from __future__ import annotations

import os
import sys
from typing import Any, NamedTuple

from torchport.core.errors import UsageError
from torchport.core.gpu_models import RNG_CHOICES, resident_threads

MAX_PYPROJECT_BYTES = 2**20
MAX_GPUS = 64
CHOICES = {
    "device": ("auto", "mps", "cuda", "xpu", "cpu", "sim"),
    "written_for": ("auto", "cuda", "mps"),
    "float64": ("exact", "demote", "error"),
}
SWITCH_WORDS = {
    "1": True,
    "true": True,
    "yes": True,
    "on": True,
    "0": False,
    "false": False,
    "no": False,
    "off": False,
}


class Settings(NamedTuple):
    device: str = "auto"
    written_for: str = "auto"
    float64: str = "exact"
    heal: bool = False
    report: str | None = None
    quiet: bool = False
    # Packages that see the real device, because their CUDA branch needs Triton or a compiled extension.
    truthful: tuple[str, ...] = ()
    # "off", "sampled" or "all". The command decides this, never a variable or a file.
    verify: str = "off"
    # The import names of the stand-ins that every probe finds.
    provide: tuple[str, ...] = ()
    rng: str = "native"  # or "cuda", or "cuda:MODEL"
    gpus: int | None = None  # None is one, or under torchrun one for each rank


_USER_SETTINGS = tuple(name for name in Settings._fields if name != "verify")


def load_settings(**given: Any) -> Settings:
    """Merge the three sources. An argument that is None was not given."""
    path, table = project_table()
    values = {}
    for key, value in table.items():
        if key not in ("lint", "fix"):
            values[key.replace("-", "_")] = _checked(key.replace("-", "_"), value, f"[tool.torchport] of {path}")
    for name in _USER_SETTINGS:
        if text := os.environ.get(f"TORCHPORT_{name.upper()}"):
            values[name] = _checked(name, text, f"TORCHPORT_{name.upper()}")
    values.update({name: _checked(name, value, "the options") for name, value in given.items() if value is not None})
    return Settings(**values)


def _checked(name: str, value: Any, source: str) -> Any:
    if name not in _USER_SETTINGS:
        raise UsageError(f"unknown setting {name!r} in {source}. The settings are: {', '.join(_USER_SETTINGS)}.")
    if name in CHOICES:
        if str(value).lower() in CHOICES[name]:
            return str(value).lower()
        expected = "one of " + ", ".join(CHOICES[name])
    elif name == "rng":
        if str(value).lower() == "native" or resident_threads(str(value).lower()):
            return str(value).lower()
        expected = RNG_CHOICES
    elif name == "gpus":
        if str(value).strip() in map(str, range(1, MAX_GPUS + 1)):
            return int(str(value))
        expected = f"a whole number from 1 to {MAX_GPUS}"
    elif name == "report":
        if isinstance(value, str | os.PathLike):
            return os.fspath(value)
        expected = "a file name"
    elif name in ("truthful", "provide"):
        packages = value.replace(",", " ").split() if isinstance(value, str) else value
        if isinstance(packages, list | tuple) and all(isinstance(package, str) for package in packages):
            return tuple(packages)
        expected = "a list of package names"
    else:
        if str(value).lower() in SWITCH_WORDS:
            return SWITCH_WORDS[str(value).lower()]
        expected = "true or false"
    raise UsageError(f"unknown {name.replace('_', '-')} {value!r} in {source}. Use {expected}.")


def project_table(start: str | None = None) -> tuple[str | None, dict[str, Any]]:
    """The nearest pyproject.toml at or above `start` (the working directory), and its `[tool.torchport]`."""
    try:
        folder = os.path.abspath(start or os.getcwd())
    except FileNotFoundError:
        return None, {}
    while not os.path.isfile(path := os.path.join(folder, "pyproject.toml")):
        if folder == os.path.dirname(folder):
            return None, {}
        folder = os.path.dirname(folder)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_PYPROJECT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Fix its permissions.") from None
    if len(data) > MAX_PYPROJECT_BYTES:
        raise UsageError(f"{path} is larger than {MAX_PYPROJECT_BYTES} bytes, the limit. Run from another folder.")
    return path, _parse_table(path, data)


def _parse_table(path: str, data: bytes) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        tools = tomllib.loads(data.decode("utf-8-sig")).get("tool", {})
    except (ValueError, RecursionError) as error:
        if b"torchport" not in data:  # the file is other tools' business, and python would run the program
            return {}
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}. Correct the file.") from None
    table = tools.get("torchport", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise UsageError(f"tool.torchport in {path} is not a table. Write it as [tool.torchport].")
    return table
