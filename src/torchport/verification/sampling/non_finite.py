"""Noticing a NaN or an infinity that no watched call made, and looking for the op that did.

Between windows no op is seen. The program's own questions still are: it reads its loss, or differentiates it.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import never_compile
from torchport.compat.private_names import DisableTorchFunction
from torchport.core.ledger import Ledger
from torchport.verification.inspector import Inspector, is_capturing
from torchport.verification.sampling.extremes import Extremes
from torchport.verification.sampling.ranges import flaw_in, ranges_of
from torchport.verification.watching.budget import Account, Budget
from torchport.verification.watching.mode import has_other_modes
from torchport.verification.watching.windows import Windows

HUNT_SECONDS = 0.5  # of checking every call again
HUNT_INTERVAL = 60.0  # seconds: with a gradient scaler, infinities come and go for the whole run
LOOKING_SHARE = 0.005  # of the run, for waiting on values that the program has not asked for
_QUESTIONS = ("isnan", "isinf", "isfinite")


class NonFinite:
    def __init__(self, inspector: Inspector, budget: Budget, windows: Windows) -> None:
        self._inspector, self._budget, self._windows = inspector, budget, windows
        self.extremes = Extremes(inspector)
        self._looking = Account(LOOKING_SHARE)
        self._patches: Ledger | None = None
        self._explained: set[str | None] = set()  # "NaN" or "infinity", if a checked call has made one in this window
        self._hunted: dict[str, float] = {}  # and when it was last looked for
        self._open_questions: dict[str | None, str] = {}

    def install(self, ledger: Ledger) -> None:
        self._patches = Ledger()
        ledger.defer(self._stop)
        for name in _QUESTIONS:  # torch.compile guards on these, and would compile again if they changed later
            wrap(ledger, torch, name, self._looking_first)

    def _stop(self) -> None:
        if (patches := self._patches) is not None:
            self._patches = None
            patches.undo()

    def lose_sight(self) -> None:
        """From now on, some calls go unmeasured."""
        self._explained.clear()
        if self._patches is None or len(self._patches):
            return
        for name in ("item", "__float__"):
            wrap(self._patches, Tensor, name, self._reading)
        for name in ("backward", *_QUESTIONS):
            wrap(self._patches, Tensor, name, self._looking_first)

    def saw_made(self, flaw: str | None) -> None:
        """A checked call has made one, rightly or wrongly."""
        self._explained.add(flaw)
        spots = self._inspector.coverage.blind_spots
        if self._budget.checks_every("small") and (question := self._open_questions.pop(flaw, None)) in spots:
            spots.remove(question)

    def noticed(self, flaw: str) -> None:
        """A tensor holds one that no checked call is known to have made."""
        now = time.monotonic()
        if flaw in self._explained or now < self._hunted.get(flaw, -math.inf) + HUNT_INTERVAL or self._patches is None:
            return
        if not len(self._patches) and not self._inspector.coverage.repeats:  # every call so far has been checked
            return
        self._hunted[flaw] = now
        site = self._inspector.sites.here()
        if not self.extremes.finds_a_fault():
            place = f" at {site.file}:{site.line}" if site.file else ""
            question = f"the op that made the {flaw} first seen{place}; --all checks every call"
            self._inspector.coverage.add_blind_spot(self._open_questions.setdefault(flaw, question))
        self._budget.reopen(HUNT_SECONDS)
        self._windows.open_soon()

    def _reading(self, read: Function) -> Callable[..., Any]:
        @never_compile
        def read_and_notice(tensor: Tensor) -> Any:
            number = read(tensor)
            if type(number) is float and not math.isfinite(number) and self._is_unseen(tensor):
                self.noticed("NaN" if math.isnan(number) else "infinity")
            return number

        return read_and_notice

    def _looking_first(self, function: Function) -> Callable[..., Any]:
        def look_and_call(*args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling() and args and self._patches:
                self._look_at(args[0])
            return function(*args, **kwargs)

        return look_and_call

    @never_compile
    def _look_at(self, tensor: Any) -> None:
        if not self._is_unseen(tensor) or self._looking.balance <= 0 or is_capturing(tensor.device):
            return
        started = time.perf_counter()
        flaw = flaw_in(ranges_of([tensor]))
        self._looking.spend(time.perf_counter() - started)
        if flaw:
            self.noticed(flaw)

    def _is_unseen(self, tensor: Any) -> bool:
        """Whether it is a plain device tensor, values are not being measured, and nothing else traces the program."""
        if (self._windows.is_open and not self._budget.is_overdrawn) or self._patches is None:
            return False
        if type(tensor) not in (Tensor, torch.nn.Parameter) or has_other_modes():
            return False
        with contextlib.suppress(RuntimeError), DisableTorchFunction():
            is_real = not (tensor.is_cpu or tensor.is_meta or torch.jit.is_tracing())
            return is_real and torch.func.debug_unwrap(tensor) is tensor
        return False
