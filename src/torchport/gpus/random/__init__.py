"""Feeding a draw that runs on the CPU from the device's random stream.

Seeding, saving and restoring the device's generator then work as usual, and the CPU's own stream does not move.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

import torch

from torchport.gpus.random.streams import CudaGenerator, CudaStreams

# The Mersenne Twister's words in the bytes of `get_state()`. All are filled, because the CPU's generator reads only
# 32 bits of a seed, and a long run would then repeat whole draws.
MERSENNE_WORDS = 624
_WORDS = slice(24, 24 + MERSENNE_WORDS * 8)
_SWAPPING = threading.RLock()  # the default generator is one for the process


def host_generator(device: torch.device, generator: torch.Generator | None = None) -> torch.Generator:
    """A new CPU generator, whose whole state is drawn from `generator` or else from the device's default one.

    Under `--rng cuda` it is that generator itself, from which the CPU's kernels can draw inside `drawing_from`.
    """
    streams = CudaStreams.active
    if streams is not None and (own := streams.default if generator is None else CudaGenerator.behind(generator)):
        return own
    # In halves, because some devices make their integers from float32.
    high, low = torch.randint(2**16, (2, MERSENNE_WORDS), generator=generator, device=device).cpu()
    return generator_of_words(high * 2**16 + low)


def generator_of_words(words: torch.Tensor) -> torch.Generator:
    made = torch.Generator("cpu")
    state = made.get_state()
    state[_WORDS] = words.view(torch.uint8)
    return made.set_state(state)


@contextlib.contextmanager
def drawing_from(generator: torch.Generator) -> Iterator[None]:
    """Inside, CPU ops that take no generator draw from this CPU generator, and advance it."""
    if CudaStreams.active is not None and isinstance(generator, CudaGenerator):
        with CudaStreams.active.lending(generator):
            yield
        return
    default = torch.default_generator
    with _SWAPPING:
        before = default.get_state()
        default.set_state(generator.get_state())
        try:
            yield
        finally:
            generator.set_state(default.get_state())
            default.set_state(before)
