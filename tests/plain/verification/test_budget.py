"""The default mode's budget and turns, on a clock that the test moves."""

import types

import pytest

from torchport.verification.sampling.turns import Sampler
from torchport.verification.watching import budget


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(budget, "time", clock)
    return clock


@pytest.fixture
def after_opening(clock):
    made = budget.Budget()
    made.skip_opening()
    return made


def pause_after(window_seconds, spending, clock):
    spending.open_window()
    clock.now += window_seconds
    spending.spend_watching(window_seconds)
    pause = spending.close_window()
    clock.now += pause
    return pause


def test_a_slow_first_window_or_a_stall_puts_off_the_next_only_briefly(after_opening, clock):
    assert pause_after(5, after_opening, clock) <= 2
    assert max(pause_after(0.02, after_opening, clock) for _ in range(50)) <= 2
    assert pause_after(3600, after_opening, clock) <= 8


@pytest.mark.parametrize("seconds", [0.02, 0.6, 3])
def test_windows_that_are_always_slow_keep_to_their_share(seconds, after_opening, clock):
    for _ in range(200):
        pause_after(seconds, after_opening, clock)
    assert 200 * seconds / clock.now == pytest.approx(budget.WATCHING_SHARE, rel=0.1)


def test_other_threads_do_not_put_off_the_next_window(after_opening, clock):
    for _ in range(20):
        assert pause_after(0.02, after_opening, clock) <= 1
        after_opening.spend_watching(10)
        assert after_opening.is_overdrawn


def turns_in(steps, sampler, kinds, seconds=0.0):
    """How many turns each kind gets, in a program that calls them one after another."""
    turns = dict.fromkeys(kinds, 0)
    for signature in steps * list(kinds):
        kind = sampler.kind_of(signature)
        if why := sampler.choose(kind, None, None):
            sampler.note_check(kind, why, None, None, seconds)
            turns[signature] += why == "turn"
    return min(turns.values())


def test_a_stall_in_a_check_does_not_end_its_kinds_turns(after_opening, clock):
    sampler, clock.now = Sampler(after_opening), 10.0
    turns_in(3, sampler, [0])
    assert turns_in(1, sampler, [0], seconds=3600) == 1
    clock.now += 3
    assert turns_in(20, sampler, [0]) >= 5


def test_a_long_evaluation_is_not_taken_for_a_part_of_the_step(after_opening, clock):
    sampler, clock.now = Sampler(after_opening), 10.0
    for _ in range(3):
        turns_in(5, sampler, range(10))
        turns_in(500, sampler, range(10, 14))
        assert turns_in(40, sampler, range(10)) >= 10 and sampler.step_calls() == 10
