"""LSTMs with projections, which the fused kernel of mps refuses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchport.backends.mps.errors import retry_on
from torchport.compat.kernels import Kernels, dispatch_key
from torchport.compat.patching import Function
from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    substitution = runtime.events.substitution(
        "aten::lstm (projections)", "other ops on the device", "same", "replaced-op"
    )

    def by_other_ops(_: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        substitution.hit()
        return as_packed_sequence(*args[1:])  # the first is the dispatch key set

    # Above autograd, because the fused kernel's backward has the same limit; and below it, for inference mode.
    kernels, key = Kernels(runtime.ledger), dispatch_key(runtime.device)
    for each in (f"Autograd{key}", key):
        kernels.put_in_front("aten::lstm.input", each, retry_on("lstm-projections", by_other_ops))


def as_packed_sequence(input: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor], *options: Any) -> Any:
    """The overload for packed sequences is made of ordinary ops on every device but CUDA."""
    *options_of_both, batch_first = options
    sequence = input.transpose(0, 1) if batch_first else input
    steps, batch = sequence.shape[:2]
    batch_sizes = torch.full([steps], batch, dtype=torch.int64, device="cpu")
    output, *final = torch.ops.aten.lstm.data(sequence.flatten(0, 1), batch_sizes, state, weights, *options_of_both)
    output = output.unflatten(0, (steps, batch))
    return output.transpose(0, 1) if batch_first else output, *final
