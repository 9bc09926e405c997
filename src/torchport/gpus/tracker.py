"""Building and calling tracker.cpp, which follows the locations of tensors through ops."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType

import torch

from torchport.compat import native_build
from torchport.compat.mps_bindings import address
from torchport.compat.patching import Function
from torchport.compat.private_attributes import never_compile
from torchport.compat.private_names import DisableTorchFunction, FakeTensor, get_unwrapped, is_functorch_wrapped_tensor
from torchport.core.errors import UsageError
from torchport.core.ledger import Ledger

SOURCE = Path(__file__).with_suffix(".cpp")
UNKNOWN, _IN_SCRIPT, BEFORE_NODE = -2, -3, -4
_Report = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)
_REPORTS: list[object] = []  # never freed, because a thread may be inside one at `disable`


@functools.cache
def _library() -> ctypes.PyDLL:
    recipe = native_build.Recipe(
        title="the location tracker",
        folder="tracker",
        prefix="tracker",
        inputs=[SOURCE, *sorted(SOURCE.parent.glob("*.h"))],
        arguments=["-O2", "-fvisibility=hidden", "-w", "-DNDEBUG", str(SOURCE)],
        derive=lambda: None,
        advice="It needs C++20 (g++ 11 or later); set CXX to choose a compiler.",
    )
    try:
        library = ctypes.PyDLL(str(native_build.ensure_built(recipe).library))
    except OSError as error:
        raise UsageError(f"{recipe.title} does not load: {error}") from None
    library.hold_draws = ctypes.CFUNCTYPE(None, ctypes.c_int)(("tracker_hold_draws", library))  # type: ignore[attr-defined]
    for name in ("tensor_location", "storage_location"):
        getattr(library, f"tracker_{name}").argtypes = [ctypes.c_void_p]
    for name in ("mark_tensor", "mark_storage"):
        getattr(library, f"tracker_{name}").argtypes = [ctypes.c_void_p, ctypes.c_int]
    return library


class Tracker:
    """Raises `UsageError` if it cannot be built. Locations are as in locations.py."""

    def __init__(self, ledger: Ledger, generators: Sequence[torch.Generator], home: int = 0) -> None:
        """`generators` has each GPU's. Off the CPU, all that exists is on the GPU `home`, which has the default one."""
        self._native = _library()
        addresses = (ctypes.c_void_p * len(generators))(*map(address, generators))
        self._native.tracker_start(addresses, len(generators), home)
        ledger.defer(self._native.tracker_stop)

    def location_of(self, thing: object) -> int | None:
        if isinstance(thing, torch.Tensor):
            location = self._native.tracker_tensor_location(_address_of_data(thing))
            if location == UNKNOWN:
                known = (self.location_of(each) for each in wrapped_tensors(thing))
                return max((each for each in known if each is not None), default=None)
        elif isinstance(thing, torch.UntypedStorage):
            location = self._native.tracker_storage_location(address(thing))
        else:
            return None
        return None if location == UNKNOWN else location

    def report_mixing(self, report: Callable[[str, FrameType | None], bool]) -> None:
        """`report` gets each op on both host and GPU tensors, and its caller, for as long as it returns true."""
        callback = _Report(lambda op: report(op.decode(), sys._getframe().f_back))
        _REPORTS.append(callback)
        self._native.tracker_report_mixing(callback)

    def running_on(self) -> int:
        """The location of the op that this thread is in, or the assumed one. It is negative if that is no GPU."""
        return self._native.tracker_enclosing()

    def differentiating_on(self) -> int:
        """Likewise, for the backward function that this thread is in or has just left, or else `BEFORE_NODE`."""
        return self._native.tracker_node_location()

    @contextlib.contextmanager
    def between_draws(self) -> Iterator[None]:
        """During a draw two generators have each other's states. Inside, no other thread is in one."""
        self._native.hold_draws(1)  # this call lets go of Python's lock, which the drawing thread may need
        try:
            yield
        finally:
            self._native.hold_draws(0)

    def memory(self, resets_peak: bool = False) -> tuple[int, int]:
        """On the CPU: the bytes that the storages on the GPUs hold, now and at most."""
        figures = (ctypes.c_int64 * 2)()
        self._native.tracker_memory(figures, resets_peak)
        return figures[0], figures[1]

    def mark(self, thing: object, location: int) -> None:
        if isinstance(thing, torch.Tensor):
            self._native.tracker_mark_tensor(_address_of_data(thing), location)
        elif isinstance(thing, torch.UntypedStorage):
            self._native.tracker_mark_storage(address(thing), location)

    def mark_wrapped(self, copy: torch.Tensor, source: torch.Tensor, location: int) -> None:
        """A subclass's copy may share some of its tensors with the source. Those stay where they are."""
        if held := wrapped_tensors(copy):
            shared = {id(each) for each in wrapped_tensors(source)}
            for each in held:
                if id(each) not in shared:
                    self.mark(each, location)

    @contextlib.contextmanager
    def assuming(self, location: int) -> Iterator[None]:
        """Inside, an op whose inputs do not show its location is at this one."""
        before = self._native.tracker_enclose(location)
        try:
            yield
        finally:
            self._native.tracker_enclose(before)

    def running_script(self, call: Function) -> Function:
        """For `wrap`: inside the call, a factory's arguments show its side. No wrapper in Python sees those."""

        @never_compile
        def __call__(script: object, /, *args: object, **kwargs: object) -> object:
            with self.assuming(_IN_SCRIPT if (location := self.running_on()) == UNKNOWN else location):
                return call(script, *args, **kwargs)

        return __call__


def _address_of_data(tensor: torch.Tensor) -> int:
    while is_functorch_wrapped_tensor(tensor):
        tensor = get_unwrapped(tensor)
    with DisableTorchFunction():
        return address(tensor)


def wrapped_tensors(tensor: torch.Tensor) -> list[torch.Tensor]:
    """What a subclass that handles ops itself holds its data in."""
    if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__ or isinstance(tensor, FakeTensor):
        return []
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else vars(tensor)
    return [held for name in names if isinstance(held := getattr(tensor, name), torch.Tensor) and held is not tensor]
