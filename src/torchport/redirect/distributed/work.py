"""The handle of a collective whose result torchport delivers itself, after gloo's part is done."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import _create_work_from_future
from torchport.core.ledger import Ledger

_POLL_SECONDS = 0.001
# By the handle's id. Each entry keeps its handle, so that the id is not used again.
_FAILED: dict[int, tuple[dist.Work, Exception]] = {}


def finished(outputs: list[torch.Tensor]) -> dist.Work:
    done: Any = torch.futures.Future()
    done.set_result(outputs)
    return _create_work_from_future(done)


def in_background(finish: Callable[[], None], outputs: list[torch.Tensor]) -> dist.Work:
    done: Any = torch.futures.Future()
    work = _create_work_from_future(done)

    def run() -> None:
        try:
            finish()
        except Exception as error:
            _FAILED[id(work)] = work, error
            done.set_exception(error)
        else:
            done.set_result(outputs)

    threading.Thread(target=run, daemon=True).start()
    return work


def install(ledger: Ledger) -> None:
    """A handle that torch makes from a future refuses a timeout, and its `wait` succeeds even if the future failed."""
    wrap(ledger, dist.Work, "wait", _waiting)


def _waiting(original: Function) -> Function:
    def wait(self: dist.Work, timeout: Any = timedelta(0)) -> bool:
        try:
            result = original(self, timeout)
        except RuntimeError as error:
            if "with finite timeout not implemented" not in str(error):
                raise
            result = _poll(self, timeout.total_seconds() if isinstance(timeout, timedelta) else timeout)
        if id(self) in _FAILED:
            raise _FAILED[id(self)][1]
        return result

    return wait


def _poll(work: dist.Work, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not work.is_completed():
        if time.monotonic() > deadline:
            raise dist.DistBackendError(f"Timed out after waiting {seconds} s for another rank.")
        time.sleep(_POLL_SECONDS)
    return True
