"""Runs a project's build backend beside the installed torch, which pip's isolated build would hide."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from torchport.requirements import known
from torchport.requirements.installer import Installer
from torchport.requirements.machine import machine_for
from torchport.requirements.sources import backend_call
from torchport.requirements.sources.metadata import Unreadable, parse_requires
from torchport.requirements.sources.project_copy import copy_project
from torchport.requirements.toml_files import read_toml
from torchport.requirements.wanted import Option

_SHOWN_LINES = 25
_METADATA = "prepare_metadata_for_build_wheel"


class BuildFailed(Unreadable):
    def __init__(self, output: str) -> None:
        lines = [line for line in output.splitlines() if line.strip()] or ["no output"]
        super().__init__(f"its build stops with: {lines[-1].strip()}")
        self.last_lines = "\n".join(lines[-_SHOWN_LINES:])


def setup_imports(folder: Path, module: str) -> bool:
    script = folder / "setup.py"
    pattern = rf"^\s*(from\s+|import\s+([\w.]+\s*,\s*)*){module}\b"
    return script.is_file() and re.search(pattern, script.read_text(errors="replace"), re.MULTILINE) is not None


class Builder:
    def __init__(self, installer: Installer, options: Sequence[Option], scratch: Path, dry_run: bool = False) -> None:
        self._installer, self._options, self._scratch = installer, options, scratch
        self._dry_run = dry_run
        self._tools: dict[tuple[str, ...], Path] = {}
        self._reports: dict[Path, dict[str, list[str]]] = {}

    def metadata_folder(self, folder: Path) -> Path:
        """A folder that holds the project's .dist-info, or else its wheel."""
        return self._call(_METADATA, folder)

    def wheel(self, folder: Path, editable: bool) -> tuple[Path, list[str]]:
        """The project's wheel, and the names of the extensions in it."""
        if folder not in self._reports:
            self._call(_METADATA, folder)  # to learn its setup_requires
        out = self._call("build_editable" if editable else "build_wheel", folder)
        return next(out.glob("*.whl")), self._reports[folder].get("built", [])

    def _call(self, hook: str, folder: Path) -> Path:
        work = Path(tempfile.mkdtemp(dir=self._scratch))
        (out := work / "out").mkdir()
        # A setup.py may write into its folder. Only an editable installation has to be made there.
        place = folder
        if hook != "build_editable" and not folder.is_relative_to(self._scratch):
            place = copy_project(folder, work / "source")
        path = [*self._tools_for(folder), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
        commands = [os.path.dirname(sys.executable), *(f"{entry}/bin" for entry in path), os.environ.get("PATH", "")]
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, path)),
            "PATH": os.pathsep.join(commands),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        if self._dry_run:
            environment["PIP_DRY_RUN"] = "1"  # many a setup.py calls `pip install`
        flags = ["imports-torch"] if setup_imports(folder, "torch") else []
        command = [sys.executable, "-m", backend_call.__name__, hook, str(out), *flags]
        done = subprocess.run(
            command,
            cwd=place,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if done.returncode or not (out / "report.json").exists():
            raise BuildFailed(done.stdout.decode(errors="replace"))
        self._reports[folder] = json.loads((out / "report.json").read_text())
        return out

    def _tools_for(self, folder: Path) -> list[str]:
        """Install the build's requirements that the environment lacks into a temporary folder, and return that."""
        declared = read_toml(folder / "pyproject.toml").get("build-system", {}).get("requires", [])
        lines = [*declared, *self._reports.get(folder, {}).get("setup_requires", [])]
        if not declared or (folder / "setup.py").is_file():
            lines.append("setuptools>=70.1")  # the first that needs no `wheel`
        if setup_imports(folder, "pkg_resources"):
            lines.append("setuptools<81")
        lines += [tool for tool in ("Cython", "pybind11", "wheel") if setup_imports(folder, tool)]
        missing = tuple(sorted(_missing(lines)))
        if missing and missing not in self._tools:
            target = Path(tempfile.mkdtemp(dir=self._scratch))
            if not self._installer.install(missing, self._options, "--quiet", "--target", str(target)):
                raise Unreadable(f"its build needs {', '.join(missing)}, which could not be installed")
            self._tools[missing] = target
        return [str(self._tools[missing])] if missing else []


def _missing(lines: list[str]) -> Iterable[str]:
    machine = machine_for(None)
    needed = [wanted for wanted in parse_requires(lines, "", "") if machine.wants(wanted)]
    # A pin of setuptools would contradict ours, and extensions must match the torch and NumPy that run them.
    needed = [
        wanted
        for wanted in needed
        if not (wanted.name == "setuptools" and wanted.is_exact)
        and not re.fullmatch(r"torch.*|(oldest-supported-)?numpy", wanted.name)
        and not known.is_nvidia_library(wanted.name)
        and not ((record := known.record_of(wanted.name)) and record.needs_cuda)
    ]
    unmet = {
        wanted.name
        for wanted in needed
        if wanted.name not in machine.installed
        or not wanted.specifier.contains(machine.installed[wanted.name].version, prereleases=True)
    }
    return {wanted.line() for wanted in needed if wanted.name in unmet}
