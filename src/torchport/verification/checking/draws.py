"""The evidence on one random op, gathered across its calls."""

from __future__ import annotations

import hashlib
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchport.host import HOST
from torchport.verification.checking.calls import Call
from torchport.verification.checking.distributions import NEIGHBOURS, Draw, draw_of
from torchport.verification.checking.memory import bytes_of
from torchport.verification.checking.random_ops import Source
from torchport.verification.checking.repetition import UNLIKELY, repetition, surprise
from torchport.verification.checking.tally import Points, Tally, points_of, steps_between
from torchport.verification.checking.verdicts import Verdict, excerpt, worst_of, wrong

MAX_CALLS = 1000  # that are pooled or remembered; then it starts again, so that a fault that comes late is not diluted
FEW = 256  # elements, below which a draw cannot be judged apart from the other calls
SUSPICIOUS = 0.5  # of the evidence needed: small draws gather it slowly, so calls of verify's own may supply the rest
COMPARED = 1024  # leading elements, by which two draws are told apart
# Not one that a program would choose: a kernel that falls back to the CPU would then draw our own numbers.
SEED = 0x9E3779B9


class Earlier(NamedTuple):
    number: int  # of the call
    cells: tuple[Tensor, Tensor] | None  # of its leading elements, if it is continuous


class Evidence:
    def __init__(self) -> None:
        self._generator = torch.Generator(HOST).manual_seed(SEED)
        self._calls, self._has_doubted_seed = 0, False
        self._start_again()

    def _start_again(self) -> None:
        self._tally, self._steps = Tally(), Tally()
        self._by_noise: dict[bytes, Earlier] = {}
        self._by_state: dict[bytes, tuple[bytes, bytes]] = {}  # digests of the arguments and of the noise
        self._last: Earlier | None = None
        self._streak, self._streak_start = 0.0, 0
        self._has_suspected = False

    def judge(self, call: Call, results: list[Tensor], source: Source) -> Verdict:
        """`call` and `results` are on the host."""
        self._calls += 1
        if (draw := draw_of(call, results, SEED + self._calls)) is None:
            return Verdict(0.0)
        if self._tally.calls >= MAX_CALLS or len(self._by_noise) >= MAX_CALLS:
            self._start_again()
        leading = torch.arange(min(draw.noise.numel(), COMPARED), device=HOST)
        noise, arguments = _digest(draw.noise.take(leading)), _digest_of_arguments(call)
        before = self._by_state.get(source.state)
        self._by_state[source.state] = arguments, noise
        is_different = before is not None and before[0] == arguments and before[1] != noise
        if is_different and source.is_repeatable and not self._has_doubted_seed:
            self._has_doubted_seed = True
            text = "the same random state gave another draw, so a seed does not repeat it"
            verdict = wrong("random", text, calls=2, needs_repeat=source.has_moved or not source.is_given, claim="seed")
        elif before and source.has_moved:  # seeded again, or restored as checkpointing does: this is no new draw
            return Verdict(0.0)
        else:
            now = Earlier(self._calls, None)
            verdict = self._same_noise(draw, leading, noise, now) or self._distribution(draw, source)
        if verdict.problem is None:
            return verdict
        if verdict.ratio > 1:  # a suspicion that does not repeat may still grow into proof
            self._start_again()
        return verdict._replace(problem=verdict.problem._replace(actual=excerpt(results[0])))

    def _same_noise(self, draw: Draw, leading: Tensor, noise: bytes, now: Earlier) -> Verdict | None:
        if text := repetition(draw):
            return wrong("random", text, needs_repeat=True, claim="rows")
        match, last = self._by_noise.get(noise), self._last
        # A match with the last call was named beforehand. Any other is one of many that might have come about.
        evidence = surprise(draw, leading) - math.log(len(self._by_noise)) * (match is not last) if match else 0.0
        self._last = self._by_noise[noise] = now
        if draw.is_continuous:  # the same noise may come with another shape, mean or spread
            low, high = draw.cells(leading[:64])
            self._last = self._by_noise[noise] = now._replace(cells=(low - draw.slack, high + draw.slack))
            if match is None and last is not None and last.cells is not None:
                count = min(len(low), len(last.cells[0]))
                (low, high), (least, most) = ([each[:count] for each in pair] for pair in ((low, high), last.cells))
                if ((low <= most) & (high >= least)).all():
                    match, evidence = last, -float((2 * (high - low) + most - least).clamp(max=1).log().sum())
        # A small draw can repeat by chance, but not call after call.
        if match is None or evidence <= 0:
            self._streak = 0.0
            return None
        self._streak_start = self._streak_start if self._streak else match.number
        self._streak += evidence
        if self._streak <= UNLIKELY:
            return None
        text = "it drew the same noise as an earlier call, although the random state was not set back"
        return wrong("random", text, calls=now.number - self._streak_start + 1, needs_repeat=True, claim="calls")

    def _distribution(self, draw: Draw, source: Source) -> Verdict:
        points = points_of(draw, self._generator)
        verdict = self._pool(self._tally, points, "values", source)
        if verdict.problem or len(points.low) < NEIGHBOURS:
            return verdict
        return worst_of([verdict, self._pool(self._steps, steps_between(points), "steps between neighbours", source)])

    def _pool(self, pooled: Tally, points: Points, what: str, source: Source) -> Verdict:
        tallies = [pooled] if pooled.add(points) else []
        if len(points.low) >= FEW and pooled.calls > 1:
            tallies.insert(0, alone := Tally())
            alone.add(points)
        ratio = 0.0
        for tally in tallies:
            score, text = tally.implausibility(what)
            is_suspect = SUSPICIOUS < score <= 1 and len(points.low) < FEW and not self._has_suspected
            if score > 1 or is_suspect:
                self._has_suspected |= is_suspect
                is_pooled, claim = tally.calls > 1, "neighbours" * (pooled is self._steps)
                text = f"over {tally.calls:,} calls, {text}" if is_pooled else text
                # After a rewind, draws of other lengths may share numbers, which were then counted as independent.
                is_doubtful = source.follows_rewind if is_pooled else source.is_reused
                details: dict[str, Any] = {"calls": tally.calls, "is_late": is_pooled, "claim": claim}
                verdict = wrong("random", text, needs_repeat=is_doubtful or is_suspect, **details)
                return verdict._replace(ratio=score) if is_suspect else verdict
            ratio = max(ratio, score)
        return Verdict(ratio)


def _digest(*parts: Tensor | str) -> bytes:
    digest = hashlib.blake2b(digest_size=16)
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else bytes_of(part))
    return digest.digest()


def _digest_of_arguments(call: Call) -> bytes:
    """A tensor that is filled counts by its layout alone, and any other by its values too."""

    def describe(name: str, tensor: Tensor) -> object:
        is_filled = name in call.op.writes and not call.op.family.startswith("rrelu")
        values = None if is_filled else _digest(tensor.resolve_conj())
        return tensor.shape, tensor.stride(), values

    return _digest(repr(call.map(describe).arguments))
