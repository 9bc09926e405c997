"""The steps of a build: torch's headers, each source, our own two libraries, and the link."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import NamedTuple

from torchport.core.messages import say
from torchport.kernels.cuda_cpp import engine
from torchport.kernels.cuda_cpp.building import torch_headers
from torchport.kernels.cuda_cpp.building.cache import Cache, CompilerFailed, digest_of
from torchport.kernels.cuda_cpp.building.flags import linked_files
from torchport.kernels.cuda_cpp.building.sources import Unit, mend_copies
from torchport.kernels.cuda_cpp.building.toolchain import NATIVE, Toolchain

LIBRARY, _OBJECT, _FAILURE = "library.so", "object.o", "failure.txt"
_OUR_OWN_CODE = "-fno-sanitize=all"  # the engine's checks are for kernels, and their handlers are not linked here
_WHOLE = "-DTORCHPORT_WHOLE_TORCH"
_BYTES_PER_COMPILER = 2 * 2**30
# These may pass another time, so they are not remembered.
_PASSING_FAILURE = re.compile(
    r"file not found|No such file|Killed|signal|out of memory|Cannot allocate|PCH|precompiled"
    r"|No space left|quota exceeded|Permission denied|Too many open files"
)


class Step(NamedTuple):
    entry: Path  # in the cache
    title: str
    fill: Callable[[Path], object]


class Builder:
    def __init__(self, toolchain: Toolchain, cache: Cache) -> None:
        self._tools, self._cache = toolchain, cache
        ours = sorted([*NATIVE.glob("*/*.h"), *Path(__file__).parent.glob("*.py")])  # these choose flags and edit too
        self._ours = digest_of(engine.fingerprint(), _digests_of(*ours))
        self._torch = digest_of(toolchain.torch_identity, toolchain.system_folders, torch_headers.fingerprint())

    def _step(self, kind: str, title: str, key: object, fill: Callable[[Path], object]) -> Step:
        return Step(self._cache.place(kind, digest_of(self._tools.identity, key)), title, fill)

    def has(self, step: Step) -> bool:
        return self._cache.has(step.entry)

    def finish(self, step: Step) -> Path:
        return self._cache.ensure(*step)

    def finish_all(self, steps: Sequence[Step], title: str) -> None:
        """On all cores, saying how far it has got. The first failure ends the others."""
        if not (steps := [step for step in steps if not self.has(step)]):
            return
        self._cache.remove_unused()
        say(f"compiling {title} for the CPU with {self._tools.command[0]} (once) ...")
        started, done = time.monotonic(), []

        def finish(step: Step) -> None:
            self.finish(step)
            done.append(step)
            say(f"  [{len(done)}/{len(steps)}] {step.title} ({time.monotonic() - started:.0f} s)")

        with ThreadPoolExecutor(_compilers_at_once()) as pool:
            try:
                for ended in wait([pool.submit(finish, step) for step in steps], return_when=FIRST_EXCEPTION).done:
                    ended.result()
            except BaseException:
                self._cache.cancel()
                raise

    def _compile(self, scratch: Path, *arguments: object) -> None:
        self._cache.run([*self._tools.command, *self._tools.flags, *arguments], scratch)

    def _link(self, scratch: Path, *arguments: object) -> None:
        """Without the compiler's flags, some of which would bring in a sanitizer's library."""
        self._cache.run([*self._tools.command, *arguments, "-o", scratch / LIBRARY], scratch)

    def runtime(self) -> Step:
        """The engine, which is loaded globally."""
        sources = [*engine.RUNTIME_SOURCES, NATIVE / "gate.cpp"]
        key = engine.fingerprint(), _digests_of(*sources), _OUR_OWN_CODE

        def fill(to: Path) -> None:
            for source in sources:
                self._compile(to, _OUR_OWN_CODE, "-c", source, "-o", to / f"{source.stem}.o")
            self._link(to, *sorted(to.glob("*.o")), *self._tools.link_flags(with_torch=False))

        return self._step("runtime", "the kernels' runtime", key, fill)

    def calls(self) -> Step:
        source, linking = NATIVE / "calls.cpp", self._tools.link_flags(with_torch=True)

        def fill(to: Path) -> None:
            self._compile(to, *self._with_torch(), _OUR_OWN_CODE, "-c", source, "-o", to / _OBJECT)
            self._link(to, to / _OBJECT, *linking)

        return self._step("calls", "the link to torch", [self._torch, _digests_of(source, NATIVE / "memory.h")], fill)

    def precompiled(self) -> Step:
        def fill(to: Path) -> None:
            # Otherwise clang instantiates torch's templates again for each file, and minds the headers' dates.
            for_clang = ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp"] * self._tools.is_clang
            header = self._edited_headers() / torch_headers.PRECOMPILED
            self._compile(to, *self._torch_folders(), *for_clang, "-x", "c++-header", header, "-o", to / "torch.h.gch")
            (to / "torch.h").write_text(f"#include <{torch_headers.PRECOMPILED}>\n")  # if g++ cannot use the other

        return self._step("torch", "torch's headers, for all extensions", self._torch, fill)

    def _edited_headers(self) -> Path:
        fill = partial(torch_headers.write_edited, self._tools.torch_headers)
        return self._cache.ensure(self._cache.place("headers", self._torch), "torch's headers", fill)

    def _torch_folders(self) -> list[str]:
        folders = [f"-isystem{folder}" for folder in self._tools.system_folders]
        return [f"-I{self._edited_headers()}", *folders, "-DTORCH_API_INCLUDE_EXTENSION_H"]

    def _with_torch(self) -> list[object]:
        folder = self.finish(self.precompiled())
        if self._tools.is_clang:  # the key has checked all that clang would, and it would refuse another -O
            return [*self._torch_folders(), "-Xclang", "-fno-validate-pch", "-include-pch", folder / "torch.h.gch"]
        return [*self._torch_folders(), "-include", folder / "torch.h"]

    def compiled(self, unit: Unit, extension: str) -> Step:
        macros = [f"-DTORCH_EXTENSION_NAME={extension}"] * unit.mentions("TORCH_EXTENSION_NAME") + unit.macros
        key = self._ours, unit.contents, macros, unit.installed_folders, unit.mentions_torch and self._torch
        failure = self._step("failure", unit.name, key, lambda to: None).entry
        if self._cache.has(failure):
            raise CompilerFailed((failure / _FAILURE).read_text())

        def fill(to: Path) -> None:
            try:
                self._compile_unit(unit, macros, to)
            except CompilerFailed as error:
                # A program with a path of its own should not wait for the same failure at each start.
                if "error: " in (output := str(error)) and not _PASSING_FAILURE.search(output):
                    self._cache.ensure(failure, unit.name, lambda folder: (folder / _FAILURE).write_text(output))
                raise

        return self._step("object", unit.name, key, fill)

    def _compile_unit(self, unit: Unit, macros: Sequence[str], to: Path) -> None:
        (copies := to / "sources").mkdir()
        source = unit.write(copies)
        flags: list[object] = [f"-isystem{folder}" for folder in self._tools.system_folders]
        if unit.uses_torch:
            flags = self._with_torch()
        flags += [*macros, *(f"-idirafter{folder}" for folder in unit.installed_folders), f"-I{NATIVE}"]
        if unit.is_cuda:
            prelude = "torchport_torch/device_code.h" if unit.mentions_torch else engine.PRELUDE
            flags += [*engine.CUDA_FLAGS, "-include", prelude]
        flags += self._tools.zeroing_flags
        if not unit.is_optimised:  # g++ would drop its precompiled header for -O0 or -fno-inline, which change macros
            flags += ["-O0"] if self._tools.is_clang else ["-Og"]
        while True:
            try:
                self._compile(to, *flags, "-c", source, "-o", to / _OBJECT)
                break
            except CompilerFailed as error:
                if mend_copies(copies, output := str(error)):
                    continue
                if not unit.names_whole_torch or _WHOLE in flags or "error: " not in output or engine.explain(output):
                    raise
                flags.append(_WHOLE)
        shutil.rmtree(copies)

    def link(self, title: str, objects: Sequence[Step], flags: Sequence[str], with_torch: bool, stamp: str) -> Step:
        files = [step.entry / _OBJECT for step in objects]
        source, linking = NATIVE / "stamp.cpp", [*flags, *self._tools.link_flags(with_torch)]

        def fill(to: Path) -> None:
            self._compile(to, f'-DTORCHPORT_STAMP="{stamp}"', "-c", source, "-o", to / _OBJECT)
            self._link(to, *files, to / _OBJECT, *linking)

        return self._step("extension", title, [files, linking, stamp, _digests_of(source, *linked_files(flags))], fill)


def _digests_of(*files: Path) -> list[bytes]:
    return [hashlib.sha256(file.read_bytes()).digest() for file in files]


def _compilers_at_once() -> int:
    """MAX_JOBS is torch's own setting for this."""
    if (asked := os.environ.get("MAX_JOBS", "")).isdigit():
        return max(int(asked), 1)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(min(os.cpu_count() or 1, memory // _BYTES_PER_COMPILER), 1)
