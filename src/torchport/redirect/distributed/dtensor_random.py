"""Random ops on a DTensor: shards get different numbers, replicas the same, and all ranks' streams stay in step.

torch does that by moving the offset in CUDA's random state, which other generators lack. Here every rank draws the
same number from its stream, and runs the op with a seed made from that number and its shard's position.
"""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch.distributed.tensor import Partial, Replicate

from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import is_infrastructure
from torchport.compat.private_names import _get_current_dispatch_mode_stack, place
from torchport.core.errors import MissingInternalError
from torchport.gpus.random import MERSENNE_WORDS, drawing_from, generator_of_words
from torchport.gpus.random.streams import CudaGenerator
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    traced = redirect.events.substitution(
        "a compiled random op on a DTensor", "the rank's own stream, so shards may repeat", "differs", "shard-random"
    )

    def is_traced() -> bool:
        if found := torch.compiler.is_compiling() or any(map(is_infrastructure, _get_current_dispatch_mode_stack())):
            traced.hit()
        return found

    def by_offset(original: Function) -> Function:
        def region(tracker: Any, spec: Any, generator: torch.Generator | None = None) -> Any:
            return (
                nullcontext() if is_traced() else original(tracker, spec, CudaGenerator.behind(generator) or generator)
            )

        return region

    ledger = redirect.ledger
    if redirect.runtime.settings.rng != "native":  # the state is CUDA's, so torch's own way works
        wrap(ledger, *place("_distribute_region"), by_offset)
        return

    def for_shard(shard: list[int], generator: torch.Generator | None) -> contextlib.AbstractContextManager[None]:
        return nullcontext() if is_traced() else _seeded_for_shard(redirect, shard, generator)

    def region(tracker: Any, spec: Any, generator: torch.Generator | None = None) -> Any:
        return for_shard(_shard_of(spec), generator) if tracker.distribute_region_enabled else nullcontext()

    def run(shard: list[int], _: None, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        with for_shard(shard, None):
            return op(*args, **kwargs)

    ledger.set(*place("_distribute_region"), region)
    with contextlib.suppress(MissingInternalError):  # newer releases pass two offsets to an op instead, also for mps
        offsets, runner = place("_compute_rng_offsets"), place("run_dtensor_rng_op")
        ledger.set(*offsets, lambda tracker, spec: (_shard_of(spec), None))
        ledger.set(*runner, run)


@contextlib.contextmanager
def _seeded_for_shard(redirect: Redirect, shard: list[int], source: torch.Generator | None) -> Iterator[None]:
    default = redirect.backend.generator()
    # In quarters, because some devices make their integers from float32.
    quarters = torch.randint(2**16, (4,), generator=source or default, device=redirect.names.real).tolist()
    numbers = random.Random(str((quarters, shard)))
    before = default.get_state()
    try:
        if redirect.backend.is_host:  # its generator reads only 32 bits of a seed
            own = generator_of_words(torch.tensor(numbers.getstate()[1][:MERSENNE_WORDS], device="cpu"))
            default.set_state(own.get_state())
            with drawing_from(own):  # for an op that is not known to be the GPU's
                yield
        else:
            default.manual_seed(numbers.getrandbits(63))
            yield
    finally:
        default.set_state(before)


def _shard_of(spec: Any) -> list[int]:
    """This rank's position along each axis of the mesh that splits the tensor."""
    positions = zip(spec.mesh.get_coordinate() or (), spec.placements, strict=False)
    return [position for position, placement in positions if not isinstance(placement, Replicate | Partial)]
