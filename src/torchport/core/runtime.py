"""The one object that owns torchport's state in a process."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from torchport.core.callers import ModuleSet
from torchport.core.errors import MissingInternalError, TorchportError
from torchport.core.events import Events
from torchport.core.features import Feature, describe_failure, stop_where_required
from torchport.core.held_memory import HeldMemory
from torchport.core.imports import on_import
from torchport.core.ledger import Ledger
from torchport.core.settings import Settings

if TYPE_CHECKING:
    import torch

# (error, function, args, kwargs) -> the call's result, or NotImplemented if the error is not this recoverer's.
Recoverer = Callable[[Exception, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class Refusal(NamedTuple):
    """Code asked for a package that has a stand-in, and was told that it is absent."""

    package: str
    file: str
    line: int
    lacking: str = ""  # a name that the code uses and the stand-in lacks, if that was the reason


class Runtime:
    active: Runtime | None = None  # the one that `run` or `enable()` switched on

    def __init__(self, settings: Settings, device: torch.device, written_for: str) -> None:
        self.settings = settings
        self.device = device  # the real one, without an index
        self.written_for = written_for  # "cuda" or "mps"
        self.ledger = Ledger(on_absent=self._report_absent)
        self.events = Events()
        self.held_on_host = HeldMemory()
        self.recoverers: list[Recoverer] = []
        # Each is shown the plain tensors of its dtype that `.to` returns. A wrapper of its own would slow every call.
        self.dtype_watchers: dict[torch.dtype, Callable[[torch.Tensor], None]] = {}
        # Modules, with their submodules, that are told the real device rather than the one written for.
        self.truthful = ModuleSet({"torch", "torchport", "triton", *settings.truthful})
        if "__main__" in settings.truthful:
            self.truthful.add("__mp_main__")  # the script's name in a process that multiprocessing has spawned
        self.refusals: dict[tuple[str, str], Refusal] = {}  # by package and file
        # A module's globals -> the lines of it that are told the real device although the rest is not.
        self.truthful_lines: Callable[[dict[str, Any]], frozenset[int]] = lambda module_globals: frozenset()
        self._lines_by_module: dict[object, frozenset[int]] = {}

    @property
    def translates(self) -> bool:
        """Whether the program is shown another device than the real one."""
        return self.device.type != self.written_for

    def sees_real_device(self, caller: Any) -> bool:
        """Whether code is told the real device. `caller` is a frame, or anything with `f_globals` and `f_lineno`."""
        name = caller.f_globals.get("__name__")
        if self.truthful[name]:
            return True
        if (lines := self._lines_by_module.get(name)) is None:
            lines = self._lines_by_module[name] = self.truthful_lines(caller.f_globals)
        return caller.f_lineno in lines if lines else False

    def real_device_lines(self, module_globals: dict[str, Any]) -> frozenset[int]:
        """The lines of a module that have been told the real device, although the rest of it is not."""
        return self._lines_by_module.get(module_globals.get("__name__"), frozenset())

    def tell_real_device(self, module_globals: dict[str, Any], lines: frozenset[int]) -> None:
        """Add to those lines."""
        name = module_globals.get("__name__")
        known = self._lines_by_module.get(name)
        self._lines_by_module[name] = lines | (self.truthful_lines(module_globals) if known is None else known)

    @contextlib.contextmanager
    def feature(self, name: str, required: bool = False, required_by: tuple[str, ...] = ()) -> Iterator[None]:
        """Install one `Feature`. If that fails, it alone is rolled back, and reported as off."""
        before = len(self.ledger)
        try:
            yield
        except Exception as error:
            if isinstance(error, TorchportError) and not isinstance(error, MissingInternalError):
                raise
            self.ledger.undo(keep=before)
            reason = describe_failure(error)
            self.events.substitution(name, f"off: {reason}", "differs", "feature-off").hit()
            stop_where_required(self.ledger, Feature(name, required, required_by), reason)

    def _report_absent(self, name: str) -> None:
        self.events.substitution(
            f"support for {name}", "off: this release has no such name", "differs", "feature-off"
        ).hit()

    def on_import(self, name: str, action: Callable[[ModuleType], None]) -> None:
        """Call `action`, as a feature of its own, once the named module is imported (or now, if it is)."""

        def guarded(module: ModuleType) -> None:
            with self.feature(f"support for {name}"):
                action(module)

        on_import(self.ledger, name, guarded)

    def recover(self, error: Exception, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Offer a failed placement call, its device already the real one, to each recoverer in turn."""
        for recoverer in self.recoverers:
            if (result := recoverer(error, call, args, kwargs)) is not NotImplemented:
                return result
        return NotImplemented
