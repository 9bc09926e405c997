"""Which of the watched calls to check: each new kind, new sizes and values of a kind, and every kind in its turn."""

from __future__ import annotations

import random
import statistics
from collections.abc import Hashable
from typing import Literal

from torchport.verification.watching.budget import Budget

MAX_SIGNATURES = 100_000
SMALL_BYTES = 2**20
SMALL_CHECKS = 3  # of a small kind: its first call often holds only zeros or ones, which hide most bugs
MAX_VARIANTS = 64  # remembered for one kind
VARIANTS_IN_A_ROUND = 3  # of one kind, so that one whose size always changes leaves time for the others
OVERDRAFT_SECONDS = 0.1  # by which a new variant goes before a turn
TURN_SECONDS = 0.05  # a kind that takes longer to check sits out some rounds
GAP_DECAY = 0.8  # in each round

# "first" and "odd" are free. "first" and "opening" check the whole call, and the others may check a few pieces.
Why = Literal["first", "opening", "odd", "variant", "turn"]


class Kind:
    """What is known of the calls with one signature."""

    def __init__(self) -> None:
        self.calls = self.checks = 0
        self.reason: str | None = None  # why it cannot be checked
        self.size = "small"
        self.result_bytes = 0
        self.last_call = 0  # in watched calls of all kinds
        self.gaps = 0, 0  # the two longest between its calls, of late
        self.seconds = 0.0  # that its last check took
        self.variants: set[int] = set()  # exact sizes with ranges of values, that have been checked
        self.oddities: set[Hashable] = set()
        self.next_round = self.wait = 0  # it is due in that round, after so many more calls
        self._extras = self._extras_round = 0

    def take_extra(self, round_number: int) -> bool:
        """Whether it may be checked out of turn once more."""
        self._extras = 1 + self._extras * (self._extras_round == round_number)
        self._extras_round = round_number
        return self._extras <= VARIANTS_IN_A_ROUND

    def remember(self, variant: int) -> None:
        if len(self.variants) >= MAX_VARIANTS:
            self.variants.clear()
        self.variants.add(variant)


class Sampler:
    """In a round, each kind is checked once. A round lasts as many windows as it needs, so no op is passed over."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._random = budget, random.Random(0)
        self._kinds: dict[int, Kind] = {}
        self._recent: set[Kind] = set()  # seen in this round
        self._calls = self._last_due = self._step_calls = 0
        self.round = 0

    def step_calls(self) -> int:
        """About how many calls the program makes before it repeats itself.

        A gap that came only once was another phase of the program, such as an evaluation.
        """
        if gaps := [kind.gaps[1] for kind in list(self._recent) if kind.calls > 2]:
            self._step_calls = statistics.median_high(gaps)
        return self._step_calls

    def kind_of(self, signature: int) -> Kind:
        if (kind := self._kinds.get(signature)) is None:
            if len(self._kinds) >= MAX_SIGNATURES:
                self._kinds.clear()
                self._recent.clear()
            kind = self._kinds[signature] = Kind()
        self._calls += 1
        kind.calls += 1
        if kind.calls > 1 and (gap := self._calls - kind.last_call) > kind.gaps[1]:
            kind.gaps = max(gap, kind.gaps[0]), min(gap, kind.gaps[0])
        kind.last_call = self._calls
        self._recent.add(kind)
        return kind

    def choose(self, kind: Kind, variant: int | None, oddity: Hashable) -> Why | None:
        if kind.checks < (SMALL_CHECKS if kind.size == "small" else 1):
            return "first"
        if self._budget.checks_every(kind.size):
            return "opening"
        if oddity not in kind.oddities:
            return "odd"
        balance = self._budget.checking.balance
        is_new = variant is not None and variant not in kind.variants
        if is_new and balance > -OVERDRAFT_SECONDS and kind.take_extra(self.round):
            return "variant"
        return "turn" if self._is_its_turn(kind, balance > 0) else None

    def _is_its_turn(self, kind: Kind, has_time: bool) -> bool:
        idle = self._calls - self._last_due  # a round ends once a whole step has passed with nothing due
        if kind.next_round > self.round and has_time and idle > self._step_calls and idle > self.step_calls():
            self._start_round()
        if kind.next_round > self.round:
            return False
        self._last_due = self._calls
        kind.wait -= 1
        return has_time and kind.wait < 0

    def _start_round(self) -> None:
        for kind in list(self._recent):
            kind.gaps = int(kind.gaps[0] * GAP_DECAY), int(kind.gaps[1] * GAP_DECAY)
        self.round, self._last_due, self._recent = self.round + 1, self._calls, set()

    def note_check(self, kind: Kind, why: Why, variant: int | None, oddity: Hashable, seconds: float) -> None:
        kind.checks += 1
        kind.oddities.add(oddity)
        if variant is not None:
            kind.remember(variant)
        if why not in ("first", "odd"):
            self._budget.spend_checking(kind.size, seconds)
        if why == "turn":
            # One slow check may have been a stall of the machine.
            kind.next_round = self.round + 1 + int(min(seconds, kind.seconds) / TURN_SECONDS)
            # A kind that is called in every layer is met in another layer next time.
            kind.wait = int(self._random.random() * self._step_calls * kind.calls / self._calls)
        kind.seconds = seconds
