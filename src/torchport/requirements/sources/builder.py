"""Runs a project's build backend beside the installed torch, which pip's isolated build would hide."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from torchport.core.messages import say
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
# On a Mac the device is mps, which a build never starts. Elsewhere it might be a real GPU, for which nvcc would be run.
_DEVICE = "auto" if sys.platform == "darwin" else "cpu"
_UNDER_TORCHPORT = ("-m", "torchport", "run", "--quiet", "--written-for", "cuda", "--device", _DEVICE)
_OUR_ERROR = re.compile(r"torchport\.core\.errors\.\w+: (?:torchport: )?")
_PROGRESS = re.compile(r"torchport: ((compiling|waiting|  \[).*)")


class BuildFailed(Unreadable):
    def __init__(self, output: str) -> None:
        lines = [line for line in output.splitlines() if line.strip()] or ["no output"]
        super().__init__(f"its build stops with: {lines[-1].strip()}")
        self.last_lines = "\n".join(lines[-_SHOWN_LINES:])
        self.reason = _OUR_ERROR.split(self.last_lines)[-1]  # torchport's own messages need no traceback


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
        try:
            return self._call(_METADATA, folder, keeps_cuda=False)
        except BuildFailed as error:  # many a setup.py stops unless it sees a GPU and CUDA's toolkit
            if setup_imports(folder, "torch"):
                with contextlib.suppress(BuildFailed):
                    return self._call(_METADATA, folder, keeps_cuda=True)
            raise error

    def extensions(self, folder: Path) -> list[str]:
        """Their names, in the last build. Before any, those that need no CUDA."""
        if folder not in self._reports:
            self.metadata_folder(folder)
        return self._reports[folder].get("built", [])

    def wheel(self, folder: Path, editable: bool, keeps_cuda: bool = False) -> Path:
        """With `keeps_cuda`, its CUDA extensions are built for the CPU. Otherwise they are left out."""
        if folder not in self._reports:
            self.metadata_folder(folder)  # to learn its setup_requires
        return next(self._call("build_editable" if editable else "build_wheel", folder, keeps_cuda).glob("*.whl"))

    def _call(self, hook: str, folder: Path, keeps_cuda: bool) -> Path:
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
        flags = ["imports-torch"] * setup_imports(folder, "torch") + ["keeps-cuda"] * keeps_cuda
        command = [sys.executable, *_UNDER_TORCHPORT * keeps_cuda, "-m", backend_call.__name__, hook, str(out), *flags]
        with subprocess.Popen(
            command,
            cwd=place,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            output = "".join(map(_showing_progress, process.stdout or ()))
        if process.returncode or not (out / "report.json").exists():
            raise BuildFailed(output)
        self._reports[folder] = json.loads((out / "report.json").read_text())
        if keeps_cuda and hook == _METADATA:
            self._reports[folder]["built"] = []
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


def _showing_progress(output: bytes) -> str:
    if progress := _PROGRESS.match(line := output.decode(errors="replace")):
        say(progress[1])
    return line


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
