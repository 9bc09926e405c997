"""Compiling the native part, once for each build of torch, into the user's cache."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch

from torchport.compat.private_names import _GLIBCXX_USE_CXX11_ABI
from torchport.core.errors import UsageError
from torchport.core.files import write_atomically
from torchport.core.messages import say
from torchport.core.releases import how_to_get_a_supported_torch, release_of
from torchport.sim import tables
from torchport.sim.options import TORCH_PROFILES

SOURCES = Path(__file__).with_name("native")
TORCH_FOLDER = Path(torch.__file__).parent
MANIFEST_VERSION = 1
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


class Build(NamedTuple):
    library: Path
    table: tables.Table


def cache_folder() -> Path:
    # Not platformdirs: this runs on Linux only, and also in environments that have nothing but torch.
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "torchport", "sim")


def ensure_built() -> Build:
    """The build in the user's cache or, if that cannot be written, in a private temporary folder."""
    folder = cache_folder()
    try:
        return _built_in(folder)
    except OSError as error:
        problem = f"cannot write the simulator's cache in {folder}: {error.strerror or error}"
    advice = "Set XDG_CACHE_HOME to a writable folder with free space."
    try:
        spare = Path(tempfile.gettempdir(), f"torchport-sim-{os.geteuid()}")
        if not spare.is_symlink():  # in a shared folder, anyone could have planted one
            build = _built_in(spare)
            say(f"{problem}, so {spare} is used. {advice}")
            return build
    except OSError:
        pass
    raise UsageError(f"{problem}. {advice}")


def _built_in(folder: Path) -> Build:
    library = folder / f"mps-{_fingerprint()}.so"
    _make_private(folder)
    if build := _finished(library):
        return build
    with open(folder / "lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("waiting for another process to compile the simulated Mac ...")
            fcntl.flock(lock, fcntl.LOCK_EX)
        return _finished(library) or _build(library)


def _fingerprint() -> str:
    binary = TORCH_FOLDER / "lib" / "libtorch_cpu.so"
    size = binary.stat().st_size if binary.exists() else 0
    digest = hashlib.sha256(repr((torch.__version__, torch.version.git_version, size, os.uname().machine)).encode())
    for source in [*sorted(SOURCES.glob("*.h")), SOURCES / "sim.cpp", Path(tables.__file__)]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:20]


def _make_private(folder: Path) -> None:
    """Code is loaded from this folder, so nobody else may be able to write to it."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.stat()
    if status.st_uid not in (os.geteuid(), 0):
        raise UsageError(f"the simulator's cache {folder} belongs to another user. Set XDG_CACHE_HOME to your own.")
    if status.st_mode & 0o022:
        folder.chmod(0o700)
        for planted in folder.glob("mps-*"):
            planted.unlink(missing_ok=True)


def _finished(library: Path) -> Build | None:
    """The manifest is written last. A library that does not match it is damaged, and is built again."""
    try:
        manifest = json.loads(library.with_suffix(".json").read_bytes())
        if (manifest["version"], manifest["sha256"]) == (MANIFEST_VERSION, _checksum(library)):
            return Build(library, tables.Table(**manifest["table"]))
    except (OSError, ValueError, LookupError, TypeError):
        pass
    return None


def _checksum(library: Path) -> str:
    return hashlib.sha256(library.read_bytes()).hexdigest()


def _build(library: Path) -> Build:
    compiler, table = _compiler(), _installed_table()
    for abandoned in library.parent.glob("scratch-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=library.parent, ignore_cleanup_errors=True) as scratch:
        say(f"compiling the simulated Mac for torch {torch.__version__} (once, about half a minute) ...")
        draft = os.path.join(scratch, "draft")
        _compile([*compiler, *_flags(), "-o", draft], scratch)
        os.replace(draft, library)
    manifest = {"version": MANIFEST_VERSION, "sha256": _checksum(library), "table": table._asdict()}
    write_atomically(library.with_suffix(".json"), json.dumps(manifest).encode())
    return Build(library, table)


def _installed_table() -> tables.Table:
    path = TORCH_FOLDER.with_name("torchgen") / tables.FUNCTIONS_FILE
    if not path.is_file() or not (_headers() / "ATen").is_dir():
        raise UsageError(
            f"the torch in {TORCH_FOLDER} lacks its C++ headers or its list of ops, which the simulated Mac is built "
            "from. Install torch from an official wheel."
        )
    return tables.derive(path.read_text(encoding="utf-8"))


def _headers() -> Path:
    """They are beside the libraries, which conda keeps outside the Python package."""
    in_package = TORCH_FOLDER / "include"
    return (
        in_package
        if (in_package / "ATen").is_dir()
        else (TORCH_FOLDER / "lib/libc10.so").resolve().parents[1] / "include"
    )


def _compiler() -> list[str]:
    chosen = os.environ.get("CXX", "").strip()
    try:
        candidates = [shlex.split(chosen)] if chosen else [["g++"], ["c++"], ["clang++"]]
    except ValueError:
        candidates = []
    for candidate in candidates:
        if shutil.which(candidate[0]):
            return candidate
    problem = f"CXX names {chosen!r}, which was not found" if chosen else "none was found"
    raise UsageError(
        f"the simulated Mac needs a C++ compiler once, and {problem}. "
        "Install g++ (`apt-get install g++`), or set CXX to a compiler."
    )


def _flags() -> list[str]:
    return [
        *("-O1", "-std=c++20", "-shared", "-fPIC", "-fvisibility=hidden", "-pipe", "-pthread", "-w", "-s", "-DNDEBUG"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(_GLIBCXX_USE_CXX11_ABI)}",
        f"-DSIM_TORCH_VERSION={'{}{:03}'.format(*release_of(torch.__version__))}",
        f"-I{_headers()}",
        str(SOURCES / "sim.cpp"),
        *(f"-L{TORCH_FOLDER / 'lib'}", "-lc10", "-ltorch_cpu"),
    ]


def _compile(command: list[str], scratch: str) -> None:
    with subprocess.Popen(
        ["/bin/sh", "-c", _SUPERVISOR, scratch, *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "TMPDIR": scratch, "LC_ALL": "C"},
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read().decode(errors="replace")
    if process.returncode == 0:
        return
    for full in ("No space left on device", "Disk quota exceeded", "File size limit exceeded", "File too large"):
        if full in output:
            raise OSError(full)
    lines = [line for line in output.splitlines() if "error" in line] or output.splitlines()
    advice = "It needs C++20 (g++ 11 or later); set CXX to choose a compiler."
    if release_of(torch.__version__) > release_of(TORCH_PROFILES[-1]):
        advice = (
            f"The simulator knows releases up to {TORCH_PROFILES[-1]}, and this one's C++ interface has probably "
            f"changed. {how_to_get_a_supported_torch()}"
        )
    raise UsageError(
        f"{command[0]} could not compile the simulated Mac for torch {torch.__version__}. {advice} The compiler said:\n"
        + "\n".join(line[:300] for line in lines[:8])
    )
