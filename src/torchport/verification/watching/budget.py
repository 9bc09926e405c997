"""The time that sampling may take: all that it needs at first, then a small share of the run."""

from __future__ import annotations

import time

# Every call is checked until those of a known kind have taken this long. Large ones cannot use up the small ones' time.
OPENING_SECONDS = {"small": 3.0, "large": 2.0}
WATCHING_SHARE = 0.025  # of the run, for having the mode on and measuring values
CHECKING_SHARE = 0.02
EXTRA_SECONDS = 0.2  # for each account, half of it in the second after the opening: many programs end soon
MAX_SAVINGS, MAX_DEBT = 0.25, 0.3  # seconds
WINDOW_DEBT = 0.01  # seconds that a window spends at least, so that opening it is worth while
FIRST_PAUSE, PAUSE_GROWTH = 2.0, 4  # the longest wait for a debt, in seconds, and its growth each time it is reached
CALL_SECONDS = 25e-6  # what it costs torch to hand a call to a mode


class Account:
    """Earns a share of the time that passes."""

    def __init__(self, share: float) -> None:
        self._share = share
        self.restart()

    def restart(self) -> None:
        self._started = time.monotonic()
        self._balance = self._earned = 0.0
        self._longest_pause = FIRST_PAUSE

    @property
    def balance(self) -> float:
        age = time.monotonic() - self._started
        earned = self._share * age + EXTRA_SECONDS * age / (age + 1)
        self._balance, self._earned = min(self._balance + earned - self._earned, MAX_SAVINGS), earned
        return self._balance

    def spend(self, seconds: float) -> None:
        self._balance -= seconds

    def forgive(self) -> None:
        self._balance = max(self.balance, 0.0)

    def write_off(self) -> None:
        """A cost that came once, such as the first window or a stall of the machine, must not stop all checks for long.

        One that keeps coming soon raises the limit above itself, and is then paid in full.
        """
        if self.balance < -self._share * self._longest_pause:
            self._balance = -self._share * self._longest_pause
            self._longest_pause *= PAUSE_GROWTH

    def seconds_to_repay(self) -> float:
        """At the present rate of earning, which only falls."""
        return max(-self.balance, 0.0) / (self._share + EXTRA_SECONDS / (time.monotonic() - self._started + 1) ** 2)


class Budget:
    def __init__(self) -> None:
        self._windows, self.checking = Account(WATCHING_SHARE), Account(CHECKING_SHARE)
        # Other threads are watched between windows too. Their debts must not put off the main thread's next window.
        self._other_threads = Account(WATCHING_SHARE)
        self.watching = self._windows
        self.start_afresh()

    def start_afresh(self) -> None:
        self._opening = dict(OPENING_SECONDS)
        self._restart()

    def _restart(self) -> None:
        for account in (self._windows, self._other_threads, self.checking):
            account.restart()

    def skip_opening(self) -> None:
        self._opening = dict.fromkeys(self._opening, 0.0)

    def open_window(self) -> None:
        self.watching = self._windows

    def close_window(self) -> float:
        """Returns the seconds until the next one."""
        self.watching = self._other_threads
        self._windows.write_off()
        return self._windows.seconds_to_repay()

    def checks_every(self, size: str) -> bool:
        return self._opening[size] > 0 and self._opening["small"] > 0

    def reopen(self, seconds: float) -> None:
        """Check every call again for a while."""
        self._opening = {size: max(left, seconds) for size, left in self._opening.items()}

    @property
    def is_spent(self) -> bool:
        """Whether watching should stop for now."""
        return not self.checks_every("small") and self.watching.balance < -WINDOW_DEBT

    @property
    def is_overdrawn(self) -> bool:
        """Whether a window that has to stay open should do the least that it can."""
        return not self.checks_every("small") and self.watching.balance < -MAX_DEBT

    def spend_watching(self, seconds: float) -> None:
        self._spend(self.watching, "small", seconds)

    def spend_checking(self, size: str, seconds: float) -> None:
        self._spend(self.checking, size, seconds)
        self.checking.write_off()

    def _spend(self, account: Account, size: str, seconds: float) -> None:
        if not self.checks_every(size):
            account.spend(seconds)
            return
        self._opening[size] -= seconds
        if self._opening[size] <= 0:
            self._restart()
