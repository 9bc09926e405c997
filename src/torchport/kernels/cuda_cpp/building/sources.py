"""One source file and the project's headers that it reaches, and their rewritten copies."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchport.kernels.cuda_cpp import engine
from torchport.kernels.cuda_cpp.building.flags import Flags

CUDA_SUFFIXES = (".cu", ".cuh")
_INCLUDE = re.compile(r"""(^\ufeff?[ \t]*\#[ \t]*include[ \t]*|\b__has_include\s*\(\s*)([<"])([^>"\n]+)[>"]""", re.M)
_TORCH = re.compile(r"(torch|ATen|c10|TH|THC|caffe2|pybind11)/.*")
_LIGHT_TORCH = re.compile(r"c10/(macros/.*|util/(Half|BFloat16)\.h)")  # quicker to read than the precompiled header
_WHOLE_TORCH = re.compile(r"torch/(extension|torch|all|script|python)\.h")
_SHIMS = {
    "atomics.h": re.compile(r"ATen/cuda/Atomic\.cuh|ATen/native/cuda/KernelUtils\.cuh|THC/THCAtomics\.cuh"),
    "generator.h": re.compile(
        r"ATen/(cuda/)?CUDAGeneratorImpl\.h|ATen/cuda/(CUDAGraphsUtils|Philox\w+|detail/(Unpack|PhiloxCudaState)Raw)\.\w+"
    ),
    "devices.h": re.compile(
        r"(ATen|c10)/cuda/(CUDA(CachingAllocator|Context|ContextLight|DeviceAssertion|Event|Exception|Functions"
        r"|GraphsC10Utils|Guard|Macros|MiscFunctions|Stream)|ATenCUDAGeneral|Exceptions)\.h|THC?/.*"
    ),
}
_DEVICE_CODE_OF_TORCH = re.compile(r"(ATen|ATen/native|c10)/cuda/.*")  # rewritten as a project's own is
_LOOP = re.compile(r"\b(for|while)\s*\(|__global__")
_LATE_STATIC = re.compile(r"error: static declaration of '(\w+)' follows non-static")
_LATE_TAG = re.compile(r"error: .*abi.tag", re.I)
_OWN_LERP = re.compile(r"error: .*conflicts with.*\n.*\blerp\s*\(")
_INSTALLED_HEADERS = ("/usr/include", "/usr/local/include", "/opt/homebrew/include", f"{sys.prefix}/include")


@dataclass
class _Text:
    """A file whose `#include` lines name the copies, and what they have shown."""

    text: str = ""
    includes: list[Path] = field(default_factory=list)
    of_torch: list[str] = field(default_factory=list)


class Files:
    """Reads and rewrites each file of one extension once."""

    def __init__(self, system_folders: Sequence[Path], root: Path | None) -> None:
        self.system_folders, self._root = system_folders, root
        self.read, self.rewrite = functools.cache(self._read), functools.cache(engine.rewrite)
        self.outline, self.name_of = functools.cache(engine.Outline), functools.cache(self._name_of)

    def _name_of(self, path: Path) -> str:
        """As messages give it. pip builds in a new folder each time, which must not count as a change."""
        return str(path.relative_to(self._root) if self._root and path.is_relative_to(self._root) else path)

    def copy_name(self, path: Path) -> str:
        return hashlib.sha256(os.fsencode(self.name_of(path))).hexdigest()[:10] + re.sub(r"[^\w.]", "_", path.name)

    def _read(self, path: Path, folders: tuple[Path, ...]) -> _Text:
        return self.with_our_includes(path.read_bytes().decode(errors="surrogateescape"), path.parent, folders)

    def with_our_includes(self, text: str, beside: Path, folders: tuple[Path, ...]) -> _Text:
        made = _Text()
        made.text = _INCLUDE.sub(lambda at: at[1] + self._replacement(at[2], at[3], beside, folders, made), text)
        return made

    def _replacement(self, quote: str, name: str, beside: Path, folders: tuple[Path, ...], into: _Text) -> str:
        as_written = f'"{name}"' if quote == '"' else f"<{name}>"
        # A project may bring a copy of cub, which is not used. It may also have a "cuda.h" of its own.
        if _is_the_toolkits(name):
            own = _find(name, [beside]) if quote == '"' and "/" not in name else None
        else:
            own = _find(name, (beside,) * (quote == '"') + folders)
        if own is None and _TORCH.fullmatch(name):
            into.of_torch.append(name)
            if shim := next((shim for shim, names in _SHIMS.items() if names.fullmatch(name)), None):
                return f"<torchport_torch/{shim}>"
            if _WHOLE_TORCH.fullmatch(name):
                return "<torchport_torch/extension.h>"
            if _DEVICE_CODE_OF_TORCH.fullmatch(name):
                own = _find(name, self.system_folders)
        if own is None:
            return as_written
        into.includes.append(own)
        return f'"{self.copy_name(own)}"'


class Unit:
    """Every `#include` is followed, whatever conditions surround it."""

    def __init__(self, source: Path, flags: Flags, files: Files) -> None:
        self.source, self._files, self.macros = source, files, flags.macros
        self.is_cuda = source.suffix in CUDA_SUFFIXES
        self._is_relocatable, self._is_hasty = flags.is_relocatable, flags.is_hasty and not self.is_cuda
        folders = [Path(os.path.abspath(each)) for each in flags.folders]
        self.installed_folders = [folder for folder in folders if str(folder) in _INSTALLED_HEADERS]
        searched = tuple(each for each in folders if each not in self.installed_folders and not self._is_provided(each))
        first = files.with_our_includes("".join(f'#include "{name}"\n' for name in flags.headers), Path.cwd(), searched)
        self._first, waiting, of_torch = first.text, [source, *first.includes], set(first.of_torch)
        self._texts: dict[Path, str] = {}
        while waiting:
            if (path := waiting.pop()) not in self._texts:
                self._texts[path] = (read := files.read(path, searched)).text
                waiting += read.includes
                of_torch.update(read.of_torch)
        self.mentions_torch, self.uses_torch = bool(of_torch), not all(map(_LIGHT_TORCH.fullmatch, of_torch))
        self.names_whole_torch = any(map(_WHOLE_TORCH.fullmatch, of_torch))

    @property
    def name(self) -> str:
        return self._files.name_of(self.source)

    @property
    def contents(self) -> list[object]:
        texts = ((self._files.name_of(path), text) for path, text in self._texts.items())
        return [self._first, self.macros, self._is_relocatable, self._is_hasty, *texts]

    @property
    def is_optimised(self) -> bool:
        """nvcc optimises kernels whatever -O says. Other code gains nothing from it without a loop."""
        return self.is_cuda or (not self._is_hasty and any(map(_LOOP.search, self._texts.values())))

    def mentions(self, word: str) -> bool:
        return any(word in text for text in (*self._texts.values(), *self.macros))

    def write(self, folder: Path) -> Path:
        """Returns the file to compile."""
        for path, text in self._with_linkage().items():
            name = self._files.name_of(path).replace("\\", "\\\\").replace('"', '\\"')
            text = self._files.rewrite(text.removeprefix("\ufeff"), path.suffix in CUDA_SUFFIXES)
            text = engine.with_declared_parameters(text, map(self._files.outline, self._texts.values()))
            copy = folder / self._files.copy_name(path)
            copy.write_bytes(f'#line 1 "{name}"\n{text}\n'.encode(errors="surrogateescape"))
        main = folder / "main.cpp"
        text = f'{self._files.rewrite(self._first, False)}#include "{self._files.copy_name(self.source)}"\n'
        main.write_text(engine.definition_of_file_tag(self.name) + text, "utf-8")
        return main

    def _with_linkage(self) -> dict[Path, str]:
        if not self.is_cuda:
            return self._texts
        paths = list(reversed(self._texts))
        outlines = [self._files.outline(self._texts[path]) for path in paths]
        edited = engine.with_nvccs_linkage(outlines, self._is_relocatable)
        return {path: text or self._texts[path] for path, text in zip(paths, edited, strict=True)}

    def _is_provided(self, folder: Path) -> bool:
        is_toolkit = (folder / "cuda_runtime_api.h").exists()
        return is_toolkit or any(map(folder.is_relative_to, self._files.system_folders))


def mend_copies(copies: Path, compiler_output: str) -> bool:
    """Edits away the errors that nvcc would not have given. Says whether anything changed."""
    # A late `static` that engine/linkage.py did not foresee, as where the parameters have other names.
    names = set(_LATE_STATIC.findall(compiler_output))
    edits = [(rf"\bstatic\b(?=[^;{{}}(#\n]*\s[*&]*{name}\s*\()", "") for name in names]
    if _OWN_LERP.search(compiler_output):  # CUDA's sample helper_math.h has one, and so has C++20's <math.h>
        edits.append((r"(?<!std::)(?<!at::)(?<!torch::)(?<![.>\"])\blerp\b", "lerp_of_the_project"))
    if _LATE_TAG.search(compiler_output):  # after a declaration that a macro hides
        edits.append((rf"(?<!#define ){engine.FILE_TAG} ", ""))
    changed = False
    for copy in copies.iterdir():
        for pattern, replacement in edits:
            text, count = re.subn(pattern.encode(), replacement.encode(), copy.read_bytes())
            if count:
                copy.write_bytes(text)
                changed = True
    return changed


def _find(name: str, folders: Sequence[Path]) -> Path | None:
    return next((Path(os.path.abspath(folder / name)) for folder in folders if os.path.isfile(folder / name)), None)


@functools.cache
def _is_the_toolkits(name: str) -> bool:
    return engine.rewrite(line := f"#include <{name}>\n") != line
