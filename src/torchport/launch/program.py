"""Reading PROGRAM: how to start it, and which device it was written for."""

from __future__ import annotations

import os
import re
import shutil
import sys
from importlib.machinery import PathFinder

from torchport.core.errors import UsageError

MAX_SOURCE_BYTES = 4 * 2**20  # a larger script is not read, and counts as written for CUDA
_SCRIPT_SUFFIXES = (".py", ".pyw", ".pyc", ".pyz", ".zip")
_DEVICE_TEXT = re.compile(r"(cuda|mps|nccl)(?::\d*)?|torch\.(cuda|mps)\.\w+")


def resolve_program(program: list[str]) -> list[str]:
    """The command line that runs `program`. Python itself starts Python code, so it behaves as under python."""
    if not program or program in (["-m"], ["-c"]):
        raise UsageError("no program was given. Name a script, `-m module`, `-c code` or a command.")
    first = program[0]
    if first == "-" or first[:2] in ("-m", "-c"):
        return [sys.executable, *program]
    if not first.endswith(_SCRIPT_SUFFIXES) and (command := _find_command(first)):
        return [command, *program[1:]]
    if not os.path.exists(first):
        kind = "script" if first.endswith(_SCRIPT_SUFFIXES) or os.sep in first else "script or command"
        raise UsageError(f"there is no {kind} {first!r}. Check its name and the working directory.")
    if first.endswith(".ipynb"):
        raise UsageError(
            f"{first!r} is a notebook. Use `torchport run jupyter execute FILE`, or `%load_ext torchport`."
        )
    if os.path.isdir(first) and not os.path.exists(os.path.join(first, "__main__.py")):
        raise UsageError(f"{first!r} is a folder without a __main__.py. Name a script in it.")
    return [sys.executable, *program]


def _find_command(name: str) -> str | None:
    # Our own folder comes last, so that `.venv/bin/torchport run torchrun` works without activating the environment.
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)]))


def written_for(program: list[str]) -> str:
    """ "mps" if the program's own code names mps and never CUDA, else "cuda"."""
    return "mps" if devices_named(_own_source(program)) == {"mps"} else "cuda"


def _own_source(program: list[str]) -> bytes:
    for position, word in enumerate(program):
        if word[:2] in ("-c", "-m") and (position == 0 or os.path.basename(program[position - 1]).startswith("python")):
            value = word[2:] or "".join(program[position + 1 : position + 2])
            if word[:2] == "-c":
                return os.fsencode(value)
            scripts = [later for later in program[position + 1 :] if later.endswith(".py")]
            is_runner = value.partition(".")[0] in ("torch", "pytest", "accelerate", "pdb", "cProfile", "coverage")
            return _read(scripts[0] if scripts and is_runner else _module_file(value))
        if word.endswith(".py") or (position == 0 and os.path.isfile(word)):
            return _read(word)
        if position == 0 and os.path.isdir(word):
            return _read(os.path.join(word, "__main__.py"))
    return b""


def _module_file(name: str) -> str:
    """Where `-m name` starts, found without running any package's `__init__`."""
    folders: list[str] | None = ["", *sys.path]
    origin = ""
    for part in [*name.split("."), "__main__"]:
        spec = PathFinder.find_spec(part, folders) if folders and part else None
        if spec is None:
            break
        origin, folders = spec.origin or "", list(spec.submodule_search_locations or [])
    return origin


def _read(path: str) -> bytes:
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > MAX_SOURCE_BYTES:  # a pipe can be read only once
            return b""
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def devices_named(source: bytes) -> set[str]:
    """Which of mps and CUDA the code names, given that it names mps. Comments and prose do not count."""
    if b"mps" not in source:
        return set()
    import ast
    import warnings

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # python will give the script's own warnings
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set()
    words: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            words.add(node.attr.removeprefix("is_"))
        elif isinstance(node, ast.alias | ast.ImportFrom):
            words.update((node.name if isinstance(node, ast.alias) else node.module or "").split("."))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            match = _DEVICE_TEXT.fullmatch(node.value)
            words.add(match[1] or match[2] if match else "")
    return (words & {"mps"}) | ({"cuda"} if words & {"cuda", "cudnn", "nccl"} else set())
