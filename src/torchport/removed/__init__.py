"""Names and arguments that Python, torch, torchvision, numpy and setuptools have removed, brought back."""

from __future__ import annotations

import functools
from types import ModuleType

from torchport.removed import attributes, dataclass_defaults, local_rank, modules
from torchport.removed.catalog import WITH_TORCH, WITHOUT_TORCH, Catalog
from torchport.removed.records import Process, resolve

# Changes that take more than a record: the module to wait for, and a function of the process and that module.
_PATCHES = (
    ("torch", ".linalg:install"),
    ("torch.serialization", ".checkpoints:install"),
    ("torch.optim.adam", ".optimizers:install"),
    ("torch.optim.lr_scheduler", ".schedulers:install"),
    ("torch.utils.data.sampler", ".samplers:install"),
    ("torchvision.io", ".video_names:install"),
)


def install(runtime: Process) -> None:
    from torchport.removed import arguments

    install_without_torch(runtime)
    _install_catalog(runtime, WITH_TORCH)
    arguments.install(runtime)
    for module, patch in _PATCHES:
        runtime.on_import(module, functools.partial(_apply, runtime, patch))


def install_without_torch(process: Process) -> None:
    """The part that a program may need before it imports torch."""
    _install_catalog(process, WITHOUT_TORCH)
    local_rank.install(process)
    process.on_import("dataclasses", functools.partial(dataclass_defaults.install, process))


def _install_catalog(process: Process, catalog: Catalog) -> None:
    attributes.install(process, catalog.names)
    modules.RemovedModules(process.events, catalog.modules).install(process.ledger)


def _apply(process: Process, patch: str, module: ModuleType) -> None:
    resolve(patch)(process, module)
