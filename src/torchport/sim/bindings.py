"""The parts of torch's Python interface that are compiled only on a Mac."""

from __future__ import annotations

import hashlib
from typing import Any, NoReturn

import torch

from torchport.compat import mps_bindings
from torchport.compat.private_names import _C, DisableTorchFunction, _DisableFuncTorch, _DisableTorchDispatch
from torchport.core.errors import not_portable
from torchport.core.releases import release_of
from torchport.sim import streams
from torchport.sim.machine import Machine

_CORES = 10


def install(machine: Machine) -> None:
    setattr(_C, mps_bindings.HAS_MPS, True)
    setattr(_C, mps_bindings.CHIP_NAME, lambda: chip_name(machine.options.bugs))
    setattr(_C, mps_bindings.CORE_COUNT, lambda: _CORES)
    for name in mps_bindings.CAPTURE_QUERIES:
        setattr(_C, name, lambda: False)
    for name in mps_bindings.METAL_ONLY:
        setattr(_C, name, _needs_metal)
    installed = release_of(torch.__version__)
    if installed >= (2, 15):
        streams.install()
        setattr(_C, mps_bindings.WAIT_FOR_BUFFERS, lambda addresses: False)  # nothing is ever pending
    if installed >= (2, 16):
        setattr(_C, mps_bindings.SLEEP, lambda cycles: None)
        setattr(_C, mps_bindings.HAS_PERFORMANCE_PRIMITIVES, lambda: machine.profile.macos >= (26, 2))
    _allow_storages()
    forget_answers()


def chip_name(bugs: tuple[str, ...]) -> str:
    """Each set of bugs is another machine, so that what is remembered about one is not applied to another."""
    variant = f", variant {hashlib.sha256(' '.join(sorted(bugs)).encode()).hexdigest()[:8]}" if bugs else ""
    return f"Apple M2 (simulated{variant})"


def forget_answers() -> None:
    for function in vars(torch.backends.mps).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


def _needs_metal(*_: Any) -> NoReturn:
    raise not_portable("the simulated Mac has no Metal, so no shaders or captures", "Test this part on a real Mac.")


def _allow_storages() -> None:
    new_on_host = torch.UntypedStorage.__new__

    def __new__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        if device is None or torch.device(device).type != "mps":
            return new_on_host(cls, *args, **kwargs)
        has_content = bool(args) and hasattr(args[0], "__len__")
        size = len(args[0]) if has_content else args[0] if args else 0
        with DisableTorchFunction(), _DisableTorchDispatch(), _DisableFuncTorch():
            storage = torch.ops.aten.empty([size], dtype=torch.uint8, device=torch.device("mps")).untyped_storage()
            return storage.copy_(new_on_host(cls, *args)) if has_content else storage

    torch.UntypedStorage.__new__ = staticmethod(__new__)  # type: ignore[method-assign,assignment]
