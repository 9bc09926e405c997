"""Which devices the program believes that the machine has: only the one it was written for."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

import torch

from torchport.compat.patching import per_caller
from torchport.core.runtime import Runtime
from torchport.gpus.cuda_version import cuda_version
from torchport.gpus.names import PORTED
from torchport.gpus.properties import invented_version
from torchport.gpus.visible import gpu_count
from torchport.redirect.context import Redirect

CUDNN_VERSION = 91000


class _PickledByName(ModuleType):
    """cloudpickle sends the modules that a function uses, and knows only those whose class is exactly a module's."""

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)


def install(redirect: Redirect) -> None:
    if not redirect.runtime.translates:
        return
    _answer_for_cuda(redirect.runtime, present=redirect.written_for == "cuda")
    _answer_for_mps(redirect.runtime, present=redirect.written_for == "mps")
    if redirect.real not in PORTED and not redirect.backend.is_host:
        per_caller(redirect.runtime, [redirect.backend.module], is_available=lambda: False, device_count=lambda: 0)


def _answer_for_cuda(runtime: Runtime, present: bool) -> None:
    def count() -> int:
        return gpu_count() if present else 0

    per_caller(
        runtime,
        [torch.cuda],
        is_available=lambda: count() > 0,
        device_count=count,
        is_initialized=lambda: count() > 0,
        is_bf16_supported=lambda including_emulation=True: count() > 0,
        is_tf32_supported=lambda: count() > 0,
    )
    per_caller(runtime, [torch.backends.cuda], is_built=lambda: present)
    cudnn = getattr(torch.backends.cudnn, "m", torch.backends.cudnn)  # the module behind torch's property proxy
    per_caller(
        runtime,
        [cudnn],
        is_available=lambda: present,
        version=lambda: invented_version("cuDNN", CUDNN_VERSION) if present else None,
    )
    _answer_version(runtime, present)
    if present:
        _answer_initialized(runtime)


def _answer_for_mps(runtime: Runtime, present: bool) -> None:
    per_caller(runtime, [torch.backends.mps], is_available=lambda: present, is_built=lambda: present)
    per_caller(runtime, [torch.mps], is_available=lambda: present, device_count=lambda: int(present))


def _answer_version(runtime: Runtime, present: bool) -> None:
    sees_real_device = runtime.sees_real_device
    assigned: dict[str, Any] = {}

    class Version(_PickledByName):
        @property
        def cuda(self) -> Any:
            if sees_real_device(sys._getframe(1)):
                return vars(self)["cuda"]
            if present and not assigned:
                return invented_version("CUDA", cuda_version())
            return assigned.get("cuda")

        @cuda.setter
        def cuda(self, value: Any) -> None:
            assigned["cuda"] = value

    torch.version.__class__ = Version
    runtime.ledger.defer(lambda: setattr(torch.version, "__class__", ModuleType))


def _answer_initialized(runtime: Runtime) -> None:
    """Reversible layers save the GPU's random state only if this flag is set, and otherwise get wrong gradients."""
    sees_real_device, before = runtime.sees_real_device, type(torch.cuda)

    class Cuda(_PickledByName):
        @property
        def _initialized(self) -> bool:
            caller = sys._getframe(1)
            # The compiler reads it only for the program, and its guard must find what was traced.
            is_compiler = str(caller.f_globals.get("__name__")).startswith("torch._dynamo.")
            return vars(self)["_initialized"] if not is_compiler and sees_real_device(caller) else gpu_count() > 0

        @_initialized.setter
        def _initialized(self, value: bool) -> None:
            vars(self)["_initialized"] = value

    torch.cuda.__class__ = Cuda
    runtime.ledger.defer(lambda: setattr(torch.cuda, "__class__", before))
