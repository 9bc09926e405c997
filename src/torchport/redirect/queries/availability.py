"""Which devices the program believes that the machine has: only the one it was written for."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

import torch

from torchport.gpus.cuda_version import shown_cuda_version
from torchport.redirect.context import Redirect

CUDNN_VERSION = 91000


def install(redirect: Redirect) -> None:
    if not redirect.runtime.translates:
        return
    _answer_for_cuda(redirect, present=redirect.written_for == "cuda")
    _answer_for_mps(redirect, present=redirect.written_for == "mps")
    if redirect.real == "xpu":
        redirect.answer_per_caller([torch.xpu], "is_available", lambda: False)
        redirect.answer_per_caller([torch.xpu], "device_count", lambda: 0)


def _answer_for_cuda(redirect: Redirect, present: bool) -> None:
    def count() -> int:
        return redirect.names.count("cuda") if present else 0

    answer = redirect.answer_per_caller
    answer([torch.cuda], "is_available", lambda: count() > 0)
    answer([torch.cuda], "device_count", count)
    answer([torch.cuda], "is_initialized", lambda: count() > 0)
    answer([torch.cuda], "is_bf16_supported", lambda including_emulation=True: count() > 0)
    answer([torch.cuda], "is_tf32_supported", lambda: count() > 0)
    answer([torch.backends.cuda], "is_built", lambda: present)
    cudnn = getattr(torch.backends.cudnn, "m", torch.backends.cudnn)  # the module behind torch's property proxy
    answer([cudnn], "is_available", lambda: present)
    answer([cudnn], "version", lambda: CUDNN_VERSION if present else None)
    _show_version(redirect, present)


def _answer_for_mps(redirect: Redirect, present: bool) -> None:
    answer = redirect.answer_per_caller
    answer([torch.backends.mps], "is_available", lambda: present)
    answer([torch.backends.mps], "is_built", lambda: present)
    answer([torch.mps], "is_available", lambda: present)
    answer([torch.mps], "device_count", lambda: int(present))


def _show_version(redirect: Redirect, present: bool) -> None:
    sees_real_device = redirect.runtime.sees_real_device
    assigned: dict[str, Any] = {}

    class Version(ModuleType):
        @property
        def cuda(self) -> Any:
            if sees_real_device(sys._getframe(1)):
                return vars(self)["cuda"]
            return assigned.get("cuda", shown_cuda_version() if present else None)

        @cuda.setter
        def cuda(self, value: Any) -> None:
            assigned["cuda"] = value

    torch.version.__class__ = Version
    redirect.ledger.defer(lambda: setattr(torch.version, "__class__", ModuleType))
