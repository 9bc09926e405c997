"""Avoiding the silent bugs that the installed torch is known to have. Only calls that meet a trigger are changed."""

from __future__ import annotations

import functools
from typing import Any

import torch

from torchport.compat import private_names
from torchport.compat.compiler_hints import rather_not_compile
from torchport.compat.kernels import Kernels
from torchport.compat.patching import Function
from torchport.compat.private_names import DisableTorchFunction, _DisableTorchDispatch
from torchport.compat.private_names import _dispatch_has_kernel_for_dispatch_key as has_kernel
from torchport.core.releases import Release, release_of
from torchport.core.runtime import Runtime
from torchport.ops.known_bugs import attention, host_scalars, linear_algebra, strides, values
from torchport.ops.known_bugs.record import Avoidance

AVOIDANCES = (*attention.AVOIDANCES, *linear_algebra.AVOIDANCES, *strides.AVOIDANCES, *values.AVOIDANCES)


def install(runtime: Runtime) -> None:
    if runtime.settings.verify != "off" or runtime.settings.heal:  # these judge the device as it is
        return
    release, kernels = release_of(torch.__version__), Kernels(runtime.ledger)
    by_op: dict[str, list[Avoidance]] = {}
    for each in AVOIDANCES:
        for op in each.ops.split() if each.first <= release <= each.last else ():
            by_op.setdefault(f"aten::{op}", []).append(each)
    for name, avoidances in by_op.items():
        if has_kernel(name, "MPS"):
            kernels.put_in_front(name, "MPS", functools.partial(_guarded, runtime, release, name, avoidances))
    if release <= host_scalars.LAST:
        host_scalars.install(runtime)


def _guarded(runtime: Runtime, release: Release, name: str, avoidances: list[Avoidance], present: Function) -> Function:
    for avoidance in avoidances:
        present = _avoiding(runtime, release, name, avoidance, present)
    return present


def _avoiding(runtime: Runtime, release: Release, name: str, avoidance: Avoidance, present: Function) -> Function:
    row = runtime.events.substitution(f"{name} ({avoidance.bug})", avoidance.replacement, avoidance.grade, "known-bug")
    is_met, probe, may_be_wrong = avoidance.is_met, avoidance.probe if release > avoidance.last_certain else None, True

    @rather_not_compile
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal probe, may_be_wrong
        if may_be_wrong and is_met(*args, **kwargs):
            own = functools.partial(present, keys)
            with DisableTorchFunction(), _DisableTorchDispatch(), private_names._DisableAutocast():
                if (ask := probe) is not None:
                    may_be_wrong, probe = ask(own), None
                if may_be_wrong:
                    row.hit()
                    return avoidance.avoid(own, *args, **kwargs)
        return present(keys, *args, **kwargs)

    return kernel
