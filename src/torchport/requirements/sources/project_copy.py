"""A temporary copy of a project, in which its setup.py may write."""

import os
import shutil
from pathlib import Path

# Larger files and fuller folders are data, so a project's copy links to them.
MAX_COPIED_BYTES = 1 << 20
MAX_COPIED_ENTRIES = 1000


def copy_project(folder: Path, work: Path) -> Path:
    """Return the copy. A project within a repository may read ../README.md, so the folders above it come too."""
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    root = folder if root in (Path.home(), *Path.home().parents) else root
    _copy(root, work / root.name, folder)
    return work / root.name / folder.relative_to(root)


def is_source_folder(path: Path) -> bool:
    """False for a link, a hidden folder, an environment and a data set."""
    if path.is_symlink() or not path.is_dir() or path.name.startswith(".") or not os.access(path, os.R_OK | os.X_OK):
        return False
    names = os.listdir(path)
    return len(names) <= MAX_COPIED_ENTRIES and not {"pyvenv.cfg", "conda-meta"} & set(names)


def _copy(source: Path, target: Path, project: Path) -> None:
    target.mkdir(parents=True)
    for entry in source.iterdir():
        if entry.name == "__pycache__" or entry.name.endswith(".egg-info"):
            continue
        if entry.name == ".git" and entry.is_dir():
            _copy_git_folder(entry, target / entry.name)
        elif project.is_relative_to(entry) or (entry.is_relative_to(project) and is_source_folder(entry)):
            _copy(entry, target / entry.name, project)
        elif entry.is_file() and entry.stat().st_size <= MAX_COPIED_BYTES and os.access(entry, os.R_OK):
            shutil.copy(entry, target)
        else:
            (target / entry.name).symlink_to(entry)


def _copy_git_folder(source: Path, target: Path) -> None:
    """Many a setup.py runs `git submodule update`, which through a link would tie the user's submodule to the copy."""
    target.mkdir()
    for entry in source.iterdir():
        if entry.name in ("objects", "lfs"):  # large, and only ever added to
            (target / entry.name).symlink_to(entry)
        elif entry.is_dir():
            _copy_git_folder(entry, target / entry.name)
        elif entry.is_file():
            shutil.copy(entry, target)
