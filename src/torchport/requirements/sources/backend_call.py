"""Run as a program in a project's folder: calls one hook of its build backend, for a machine without CUDA.

The arguments are the hook's name, an empty folder, which gets the hook's product and `report.json`, and flags. CUDA's
extensions are left out, except with "keeps-cuda", which is for a process under `torchport run`.
"""

import importlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torchport.requirements.toml_files import read_toml

LEGACY_BACKEND = "setuptools.build_meta:__legacy__"
# Puts the whole folder on the path, as `setup.py develop` did. Projects without __init__.py files rely on that.
EDITABLE_SETTINGS = {"editable_mode": "compat"}


def _hide_cuda() -> None:
    """Make torch answer as on a Mac, except that CUDAExtension succeeds, so that setup.py reaches `setup`."""

    def cuda_extension(name: str, *args: object, **kwargs: object) -> object:
        return importlib.import_module("setuptools").Extension(name, ["left_out.cu"])

    vars(importlib.import_module("torch.utils.cpp_extension")).update(CUDA_HOME=None, CUDAExtension=cuda_extension)


def _portable(setup: Callable[..., object], report: dict[str, list[str]], keeps_cuda: bool) -> Callable[..., object]:
    def portable_setup(**arguments: Any) -> object:
        extensions = arguments.get("ext_modules") or []
        for_cuda = [each for each in extensions if any(str(source).endswith(".cu") for source in each.sources)]
        kept = [each for each in extensions if keeps_cuda or each not in for_cuda]
        needs = arguments.pop("setup_requires", None) or []
        report.update(built=[each.name for each in kept], setup_requires=[needs] if isinstance(needs, str) else needs)
        # CUDA projects replace bdist_wheel with a download of a CUDA wheel.
        unwanted = ("bdist_wheel",) if kept else ("bdist_wheel", "build_ext")
        commands = {
            name: command for name, command in (arguments.get("cmdclass") or {}).items() if name not in unwanted
        }
        return setup(**{**arguments, "ext_modules": kept, "cmdclass": commands})

    return portable_setup


def main(hook: str, out: str, *flags: str) -> None:
    build_system = read_toml(Path("pyproject.toml")).get("build-system", {})
    sys.path[:0] = map(os.path.abspath, build_system.get("backend-path", ()))
    module, _, attribute = build_system.get("build-backend", LEGACY_BACKEND).partition(":")
    report: dict[str, list[str]] = {}
    if os.path.isfile("setup.py"):
        setuptools = importlib.import_module("setuptools")
        vars(setuptools).update(setup=_portable(setuptools.setup, report, "keeps-cuda" in flags))
    if "imports-torch" in flags and "keeps-cuda" not in flags:
        _hide_cuda()
    backend = importlib.import_module(module)
    backend = getattr(backend, attribute) if attribute else backend
    sys.argv[1:] = []
    settings = EDITABLE_SETTINGS if hook == "build_editable" and os.path.isfile("setup.py") else None
    getattr(backend, hook if hasattr(backend, hook) else "build_wheel")(out, settings)
    Path(out, "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
