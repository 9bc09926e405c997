"""`decord.bridge`: the kind of array that a reader returns. As in decord, each thread starts with "native"."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from torchport.core.errors import not_portable
from torchport.standins.decord.arrays import NDArray

__all__ = ["bridge_out", "reset_bridge", "set_bridge", "use_torch"]

_thread = threading.local()


def _current() -> str:
    return getattr(_thread, "bridge", "native")


def set_bridge(new_bridge: str) -> None:
    if new_bridge not in ("native", "torch"):
        raise not_portable(f"the stand-in for decord has no bridge {new_bridge!r}", "Use 'native' or 'torch'.")
    _thread.bridge = new_bridge


def reset_bridge() -> None:
    set_bridge("native")


@contextlib.contextmanager
def use_torch() -> Iterator[None]:
    before = _current()
    set_bridge("torch")
    try:
        yield
    finally:
        set_bridge(before)


def bridge_out(native_arr: NDArray) -> Any:
    return native_arr.to_torch() if _current() == "torch" else native_arr
