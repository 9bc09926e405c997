"""LSTMs with projections, which the fused kernel of mps refuses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torchport.compat.kernels import Kernels, dispatch_key
from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    substitution = runtime.events.substitution("aten::lstm (projections)", "other ops on the device", "same")

    def guarded(present: Callable[..., Any]) -> Callable[..., Any]:
        def kernel(keys: Any, /, *args: Any) -> Any:
            try:
                return present(keys, *args)
            except RuntimeError as error:
                if "LSTM with projections" not in str(error):
                    raise
            substitution.hit()
            return _as_packed_sequence(*args)

        return kernel

    # Above autograd, because the fused kernel's backward has the same limit; and below it, for inference mode.
    kernels, key = Kernels(runtime.ledger), dispatch_key(runtime.device)
    for each in (f"Autograd{key}", key):
        kernels.put_in_front("aten::lstm.input", each, guarded)


def _as_packed_sequence(input: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor], *options: Any) -> Any:
    """The overload for packed sequences is made of ordinary ops on every device but CUDA."""
    *options_of_both, batch_first = options
    sequence = input.transpose(0, 1) if batch_first else input
    steps, batch = sequence.shape[:2]
    batch_sizes = torch.full([steps], batch, dtype=torch.int64, device="cpu")
    output, *final = torch.ops.aten.lstm.data(sequence.flatten(0, 1), batch_sizes, state, weights, *options_of_both)
    output = output.unflatten(0, (steps, batch))
    return output.transpose(0, 1) if batch_first else output, *final
