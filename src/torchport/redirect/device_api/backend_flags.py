"""Switches that only mean something on CUDA: kernels, libraries and capturable optimizers."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.patching import Function, replace, wrap
from torchport.compat.private_names import _BlasBackend, _LinalgBackend, current, place
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if not redirect.emulates_cuda or redirect.written_for != "cuda":
        return
    _keep_math_attention(redirect)
    # The foreach ops run everywhere, if only as loops; torch refuses `foreach=True` where they are no faster.
    redirect.ledger.set(*place("_device_has_foreach_support"), lambda device: True)
    replace(
        redirect.ledger,
        [torch.backends.cuda],
        preferred_linalg_library=_preference(_LinalgBackend),
        can_use_flash_attention=lambda params, debug=False: False,
        can_use_efficient_attention=lambda params, debug=False: False,
        can_use_cudnn_attention=lambda params, debug=False: False,
        preferred_blas_library=_preference(_BlasBackend),
    )
    owner, name = place("_get_capturable_supported_devices")
    supported = getattr(owner, name)

    def with_real_device(original: Callable[..., list[str]]) -> Callable[..., list[str]]:
        return lambda supports_xla=True: [*original(supports_xla), real]

    real = redirect.real
    for optimizer in vars(torch.optim).values():  # each optimizer's module has imported it by name
        module = sys.modules.get(getattr(optimizer, "__module__", ""))
        if getattr(module, name, None) is supported:
            wrap(redirect.ledger, module, name, with_real_device)


def _preference(choices: Any) -> Function:
    """A choice between NVIDIA's libraries, none of which is used here. It reads as it was set."""
    by_name = {name.lower(): choice for name, choice in choices.__members__.items()}
    chosen = by_name["default"]

    def prefer(backend: Any = None) -> Any:
        nonlocal chosen
        if isinstance(backend, str) and backend not in by_name:
            raise RuntimeError(f"Unknown input value. Choose from: {', '.join(by_name)}.")
        chosen = chosen if backend is None else by_name.get(backend, backend)
        return chosen

    return prefer


def _keep_math_attention(redirect: Redirect) -> None:
    """A program that allows only CUDA's fused kernels must still find one. The switch reads as it was set."""
    set_math, allowed = current("_set_sdp_use_math"), current("_get_math_sdp_enabled")()
    set_math(True)
    redirect.ledger.defer(lambda: set_math(allowed))

    def allow(enabled: Any) -> None:
        nonlocal allowed
        allowed = bool(enabled)
        if not allowed:
            redirect.events.substitution(
                "CUDA's fused attention kernels", f"{redirect.real}'s own attention", "slower", "attention-kernel"
            ).hit()

    redirect.ledger.set(*place("_set_sdp_use_math"), allow)
    redirect.ledger.set(*place("_get_math_sdp_enabled"), lambda: allowed)
