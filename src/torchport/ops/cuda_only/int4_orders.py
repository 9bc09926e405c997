"""Whose order packed 4-bit weights are in. NVIDIA's and mps's have one shape, and no checkpoint records which it holds.

Weights are known by a sample of their words, which outlasts every copy and changes when they are overwritten.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import place
from torchport.core.messages import say
from torchport.core.runtime import Runtime

NVIDIA, MPS = "NVIDIA", "mps"
_SAMPLED_WORDS = 256
_SAMPLED_WEIGHTS = 2**18
_STANDARD_ERRORS = 6  # by which a correlation must exceed chance


class Orders:
    def __init__(self, runtime: Runtime) -> None:
        self._events = runtime.events
        self._known: dict[int, str] = {}
        self._loaded_from: set[str] = set()  # the devices that this process's checkpoints were saved on
        with runtime.feature("noting where checkpoints were saved"):  # without it, an assumed order is still reported
            wrap(runtime.ledger, *place("_maybe_decode_ascii"), self._noting_devices)

    def note_packed_here(self, packed: Tensor) -> None:
        self._known[_fingerprint(packed)] = NVIDIA

    def order_of(self, packed: Tensor, scales_and_zeros: Tensor, in_rows: Callable[[Tensor], Tensor]) -> str:
        """`in_rows` sorts words that are in NVIDIA's order by row. Those in mps's order are sorted so already."""
        if (key := _fingerprint(packed)) not in self._known:
            self._known[key] = _shown_by_zeros(packed, scales_and_zeros, in_rows) or self._assumed()
        return self._known[key]

    def _assumed(self) -> str:
        order, other = (MPS, NVIDIA) if self._loaded_from == {"mps"} else (NVIDIA, MPS)
        guesses = self._events.substitution(
            "4-bit weights packed in an unknown order", f"read in {order}'s order", "differs", "replaced-op"
        )
        guesses.hit()
        if guesses.count == 1:
            where = f" (at {guesses.file}:{guesses.line})" if guesses.file else ""
            say(
                f"these 4-bit weights do not show whose order they were packed in, and are read in {order}'s{where}. "
                f"If {other}'s kernel packed them, the results are wrong: quantise the model again in this run."
            )
        return order

    def _noting_devices(self, decode: Function) -> Function:
        def decode_and_note(text: Any) -> Any:
            if isinstance(text, str) and (device := text.partition(":")[0]) in ("cuda", "mps"):
                self._loaded_from.add(device)
            return decode(text)

        return decode_and_note


def _fingerprint(packed: Tensor) -> int:
    step = packed.numel() // _SAMPLED_WORDS | 1  # odd, so that it meets every lane and word
    return hash((*packed.shape, *packed.reshape(-1)[::step].tolist()))


def _shown_by_zeros(packed: Tensor, scales_and_zeros: Tensor, in_rows: Callable[[Tensor], Tensor]) -> str | None:
    """A group's weights average about 0, so its mean level follows its zero point, in the right order alone.

    That shows nothing for symmetric quantisation, for few groups, or where both orders put each group in one place.
    """
    if not packed.numel():
        return None
    words = packed[: max(1, _SAMPLED_WEIGHTS // (8 * packed[0].numel()))].cpu().contiguous()
    scales, zeros = scales_and_zeros[:, : 8 * len(words)].cpu().float().transpose(0, 1).flatten(0, 1).unbind(1)
    zero_points = (-zeros / scales).nan_to_num().clamp(-8, 7)
    fits = {}
    for order, sorted_words in ((NVIDIA, in_rows(words)), (MPS, words)):
        pairs = sorted_words.view(torch.uint8).reshape(len(zero_points), -1)
        sums = ((pairs >> 4) + (pairs & 15)).float().sum(1)
        fits[order] = torch.cosine_similarity(sums - sums.mean(), zero_points - zero_points.mean(), 0).item()
    worse, better = sorted(fits, key=fits.__getitem__)
    needed = max(0.5, _STANDARD_ERRORS / len(zero_points) ** 0.5, 2 * fits[worse])
    return better if fits[better] > needed else None
