"""Patches to installed libraries, one file each. The catalog says which library gets which."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from torchport.catalog import BY_IMPORT_NAME, PACKAGES
from torchport.catalog.libraries import PATCHED_WITHOUT_TORCH
from torchport.core.imports import resolve
from torchport.core.runtime import Runtime
from torchport.removed.records import Process


def install(runtime: Runtime) -> None:
    from torchport.integrations import host_arrays, mps_probes  # some patches serve a process without torch

    instead_of_cuda = runtime.translates and runtime.written_for == "cuda"
    if instead_of_cuda:
        runtime.truthful_lines = functools.partial(_real_device_lines, runtime)
    for package in PACKAGES:
        for name in package.sees_real_device if runtime.translates else ():
            runtime.truthful.add(name)
            runtime.on_import(name, functools.partial(_report_steering, runtime, name))
        for name, patch in [*package.patches_always.items(), *(package.patches.items() if instead_of_cuda else ())]:
            runtime.on_import(name, functools.partial(_apply, runtime, patch))
    with runtime.feature("NumPy conversion of device tensors"):
        host_arrays.install(runtime)
    with runtime.feature("probes for mps"):
        mps_probes.install(runtime)


def install_without_torch(process: Process) -> None:
    for name in PATCHED_WITHOUT_TORCH:
        process.on_import(name, functools.partial(_apply, process, BY_IMPORT_NAME[name].patches[name]))


def _apply(runtime: Process, patch: str, module: ModuleType) -> None:
    resolve(patch)(runtime, module)


def _report_steering(runtime: Runtime, name: str, module: ModuleType) -> None:
    runtime.events.substitution(f"the device that {name} sees", "the real device", "same", "steered-library").hit()


def _real_device_lines(runtime: Runtime, module_globals: dict[str, Any]) -> frozenset[int]:
    from torchport.integrations import mps_probes
    from torchport.kernels.policy import real_device_lines

    return mps_probes.probing_lines(runtime, module_globals) or real_device_lines(runtime, module_globals)
