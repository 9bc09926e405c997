"""Which of the flags for nvcc, the C++ compiler and the linker still mean something here."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

_OPTION = re.compile(
    r"(?P<define>-D|--define-macro)|(?P<undefine>-U|--undefine-macro)|(?P<folder>-I|-isystem|--include-path)"
    r"|(?P<header>-include|--pre-include)"
)
_FOR_THE_HOST_COMPILER = re.compile(r"(-Xcompiler|--compiler-options)(=|$)")
_RELOCATABLE = re.compile(r"(?<!\S)((-rdc|--relocatable-device-code)[= ]+true|-dc|--device-c)(?!\S)")
# These are ours to set, because torch's headers are compiled once for all extensions.
_IGNORED_MACROS = ("_GLIBCXX_USE_CXX11_ABI", "Py_LIMITED_API", "TORCH_API_INCLUDE_EXTENSION_H", "TORCH_EXTENSION_NAME")
_PROVIDED = re.compile(
    r"-l(cu(da|blas|dnn|fft|rand|solver|sparse)\w*|nv\w+|nccl|c10\w*|torch(_cpu|_cuda|_python)?|gomp|stdc\+\+|rt)"
)


class Flags(NamedTuple):
    macros: list[str]  # "-DNAME=1" or "-UNAME", in order
    folders: list[str]
    headers: list[str]  # to be included first
    is_relocatable: bool = False  # device code is linked across files
    is_hasty: bool = False  # the project prefers a quick build to quick code


def read_flags(given: Iterable[str]) -> Flags:
    """All others tune the code or choose a GPU."""
    every = list(_with_host_options(iter(given)))
    levels = [word for word in every if re.fullmatch(r"-O\w*", word)]
    flags, words = Flags([], [], [], bool(_RELOCATABLE.search(" ".join(every))), levels[-1:] == ["-O0"]), iter(every)
    for word in words:
        if not (option := _OPTION.match(word)):
            continue
        value = word[option.end() :].removeprefix("=").strip() or next(words, "")
        if option["folder"]:
            flags.folders.append(value)
        elif option["header"]:
            flags.headers.append(value)
        elif value.partition("=")[0] not in _IGNORED_MACROS:
            flags.macros.append(("-D" if option["define"] else "-U") + value)
    return flags


def as_a_shell_splits(flags: Iterable[str] | None) -> list[str]:
    """`load` joins its flags into one command, so one item may hold several, and quotes are removed."""
    return shlex.split(" ".join(flags or ()))


def with_nvccs_environment(given: Iterable[str]) -> list[str]:
    first, last = (shlex.split(os.environ.get(f"NVCC_{place}_FLAGS", "")) for place in ("PREPEND", "APPEND"))
    return [*first, *given, *last]


def _with_host_options(words: Iterator[str]) -> Iterator[str]:
    for word in words:
        if option := _FOR_THE_HOST_COMPILER.match(word):
            yield from re.split(r"[\s,]+", word[option.end() :] or next(words, ""))
        else:
            yield word


def link_flags(given: Iterable[str]) -> list[str]:
    """Libraries and their folders. NVIDIA's are left out: a use of one has failed to compile already."""
    words, kept = iter(given), []
    for word in words:
        word += next(words, "") if word in ("-l", "-L") else ""
        is_library = word.startswith(("-l", "-L", "-Wl,-rpath")) or re.search(r"\.(a|o|so|dylib)$", word)
        if is_library and not _PROVIDED.fullmatch(word):
            kept.append(word)
    return kept


def linked_files(flags: Sequence[str]) -> list[Path]:
    """The objects and libraries among `link_flags`, and each that an `-l` may mean in a folder of `-L`."""
    folders = [Path(flag[2:]) for flag in flags if flag.startswith("-L")]
    names = [flag[3:] for flag in flags if flag.startswith("-l:")]
    names += [f"lib{flag[2:]}.{kind}" for flag in flags if flag.startswith("-l") for kind in ("a", "so", "dylib")]
    given = [Path(part) for flag in flags for part in (flag.split(",") if flag.startswith("-Wl,") else [flag])]
    return list(filter(os.path.isfile, [*given, *(folder / name for folder in folders for name in names)]))
