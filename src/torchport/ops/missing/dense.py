"""Finding the ops that the CPU has and the device lacks, and giving each a kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.kernels import Kernels, dispatch_key, missing_on
from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime

# Collectives are not computations, and the others take weights that are packed for the CPU.
_NOT_FOR_DEVICES = ("c10d::", "mkl::", "mkldnn", "onednn::", "quantized::", "_quantized::", "sparse::")
# Their results are of kinds that only the CPU, CUDA and XPU can hold; see dtypes/host_layouts.
_NOT_FOR_MPS = ("aten::_to_sparse_bs", "aten::_to_sparse_cs", "aten::quantize_per_")


def missing_ops(device: torch.device) -> set[str]:
    left_alone = _NOT_FOR_DEVICES + (_NOT_FOR_MPS if device.type == "mps" else ())
    return {name for name in missing_on(device) if not name.startswith(left_alone)}


def install(runtime: Runtime) -> None:
    kernels, key = Kernels(runtime.ledger), dispatch_key(runtime.device)

    def fill() -> None:
        for name in missing_ops(runtime.device):
            kernels.add(name, key, lazy_kernel(runtime, name))

    def filling_afterwards(load_library: Callable[..., None]) -> Callable[..., None]:
        def load_and_fill(*args: Any, **kwargs: Any) -> None:
            load_library(*args, **kwargs)
            fill()

        return load_and_fill

    # Before the others, because an extension's op may write to arguments that its schema does not mark.
    with runtime.feature("running extensions that have only CPU kernels"):
        from torchport.ops.extensions.loading import stage_extensions

        stage_extensions(runtime, functools.partial(lazy_kernel, runtime))
    fill()
    # This is how torchvision, torchaudio and most compiled extensions bring their ops.
    wrap(runtime.ledger, type(torch.ops), "load_library", filling_afterwards)


def lazy_kernel(runtime: Runtime, name: str, case: str = "", *, only_on_host: bool = False) -> Function:
    """A kernel that imports nothing until it is called."""
    substitute = None

    def kernel(*args: Any, **kwargs: Any) -> Any:
        nonlocal substitute
        if substitute is None:
            from torchport.ops.missing.substitute import Substitute

            substitute = Substitute(runtime, name, case)
        return substitute.on_host(args, kwargs) if only_on_host else substitute(args, kwargs)

    return kernel
