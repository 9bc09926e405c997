"""Random doubles are drawn on the host, from a state that the device's generator gives.

So seeding, saving and restoring the device's generator work as usual, and the host's own stream does not move.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from torchport.ops.dtypes.float64.refusal import HOST

# The Mersenne Twister's words in the bytes of `get_state()`. A mere seed has 32 bits, so a long sampler would
# repeat whole draws.
_WORDS = slice(24, 24 + 624 * 8)


def generator_following(device: torch.device, generator: torch.Generator | None) -> torch.Generator:
    # In halves, because some devices make their integers from float32.
    high, low = torch.randint(2**16, (2, 624), generator=generator, device=device).to(HOST)
    follower = torch.Generator(HOST)
    state = follower.get_state()
    state[_WORDS] = (high * 2**16 + low).view(torch.uint8)
    return follower.set_state(state)


@contextlib.contextmanager
def host_following(device: torch.device) -> Iterator[None]:
    """For the few ops that take no generator."""
    before = torch.default_generator.get_state()
    torch.default_generator.set_state(generator_following(device, None).get_state())
    try:
        yield
    finally:
        torch.default_generator.set_state(before)
