"""The patches that the library API makes on its own. They always lie on top of `run`'s, so either can go first."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

import torch  # noqa: F401  (under `torchport run`, this import is what installs the patches that lie below)

from torchport.core.ledger import Ledger


class ApiPatches:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._wanted: dict[str, tuple[Callable[[Ledger], None], Ledger]] = {}
        self._is_lifted = False

    def add(self, name: str, install: Callable[[Ledger], None]) -> None:
        with self.lock:
            if name not in self._wanted:
                self._wanted[name] = install, Ledger()
                if not self._is_lifted:
                    install(self._wanted[name][1])

    def remove(self, name: str) -> None:
        with self.lock:
            if name in self._wanted:
                self._wanted.pop(name)[1].undo()

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Take these patches off while the patches below them change."""
        with self.lock:
            for _, ledger in reversed(self._wanted.values()):
                ledger.undo()
            self._is_lifted = True
            try:
                yield
            finally:
                self._is_lifted = False
                for install, ledger in self._wanted.values():
                    install(ledger)


api_patches = ApiPatches()  # one for the process, like the `torch` module that it patches
