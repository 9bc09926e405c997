"""Under `--rng cuda`: the device's default generator, and each that the program makes, holds CUDA's state."""

from __future__ import annotations

import copyreg
import sys
from typing import Any

import torch

from torchport.compat.patching import replace
from torchport.compat.private_names import _C
from torchport.compat.private_names import Generator as NativeGenerator
from torchport.compat.proxy import proxy_class
from torchport.gpus.random.streams import CudaGenerator, CudaStreams
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    """Call this before anything keeps a method of the backend."""
    ledger, backend, names = redirect.ledger, redirect.backend, redirect.names
    streams = CudaStreams(names.real, redirect.locations, backend.generator)
    ledger.set(CudaStreams, "active", streams)

    def manual_seed(seed: int) -> None:
        streams.default.manual_seed(int(seed))

    def seed() -> None:
        streams.default.seed()

    def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
        streams.default.set_state(new_state)

    def make(device: Any = "cpu") -> CudaGenerator | None:
        is_name = isinstance(device, str | torch.device)
        if names[device] is None:
            names_real = is_name and not backend.is_host and str(device).partition(":")[0] == redirect.real
            if not names_real or redirect.runtime.sees_real_device(sys._getframe(2)):
                return None
        return CudaGenerator.on(
            names.real, torch.device(device) if is_name else torch.device(names.written_for, device)
        )

    ledger.set(backend, "generator", lambda: streams.default)
    ledger.set(backend, "seed", manual_seed)
    ledger.set(backend, "seed_mask", 0)
    proxy = proxy_class(NativeGenerator, make)
    ledger.set(torch, "Generator", proxy)
    # A generator that was pickled on CUDA names the class in `_C`. So do the host's, which must name the other now.
    ledger.set(_C, "Generator", proxy)
    ledger.set_item(copyreg.dispatch_table, NativeGenerator, lambda generator: (proxy, *generator.__reduce__()[1:]))
    if not backend.is_host:  # torch's own code saves and restores the state through the real device's module
        replace(
            ledger,
            [backend.module],
            manual_seed=manual_seed,
            seed=seed,
            get_rng_state=lambda device=None: streams.default.get_state(),
            set_rng_state=set_rng_state,
        )
