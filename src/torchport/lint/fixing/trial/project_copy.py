"""A copy of the project with the fixes in it. The user's files stay as they are, however the test ends."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import stat
from collections.abc import Iterable

from torchport.lint.fixing.imports import is_package
from torchport.lint.fixing.plan import NewContent

# Beyond these, files and folders are linked instead. Python files are always copied, since Python follows links.
MAX_FILE_BYTES = 16 * 2**20
MAX_TOTAL_BYTES = 256 * 2**20
MAX_FOLDER_ENTRIES = 1000
MAX_TOTAL_ENTRIES = 10_000


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def project_root(sources: list[str]) -> str:
    """The repository that holds the files; else their folder, or the working folder if it is above or in that."""
    here, root = os.getcwd(), os.path.commonpath([os.path.dirname(os.path.realpath(path)) for path in sources])
    while is_package(root):
        root = os.path.dirname(root)
    root = here if is_inside(root, here) and here != os.path.dirname(here) else root
    top = root
    while not os.path.exists(os.path.join(top, ".git")) and top != os.path.dirname(top):
        top = os.path.dirname(top)
    return root if top in (os.path.dirname(top), os.path.expanduser("~")) else top


class ProjectCopy:
    def __init__(self, sources: list[str], scratch: str) -> None:
        self.root, self._scratch = project_root(sources), scratch
        self.folder = os.path.join(scratch, "copy", os.path.basename(self.root))
        self._sources = [os.path.realpath(path) for path in sources]
        self._needed = {self.root}
        self._linked: dict[str, int] = {}  # the user's files that the copy links to, and when each last changed
        for folder in {os.getcwd(), *map(os.path.dirname, self._sources)}:
            while is_inside(folder, self.root) and folder not in self._needed:
                self._needed.add(folder)
                folder = os.path.dirname(folder)

    def path(self, original: str) -> str:
        real = os.path.realpath(original)
        return (
            os.path.normpath(os.path.join(self.folder, os.path.relpath(real, self.root)))
            if is_inside(real, self.root)
            else original
        )

    def in_command(self, command: str) -> str:
        """With the project's absolute paths turned into the copy's."""
        roots = {self.root}
        if (shown := os.environ.get("PWD", "")) and os.path.realpath(shown) == self.root:
            roots.add(shown)  # on a Mac, /tmp is a link
        pattern = rf"(?<![\w./-])(?:{'|'.join(map(re.escape, roots))})(?![\w.-])"
        return re.sub(pattern, lambda _: self.folder, command)

    def python_path(self, given: str) -> str:
        """PYTHONPATH for the copy. It comes before an editable install, which would lead to the originals."""
        entries = [self.path(entry) if os.path.isabs(entry) else entry for entry in given.split(os.pathsep) if given]
        return os.pathsep.join([*entries, *map(self.path, self._installed_roots())])

    def _installed_roots(self) -> Iterable[str]:
        tops = set()
        for path in self._sources:
            while is_package(os.path.dirname(path)):
                path = os.path.dirname(path)
            tops.add(path)
        for top in sorted(tops):
            name = os.path.basename(top).removesuffix(".py")
            try:
                spec = importlib.util.find_spec(name) if name.isidentifier() else None
            except (ImportError, ValueError):
                continue
            if spec and spec.origin and is_inside(os.path.realpath(spec.origin), top):
                yield os.path.dirname(top)

    def make(self, changes: list[NewContent]) -> None:
        """Afresh, so that no run finds what an earlier one saved."""
        self._linked.clear()
        if os.path.exists(self.folder):
            remove_tree(self.folder)
        os.makedirs(self.folder)
        pending, room, entries_left = [self.root], MAX_TOTAL_BYTES, MAX_TOTAL_ENTRIES
        for folder in pending:
            for entry in os.scandir(folder):
                target = os.path.join(self.folder, os.path.relpath(entry.path, self.root))
                if entry.name == "__pycache__" or entry.path == self._scratch:
                    continue
                if entry.is_symlink():
                    os.symlink(
                        self.path(entry.path) if is_inside(os.path.realpath(entry), self.root) else entry.path, target
                    )
                elif entry.is_dir() and (size := self._entries_to_copy(entry, entries_left)) is not None:
                    entries_left -= size
                    os.mkdir(target)
                    pending.append(entry.path)
                elif entry.is_file() and self._is_copied(entry, room):
                    room -= entry.stat().st_size
                    shutil.copy2(entry.path, target)
                else:
                    os.symlink(entry.path, target)
                    if entry.is_file():
                        self._linked[entry.path] = entry.stat().st_mtime_ns
        for change in changes:
            _replace(self.path(change.path), change.after)

    def overwritten(self) -> list[str]:
        """By a write that Python did not see, such as a shell's."""
        return [
            path for path, time in self._linked.items() if os.path.exists(path) and os.stat(path).st_mtime_ns != time
        ]

    def _entries_to_copy(self, folder: os.DirEntry[str], entries_left: int) -> int | None:
        if folder.path in self._needed:
            return 0
        if folder.name.startswith(".") or not os.access(folder, os.R_OK | os.X_OK):
            return None
        with os.scandir(folder) as entries:
            names = {entry.name for entry, _ in zip(entries, range(MAX_FOLDER_ENTRIES + 1), strict=False)}
        is_environment = not names.isdisjoint(("pyvenv.cfg", "conda-meta"))
        return None if is_environment or len(names) > min(MAX_FOLDER_ENTRIES, entries_left) else len(names)

    def _is_copied(self, file: os.DirEntry[str], room: int) -> bool:
        is_small = file.stat().st_size <= min(MAX_FILE_BYTES, room)
        return os.access(file, os.R_OK) and (is_small or file.name.endswith((".py", ".ipynb")))


def _replace(path: str, data: bytes) -> None:
    """Never through a link, which would lead to the user's file."""
    mode = stat.S_IMODE(os.stat(path).st_mode) if os.path.exists(path) else 0o644
    if os.path.lexists(path):
        os.unlink(path)
    with open(path, "xb") as file:
        file.write(data)
    os.chmod(path, mode)


def remove_tree(folder: str) -> None:
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                os.chmod(path, 0o700)
    shutil.rmtree(folder)
