"""What the command line names: files, folders and single requirements."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from torchport.core.errors import UsageError
from torchport.requirements.decisions import Action, Decision
from torchport.requirements.reading.conda_files import read_conda_file, read_conda_spec
from torchport.requirements.reading.history import last_commit
from torchport.requirements.reading.lines import is_project_folder, parse_requirement
from torchport.requirements.reading.pip_files import read_pip_file
from torchport.requirements.reading.text import read_text
from torchport.requirements.toml_files import read_toml
from torchport.requirements.wanted import COMMAND_LINE, Request

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_USUAL_FILES = ("requirements.txt", "environment.yml", "environment.yaml")


def read_request(files: Sequence[str], targets: Sequence[str], editable: Sequence[str] = ()) -> Request:
    request = Request()
    for name in files:
        before = len(request.wanted)
        _read_file(request, Path(name))
        if len(request.wanted) == before:
            request.decisions.append(Decision(Action.NOTE, name, COMMAND_LINE, "it names no Python package."))
    for target in targets:
        _read_target(request, target, editable=False)
    for target in editable:
        _read_target(request, target, editable=True)
    folders = filter(Path.is_dir, map(_without_extras, (*targets, *editable)))
    days = [last_commit(folder, (*_PROJECT_FILES, *_USUAL_FILES)) for folder in folders]
    days += [last_commit(path.parent, [path.name]) for path in map(Path, files)]
    request.last_commit = max(filter(None, days), default=None)
    return request


def _without_extras(target: str) -> Path:
    return Path(re.sub(r"\[.*\]$", "", target))


def _read_file(request: Request, path: Path) -> None:
    if path.is_dir() or path.name in _PROJECT_FILES:
        folder = path if path.is_dir() else path.parent
        raise UsageError(f"{path} is not a requirements file. Pass the project's folder: torchport install {folder}")
    if path.suffix.lower() in (".yml", ".yaml"):
        read_conda_file(request, path, COMMAND_LINE)
    elif path.is_file() and "conda create --name <env> --file" in (text := read_text(path, COMMAND_LINE)):
        # The output of `conda list --export`, which projects often save as requirements.txt.
        for number, line in enumerate(text.splitlines(), 1):
            read_conda_spec(request, line.partition("#")[0], f"{path}:{number}")
    else:
        read_pip_file(request, path, COMMAND_LINE)


def _read_target(request: Request, target: str, editable: bool) -> None:
    path = _without_extras(target)
    if path.suffix.lower() in (".txt", ".in", ".yml", ".yaml") and path.is_file():
        raise UsageError(f"{target} is a file of requirements. Pass it with -r: torchport install -r {target}")
    # A bare word is a folder if it holds a project: the package of that name on the index may be a stranger's.
    is_folder = is_project_folder(path) or any((path / name).is_file() for name in _USUAL_FILES)
    text = f"./{target}" if is_folder and not target.startswith((".", "/")) else target
    wanted = parse_requirement(text, COMMAND_LINE, (Path.cwd(),), editable)
    folder = Path(wanted.location)
    if not wanted.is_local or not folder.is_dir():
        request.wanted.append(wanted)
        return
    listed = next((path / name for name in _USUAL_FILES if (folder / name).is_file()), None)
    if _is_package(folder):
        request.wanted.append(dataclasses.replace(wanted, is_project=True))
        if listed and not _mentions(folder, listed.name):
            reason = f"it is not read, since the project has metadata of its own. To install it too, add -r {listed}."
            request.decisions.append(Decision(Action.NOTE, str(listed), COMMAND_LINE, reason))
    elif listed:
        _read_file(request, listed)
    else:
        wanted_files = ", ".join(("pyproject.toml", "setup.py", *_USUAL_FILES[:2]))
        raise UsageError(f"{target} has none of {wanted_files}. Pass the project's folder, or a file with -r.")


def _is_package(folder: Path) -> bool:
    """A pyproject.toml or setup.cfg may hold only the settings of tools."""
    tables = read_toml(folder / "pyproject.toml")
    if "project" in tables or "poetry" in tables.get("tool", {}) or (folder / "setup.py").is_file():
        return True
    settings = folder / "setup.cfg"
    return settings.is_file() and "[metadata]" in read_text(settings, COMMAND_LINE)


def _mentions(folder: Path, name: str) -> bool:
    files = (folder / file for file in _PROJECT_FILES)
    return any(name in read_text(file, COMMAND_LINE) for file in files if file.is_file())
