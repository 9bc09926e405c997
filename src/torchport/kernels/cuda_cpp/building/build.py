"""Building one extension, and the libraries that it needs in order to run."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from torchport.compat import native_build
from torchport.core.errors import NotPortableError, not_portable
from torchport.kernels.cuda_cpp import engine, stamps
from torchport.kernels.cuda_cpp.building.builder import LIBRARY, Builder
from torchport.kernels.cuda_cpp.building.cache import FOLDER, Cache, CompilerFailed, digest_of
from torchport.kernels.cuda_cpp.building.flags import link_flags, read_flags, with_nvccs_environment
from torchport.kernels.cuda_cpp.building.sources import CUDA_SUFFIXES, Files, Unit
from torchport.kernels.cuda_cpp.building.toolchain import Toolchain, find_toolchain

_SHOWN_LINES = 8
_WORTH_SHOWING = re.compile(r"error: |required from here|undefined|duplicate symbol|multiple definition|cannot find")


class Extension(NamedTuple):
    name: str  # the value of TORCH_EXTENSION_NAME
    sources: Sequence[str | os.PathLike[str]]
    cxx_flags: Sequence[str] = ()  # one word each
    nvcc_flags: Sequence[str] = ()
    link_flags: Sequence[str] = ()
    root: Path | None = None  # messages name files relative to this


def build(extension: Extension, toolchain: Toolchain | None = None) -> Path:
    """The library, in the cache. Raises `NotPortableError` if the sources do not compile."""
    title = f"the CUDA extension {extension.name!r}"
    tools = toolchain or find_toolchain(title)
    # The linker keeps the first copy of an inline function, which should be an optimised one.
    units = sorted(_units(extension, tools), key=lambda unit: not unit.is_optimised)
    uses_torch, links_torch = any(unit.uses_torch for unit in units), any(unit.mentions_torch for unit in units)

    def steps(builder: Builder) -> Path:
        objects = [builder.compiled(unit, extension.name) for unit in units]
        linked = builder.link(title, objects, link_flags(extension.link_flags), links_torch, stamps.current())
        if not builder.has(linked):
            # The files without torch are compiled while its headers are.
            early = [step for step, unit in zip(objects, units, strict=True) if not unit.uses_torch]
            late = [step for step in objects if step not in early] + [builder.calls()] * uses_torch
            builder.finish_all([*[builder.precompiled()] * uses_torch, *early, builder.runtime(), *late], title)
        return builder.finish(linked) / LIBRARY

    return _with_builder(tools, title, steps)


def build_source(name: str, source: str, nvcc_flags: Sequence[str] = ()) -> Path:
    """As `build`, for one CUDA source that is given as text. Messages call it NAME.cu."""
    file, content = f"{name}.cu", source.encode(errors="surrogateescape")

    def write(folder: Path) -> Path:
        cache = Cache(folder)
        entry = cache.place("source", digest_of(file, content))
        return cache.ensure(entry, file, lambda to: (to / file).write_bytes(content))

    root = native_build.in_cache(FOLDER, file, write)
    return build(Extension(name, [root / file], nvcc_flags=nvcc_flags, root=root))


def digest_of_sources(extension: Extension) -> str:
    units = _units(extension, find_toolchain(f"the CUDA extension {extension.name!r}"))
    return digest_of([unit.contents for unit in units], extension.link_flags)


def _units(extension: Extension, toolchain: Toolchain) -> list[Unit]:
    files = Files(toolchain.system_folders, extension.root)
    flags = {False: read_flags(extension.cxx_flags), True: read_flags(with_nvccs_environment(extension.nvcc_flags))}
    sources = map(Path, dict.fromkeys(map(os.path.abspath, extension.sources)))
    return [Unit(source, flags[source.suffix in CUDA_SUFFIXES], files) for source in sources]


def runtime_library(toolchain: Toolchain | None = None) -> Path:
    def steps(builder: Builder) -> Path:
        builder.finish_all([step := builder.runtime()], step.title)
        return step.entry / LIBRARY

    return _with_builder(toolchain or find_toolchain("a CUDA kernel"), "the kernels' runtime", steps)


def calls_library(toolchain: Toolchain | None = None) -> Path:
    def steps(builder: Builder) -> Path:
        if not builder.has(step := builder.calls()):
            builder.finish_all([builder.precompiled(), step], "what CUDA extensions need")
        return step.entry / LIBRARY

    return _with_builder(toolchain or find_toolchain("a CUDA extension"), "what CUDA extensions need", steps)


def _with_builder(toolchain: Toolchain, title: str, steps: Callable[[Builder], Path]) -> Path:
    try:
        return native_build.in_cache(FOLDER, title, lambda folder: steps(Builder(toolchain, Cache(folder))))
    except CompilerFailed as error:
        toolchain.require_cpp20(title)
        raise _failure(title, toolchain, str(error)) from None


def _failure(title: str, toolchain: Toolchain, output: str) -> NotPortableError:
    lines = [line for line in output.splitlines() if _WORTH_SHOWING.search(line)] or output.splitlines()
    said = "".join(f"\n  {line[:400]}" for line in lines[:_SHOWN_LINES]) or " nothing"
    advice = "Write that step with torch operations, or turn off the option that selects the extension."
    reason = f"{explanation} " if (explanation := engine.explain(output)) else ""
    return not_portable(f"{title} does not compile for the CPU", f"{reason}{advice} {toolchain.command[0]} said:{said}")
