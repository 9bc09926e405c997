"""`CUDAExtension` and `BuildExtension` in a setup.py."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.core.ledger import Ledger

_MARK = "torchport_is_cuda"  # on an Extension, which may need CUDA's headers without having a .cu file


def has_cuda_file(sources: Iterable[str | os.PathLike[str]]) -> bool:
    return any(os.fspath(source).endswith((".cu", ".cuh")) for source in sources)


def patch_setuptools_classes(ledger: Ledger, cpp_extension: ModuleType) -> None:
    def cuda_extension(name: str, sources: list[str], *args: Any, **kwargs: Any) -> Any:
        others = {key: value for key, value in kwargs.items() if not key.startswith("dlink")}
        extension = cpp_extension.CppExtension(name, sources, *args, **others)
        setattr(extension, _MARK, True)
        return extension

    wrap(ledger, cpp_extension, "CUDAExtension", lambda _: cuda_extension)
    wrap(ledger, cpp_extension.BuildExtension, "build_extensions", _building_cuda_ones)


def _building_cuda_ones(build_extensions: Function) -> Function:
    def build_all(command: Any) -> None:
        every, others = command.extensions, []
        for extension in every:
            if getattr(extension, _MARK, False) or has_cuda_file(extension.sources):
                _build_one(command, extension)
            else:
                others.append(extension)
        command.extensions = others
        try:
            if others:
                build_extensions(command)
        finally:
            command.extensions = every

    return build_all


def _build_one(command: Any, extension: Any) -> None:
    from torchport.kernels.cuda_cpp.building.build import Extension, build

    flags = extension.extra_compile_args or []
    flags = flags if isinstance(flags, dict) else {"cxx": flags, "nvcc": flags}
    macros = [*(command.define or ()), *extension.define_macros]
    common = [f"-I{folder}" for folder in (*extension.include_dirs, *(command.include_dirs or ()))]
    common += [f"-D{name}" if value is None else f"-D{name}={value}" for name, value in macros]
    common += [f"-U{name}" for name in extension.undef_macros]
    linking = [*map(str, extension.extra_objects), *(f"-L{folder}" for folder in extension.library_dirs)]
    linking += [*(f"-Wl,-rpath,{folder}" for folder in extension.runtime_library_dirs), *extension.extra_link_args]
    library = build(
        Extension(
            name=extension.name.rpartition(".")[2],
            sources=extension.sources,
            cxx_flags=[*common, *flags.get("cxx", ())],
            nvcc_flags=[*common, *flags.get("nvcc", ())],
            link_flags=[*linking, *(f"-l{name}" for name in extension.libraries)],
            root=Path.cwd(),
        )
    )
    target = Path(command.get_ext_fullpath(extension.name))
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)  # a process may have the old one loaded
    shutil.copy(library, target)
