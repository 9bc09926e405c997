"""Compiling a C++ library against the installed torch, once, into the user's cache."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch

from torchport.compat.private_names import _GLIBCXX_USE_CXX11_ABI
from torchport.core.errors import UsageError
from torchport.core.files import write_atomically
from torchport.core.messages import say

TORCH_FOLDER = Path(torch.__file__).parent
MANIFEST_VERSION = 1
Made = TypeVar("Made")
# Runs the compiler ("$@") in a process group of its own. Our end of stdin closes however we die, even by kill -9;
# the watcher then ends the group and removes the scratch folder ($0).
_SUPERVISOR = """
exec 3<&0
(trap '' TERM; read -r _ <&3; kill -TERM 0; sleep 0.2; rm -rf -- "$0") >/dev/null 2>&1 &
watcher=$!
"$@" </dev/null
status=$?
kill -KILL $watcher
exit $status
"""


class Recipe(NamedTuple):
    title: str  # as messages name the library
    folder: str  # its own, in the cache
    prefix: str  # of its file's name
    inputs: Sequence[Path]  # a change in any of these means a new build
    arguments: Sequence[str]  # the compiler's, with the source files
    derive: Callable[[], Any]  # JSON data that is kept with the library; called before compiling
    advice: str  # for a failure of the compiler


class Build(NamedTuple):
    library: Path
    derived: Any


def cache_folder(name: str) -> Path:
    # Not platformdirs: this also runs in environments that have nothing but torch.
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "torchport", name)


def ensure_built(recipe: Recipe) -> Build:
    return in_cache(recipe.folder, recipe.title, lambda folder: _built_in(folder, recipe))


def in_cache(name: str, title: str, build_in: Callable[[Path], Made]) -> Made:
    """Build in the user's cache or, if that cannot be written, in a private temporary folder."""
    folder = cache_folder(name)
    try:
        _make_private(folder)
        return build_in(folder)
    except OSError as error:
        problem = f"cannot write the cache of {title} in {folder}: {error.strerror or error}"
    advice = "Set XDG_CACHE_HOME to a writable folder with free space."
    try:
        spare = Path(tempfile.gettempdir(), f"torchport-{name}-{os.geteuid()}")
        if not spare.is_symlink():  # in a shared folder, anyone could have planted one
            _make_private(spare)
            build = build_in(spare)
            say(f"{problem}, so {spare} is used. {advice}")
            return build
    except OSError:
        pass
    raise UsageError(f"{problem}. {advice}")


@contextlib.contextmanager
def locked(file: Path, title: str) -> Iterator[None]:
    with open(file, "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another process to compile {title} ...")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _built_in(folder: Path, recipe: Recipe) -> Build:
    library = folder / f"{recipe.prefix}-{_fingerprint(recipe)}.so"
    if build := _finished(library):
        return build
    with locked(folder / "lock", recipe.title):
        return _finished(library) or _build(library, recipe)


def torch_identity() -> tuple[object, ...]:
    """What code that is compiled against torch depends on."""
    binary = TORCH_FOLDER / "lib" / "libtorch_cpu.so"
    size = binary.stat().st_size if binary.exists() else 0
    return torch.__version__, torch.version.git_version, size, os.uname().machine


def _fingerprint(recipe: Recipe) -> str:
    digest = hashlib.sha256(repr(torch_identity()).encode())
    for source in recipe.inputs:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:20]


def _make_private(folder: Path) -> None:
    """Code is loaded from this folder, so nobody else may be able to write to it."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.stat()
    if status.st_uid not in (os.geteuid(), 0):
        raise UsageError(f"the cache {folder} belongs to another user. Set XDG_CACHE_HOME to your own.")
    if status.st_mode & 0o022:
        folder.chmod(0o700)
        for planted in folder.glob("*-*.*"):
            if planted.is_dir() and not planted.is_symlink():
                shutil.rmtree(planted)
            else:
                planted.unlink(missing_ok=True)


def _finished(library: Path) -> Build | None:
    """The manifest is written last. A library that does not match it is damaged, and is built again."""
    try:
        manifest = json.loads(library.with_suffix(".json").read_bytes())
        if (manifest["version"], manifest["sha256"]) == (MANIFEST_VERSION, _checksum(library)):
            return Build(library, manifest["table"])
    except (OSError, ValueError, LookupError, TypeError):
        pass
    return None


def _checksum(library: Path) -> str:
    return hashlib.sha256(library.read_bytes()).hexdigest()


def _build(library: Path, recipe: Recipe) -> Build:
    compiler, derived = find_compiler(recipe.title), recipe.derive()
    for abandoned in library.parent.glob("scratch-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=library.parent, ignore_cleanup_errors=True) as scratch:
        say(f"compiling {recipe.title} for torch {torch.__version__} (once, about half a minute) ...")
        draft = os.path.join(scratch, "draft")
        _compile([*compiler, *_flags(recipe), "-o", draft], scratch, recipe)
        os.replace(draft, library)
    manifest = {"version": MANIFEST_VERSION, "sha256": _checksum(library), "table": derived}
    write_atomically(library.with_suffix(".json"), json.dumps(manifest).encode())
    return Build(library, derived)


def headers_folder() -> Path:
    """They are beside the libraries, which conda keeps outside the Python package."""
    in_package = TORCH_FOLDER / "include"
    return (
        in_package
        if (in_package / "ATen").is_dir()
        else (TORCH_FOLDER / "lib/libc10.so").resolve().parents[1] / "include"
    )


def find_compiler(title: str, names: Sequence[str] = ("g++", "c++", "clang++")) -> list[str]:
    chosen = os.environ.get("CXX", "").strip()
    try:
        candidates = [shlex.split(chosen)] if chosen else [[name] for name in names]
    except ValueError:
        candidates = []
    for candidate in candidates:
        if shutil.which(candidate[0]) and (chosen or not _lacks_apple_tools()):
            return candidate
    problem = f"CXX names {chosen!r}, which was not found" if chosen else "none was found"
    raise UsageError(f"{title} needs a C++ compiler once, and {problem}. {how_to_get_a_compiler()}")


def how_to_get_a_compiler() -> str:
    install = "Run `xcode-select --install`" if sys.platform == "darwin" else "Install g++ (`apt-get install g++`)"
    return f"{install}, or set CXX to a compiler."


def _lacks_apple_tools() -> bool:
    """Without them, macOS's compiler commands only open a dialog."""
    return sys.platform == "darwin" and subprocess.run(["xcode-select", "-p"], capture_output=True).returncode != 0


def _flags(recipe: Recipe) -> list[str]:
    return [
        *("-std=c++20", "-shared", "-fPIC", "-pipe", "-pthread"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(_GLIBCXX_USE_CXX11_ABI)}",
        f"-I{headers_folder()}",
        *recipe.arguments,
        *(f"-L{TORCH_FOLDER / 'lib'}", "-lc10", "-ltorch_cpu"),
    ]


def start_compiler(command: Sequence[str], scratch: str) -> subprocess.Popen[bytes]:
    """It ends, and `scratch` is removed, if its `stdin` is closed first."""
    return subprocess.Popen(
        ["/bin/sh", "-c", _SUPERVISOR, scratch, *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "TMPDIR": scratch, "LC_ALL": "C"},
        start_new_session=True,
    )


def complaints_of(compiler: subprocess.Popen[bytes]) -> str | None:
    """Wait for it, and return its output if it failed. A full disk raises OSError."""
    with compiler:
        assert compiler.stdout is not None
        output = compiler.stdout.read().decode(errors="replace")
    if compiler.returncode == 0:
        return None
    for full in ("No space left on device", "Disk quota exceeded", "File size limit exceeded", "File too large"):
        if full in output:
            raise OSError(full)
    return output


def _compile(command: list[str], scratch: str, recipe: Recipe) -> None:
    if (output := complaints_of(start_compiler(command, scratch))) is None:
        return
    lines = [line for line in output.splitlines() if "error" in line] or output.splitlines()
    raise UsageError(
        f"{command[0]} could not compile {recipe.title} for torch {torch.__version__}. {recipe.advice} "
        "The compiler said:\n" + "\n".join(line[:300] for line in lines[:8])
    )
