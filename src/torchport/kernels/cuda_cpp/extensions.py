"""`torch.utils.cpp_extension` of torch 2.9 to 2.16: CUDA sources are built for the CPU. Others are left to torch."""

from __future__ import annotations

import importlib.util
import inspect
import os
import shutil
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import place
from torchport.core.errors import NotPortableError, UsageError, not_portable
from torchport.core.messages import say
from torchport.core.runtime import Runtime
from torchport.gpus.cuda_version import cuda_version
from torchport.kernels.cuda_cpp.packages import has_cuda_file, patch_setuptools_classes

TOOLKIT = Path(__file__).with_name("toolkit")


def patch_cpp_extension(runtime: Runtime, cpp_extension: ModuleType) -> None:
    _show_a_toolkit(runtime, cpp_extension)
    patch_setuptools_classes(runtime.ledger, cpp_extension)
    loaded = _Loaded()

    def building_for_the_host(original: Function) -> Function:
        def compile_and_load(*args: Any, **kwargs: Any) -> Any:
            try:
                given = inspect.signature(original).bind(*args, **kwargs).arguments
            except TypeError:  # callers tell torch's releases apart by the wording of Python's own error
                return original(*args, **kwargs)
            if not (given["with_cuda"] or has_cuda_file(given["sources"])):
                return original(*args, **kwargs)
            if given["is_standalone"]:
                raise not_portable(
                    f"{given['name']!r} is a CUDA program of its own, which cannot be built for the CPU",
                    "Build it as an extension, without is_standalone.",
                )
            try:
                return loaded.load(given)
            except (NotPortableError, UsageError) as error:
                from torchport.kernels.cuda_cpp.failed_builds import go_on_without

                if not given["is_python_module"] or (unbuilt := go_on_without(runtime, given["name"], error)) is None:
                    raise
                say(f"taking the program's own path without CUDA, because {str(error).removeprefix('torchport: ')}")
                return _importable(unbuilt)

        return compile_and_load

    # `load` and `load_inline` both end here, and some libraries call it themselves.
    wrap(runtime.ledger, *place("_jit_compile"), building_for_the_host)


def _show_a_toolkit(runtime: Runtime, cpp_extension: ModuleType) -> None:
    """Build scripts insist on CUDA_HOME, and compare `nvcc --version` with torch's version of CUDA."""
    ledger = runtime.ledger
    ledger.set(cpp_extension, "CUDA_HOME", str(TOOLKIT))
    ledger.set_item(os.environ, "_TORCHPORT_CUDA_VERSION", cuda_version())
    if shutil.which("nvcc") is None:
        ledger.set_item(os.environ, "PATH", os.pathsep.join([os.environ.get("PATH", os.defpath), str(TOOLKIT / "bin")]))


class _Loaded:
    def __init__(self) -> None:
        self._versions: dict[str, list[str]] = {}  # by an extension's name, the digests of its sources so far
        self._modules: dict[Path, ModuleType] = {}

    def load(self, given: dict[str, Any]) -> ModuleType | str:
        from torchport.kernels.cuda_cpp.building.build import Extension, build, digest_of_sources
        from torchport.kernels.cuda_cpp.building.flags import as_a_shell_splits

        folders = [f"-I{folder}" for folder in given["extra_include_paths"] or ()]
        extension = Extension(
            name=given["name"],
            sources=given["sources"],
            cxx_flags=[*folders, *as_a_shell_splits(given["extra_cflags"])],
            nvcc_flags=[*folders, *as_a_shell_splits(given["extra_cuda_cflags"])],
            link_flags=as_a_shell_splits(given["extra_ldflags"]),
        )
        name = self._versioned(extension.name, digest_of_sources(extension))
        library = build(extension._replace(name=name))
        if not given["is_python_module"]:
            torch.ops.load_library(str(library))
            return str(library)
        if library not in self._modules:
            self._modules[library] = _importable(_import(name, library))
        return self._modules[library]

    def _versioned(self, name: str, digest: str) -> str:
        """As in torch, a changed extension gets a new name: pybind11 would otherwise hand back the old module."""
        if digest not in (versions := self._versions.setdefault(name, [])):
            versions.append(digest)
        return f"{name}_v{number}" if (number := versions.index(digest)) else name


def _import(name: str, library: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, library)
    assert spec is not None and spec.loader is not None
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def _importable(module: ModuleType) -> ModuleType:
    """Older pybind11 put each module into `sys.modules`, and StyleGAN imports its own by name after loading it."""
    if module.__name__ not in sys.modules and PathFinder.find_spec(module.__name__) is None:
        sys.modules[module.__name__] = module
    return module
