"""Kernels that must stay in front of all others, because they are removed and added again as the program runs.

A kernel that is put in front of another keeps calling that one, and fails once it has been removed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

# Each removes its kernels for the length of a block. Filled, and emptied, through the ledger.
STEPPING_ASIDE: list[Callable[[], contextlib.AbstractContextManager[None]]] = []


@contextlib.contextmanager
def beneath_foremost() -> Iterator[None]:
    """The kernels that are added or removed in this block are behind those."""
    with contextlib.ExitStack() as stack:
        for step_aside in STEPPING_ASIDE:
            stack.enter_context(step_aside())
        yield
