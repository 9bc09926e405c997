"""pip or uv, as a subprocess, and the user's settings for it."""

import ast
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from torchport.core.errors import UsageError
from torchport.requirements.toml_files import read_toml
from torchport.requirements.wanted import Option

_PIP_LISTS = ("index-url", "extra-index-url", "find-links", "trusted-host")
_TRUE = ("1", "true", "yes", "on")
_UV_VARIABLES = {
    "UV_INDEX_URL": "--index-url",
    "UV_DEFAULT_INDEX": "--index-url",
    "UV_INDEX": "--extra-index-url",
    "UV_EXTRA_INDEX_URL": "--extra-index-url",
    "UV_FIND_LINKS": "--find-links",
    "UV_INSECURE_HOST": "--trusted-host",
}


class Installer:
    name: str
    any_python: tuple[str, ...] = ()  # the flags with which it overlooks a project's bound on Python

    def __init__(self, command: Sequence[str], scratch: Path) -> None:
        self.command = list(command)
        self.scratch = scratch

    def settings(self) -> list[Option]:
        """The user's choice of indexes, as pip's options. The installer reads them again by itself."""
        raise NotImplementedError

    def project_settings(self) -> list[tuple[Option, str]]:
        """The indexes that the working directory's project sets for this installer, each with its file."""
        return []

    def install(self, lines: Iterable[str], options: Iterable[Option], *flags: str) -> bool:
        """Install the lines of a requirements file. The installer's own output is shown."""
        file = self.scratch / "requirements.txt"
        written = file.write_text("".join(f"{line}\n" for line in [*map(option_line, options), *lines]), "utf-8")
        return self._run([*self.command, *flags, *(("-r", str(file)) if written else ())])

    def _run(self, command: list[str]) -> bool:
        return subprocess.run(command).returncode == 0


class Pip(Installer):
    name = "pip"
    any_python = ("--ignore-requires-python",)

    def settings(self) -> list[Option]:
        done = subprocess.run([*self.command[:-1], "config", "list"], capture_output=True, text=True)
        if done.returncode:
            raise UsageError(f"pip could not read its settings: {(done.stderr or done.stdout).strip()} Correct them.")
        listed = dict(line.split("=", 1) for line in done.stdout.splitlines() if "=" in line)
        values = {
            key.partition(".")[2]: ast.literal_eval(value)
            for section in ("global.", "install.", ":env:.")
            for key, value in listed.items()
            if key.startswith(section)
        }
        options = [(f"--{key}", item) for key in _PIP_LISTS for item in values.get(key, "").split()]
        options += [(f"--{key}", values[key]) for key in ("cert", "client-cert", "proxy") if values.get(key)]
        return options + [(f"--{key}", "") for key in ("no-index", "pre") if values.get(key, "").lower() in _TRUE]


class Uv(Installer):
    name = "uv"

    def settings(self) -> list[Option]:
        home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        files = [Path("/etc/uv/uv.toml"), home / "uv" / "uv.toml"] if self._discovers_files() else []
        files += map(Path, filter(None, [os.environ.get("UV_CONFIG_FILE")]))
        options = [option for file in files for option in _uv_options(read_toml(file), file.parent)]
        for variable, flag in _UV_VARIABLES.items():
            for item in os.environ.get(variable, "").replace(",", " ").split():
                # An index may be written as NAME=URL.
                options.append((flag, item.partition("=")[2] if "=" in item.partition("://")[0] else item))
        return options

    def project_settings(self) -> list[tuple[Option, str]]:
        for folder in (Path.cwd(), *Path.cwd().parents) if self._discovers_files() else ():
            for file in (folder / "uv.toml", folder / "pyproject.toml"):
                tables = read_toml(file)
                if tables := tables if file.name == "uv.toml" else tables.get("tool", {}).get("uv"):
                    return [(option, os.path.relpath(file)) for option in _uv_options(tables, folder)]
        return []

    def install(self, lines: Iterable[str], options: Iterable[Option], *flags: str) -> bool:
        # uv ignores these three in a file.
        options = list(options)
        extra = [f"--allow-insecure-host={host}" for flag, host in options if flag == "--trusted-host"]
        extra += ["--prerelease=allow"] * (("--pre", "") in options)
        kept = [option for option in options if option[0] not in ("--trusted-host", "--pre", "--prefer-binary")]
        return super().install(lines, kept, *flags, *extra)

    def _run(self, command: list[str]) -> bool:
        # In the project's folder, uv would read the CUDA indexes and overrides in its pyproject.toml.
        environment = dict(os.environ)
        if "UV_CONFIG_FILE" in environment:
            environment["UV_CONFIG_FILE"] = os.path.abspath(environment["UV_CONFIG_FILE"])
        return subprocess.run(command, cwd=self.scratch, env=environment).returncode == 0

    @staticmethod
    def _discovers_files() -> bool:
        return "UV_CONFIG_FILE" not in os.environ and os.environ.get("UV_NO_CONFIG", "").lower() not in _TRUE


def _uv_options(tables: dict[str, Any], folder: Path) -> Iterator[Option]:
    def place(value: str) -> str:
        return value if "://" in value else str(folder / value)

    for table in (tables, tables.get("pip", {})):
        for index in table.get("index", ()):
            if not index.get("explicit"):
                flag = "--index-url" if index.get("default") else "--extra-index-url"
                yield "--find-links" if index.get("format") == "flat" else flag, place(index["url"])
        if "index-url" in table:
            yield "--index-url", place(table["index-url"])
        for key in ("extra-index-url", "find-links"):
            yield from ((f"--{key}", place(value)) for value in table.get(key, ()))
        yield from (("--trusted-host", host) for host in table.get("allow-insecure-host", ()))
        if table.get("no-index"):
            yield "--no-index", ""


def option_line(option: Option) -> str:
    flag, value = option
    return f"{flag} {Path(value).as_uri() if os.path.isabs(value) else value}".strip()


def find_installer(scratch: Path) -> Installer:
    """uv if it made this environment or if there is no pip; otherwise pip."""
    configuration = Path(sys.prefix, "pyvenv.cfg")
    made_by_uv = configuration.is_file() and "\nuv = " in configuration.read_text(errors="replace")
    uv = shutil.which("uv") or shutil.which("uv", path=os.path.dirname(sys.executable)) or os.environ.get("UV")
    has_pip = PathFinder.find_spec("pip") is not None  # a search through setuptools' hook would disable its distutils
    if uv and (made_by_uv or not has_pip):
        return Uv([uv, "pip", "install", "--python", sys.executable], scratch)
    if has_pip:
        return Pip([sys.executable, "-m", "pip", "install"], scratch)
    raise UsageError(f"this environment has no pip, and uv is not on PATH. Run `{sys.executable} -m ensurepip`.")
