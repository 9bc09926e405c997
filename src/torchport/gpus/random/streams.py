"""CUDA's random state, a seed and an offset, for `--rng cuda`. ops/random turns it into numbers."""

from __future__ import annotations

import contextlib
import struct
import sys
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from torchport.compat.mps_bindings import address
from torchport.compat.private_names import Generator as NativeGenerator
from torchport.core.runtime import Runtime
from torchport.gpus.locations import Locations

_STATE = struct.Struct("<QQ")
_SEED_BYTES = 8  # CUDA also takes a state without the offset


class Position(NamedTuple):
    """Where one kernel starts to draw. Each value of the counter gives each thread four 32-bit words."""

    seed: int
    counter: int

    def after(self, rounds: int) -> Position:
        return Position(self.seed, (self.counter + rounds) % 2**64)


class Stream:
    def __init__(self, seed: int, offset: int = 0) -> None:
        self.seed, self.offset, self._lock = seed, offset, threading.Lock()

    def take(self, words: int) -> Position:
        """Reserve this many words for each thread."""
        with self._lock:
            position = Position(self.seed, self.offset // 4)
            self.offset = (self.offset + -(-words // 4) * 4) % 2**64
        return position


class CudaGenerator(NativeGenerator):  # type: ignore[misc]
    """A generator of the real device, so that ops accept it, with the state and the methods of CUDA's."""

    stream: Stream
    named: torch.device
    _by_address: weakref.WeakValueDictionary[int, CudaGenerator] = weakref.WeakValueDictionary()

    @classmethod
    def on(cls, real: torch.device, named: torch.device) -> CudaGenerator:
        made = cls(real)
        made.named, made.stream = named, Stream(NativeGenerator.initial_seed(made))
        cls._by_address[address(made)] = made
        return made

    @classmethod
    def behind(cls, generator: torch.Generator | None) -> CudaGenerator | None:
        """A kernel or a dispatch mode is given a plain new object for the generator that the program passed."""
        return None if generator is None else cls._by_address.get(address(generator))

    @property
    def device(self) -> torch.device:
        runtime = Runtime.active
        return super().device if runtime is None or runtime.sees_real_device(sys._getframe(1)) else self.named

    def manual_seed(self, seed: int) -> CudaGenerator:
        super().manual_seed(seed)  # it checks the seed, and serves once torchport is off
        self.stream.seed, self.stream.offset = int(seed) % 2**64, 0
        return self

    def seed(self) -> int:
        return self.manual_seed(super().seed()).initial_seed()

    def initial_seed(self) -> int:
        return self.stream.seed

    def get_offset(self) -> int:
        return self.stream.offset

    def set_offset(self, offset: int) -> CudaGenerator:
        if not isinstance(offset, int) or offset % 4:
            raise RuntimeError("offset must be a multiple of 4")
        self.stream.offset = offset % 2**64
        return self

    def get_state(self) -> torch.Tensor:
        return torch.tensor(list(_STATE.pack(self.stream.seed, self.stream.offset)), dtype=torch.uint8, device="cpu")

    def set_state(self, new_state: torch.Tensor) -> CudaGenerator:
        if not isinstance(new_state, torch.Tensor) or new_state.dtype != torch.uint8:
            raise TypeError("RNG state must be a torch.ByteTensor")
        state = bytes(new_state.flatten().tolist())
        if len(state) in (_SEED_BYTES, _STATE.size):
            seed, offset = _STATE.unpack(state.ljust(_STATE.size, b"\0"))
            self.set_offset(offset).stream.seed = seed
            return self
        if Runtime.active is not None:
            Runtime.active.events.substitution(
                "a random state saved on another kind of device", "a seed made from it", "differs", "random-state"
            ).hit()
        return self.manual_seed(zlib.crc32(state))

    def graphsafe_get_state(self) -> CudaGenerator:
        return CudaGenerator.on(super().device, self.named).graphsafe_set_state(self)

    def graphsafe_set_state(self, state: CudaGenerator) -> CudaGenerator:
        self.stream = state.stream
        return self

    def clone_state(self) -> CudaGenerator:
        return CudaGenerator.on(super().device, self.named).manual_seed(self.stream.seed).set_offset(self.stream.offset)

    def __reduce__(self) -> Any:
        """As CUDA's generator is pickled, so that a machine with CUDA and without torchport can load it."""
        return torch.Generator, (self.named,), (self.stream.seed, self.stream.offset, self.get_state())

    def __setstate__(self, state: tuple[int, int | None, torch.Tensor]) -> None:
        self.set_state(state[2])


class _Lent(threading.local):
    generator: CudaGenerator | None = None


class CudaStreams:
    """Each GPU's default stream. `active` is None unless CUDA's numbers were asked for."""

    active: CudaStreams | None = None

    def __init__(self, real: torch.device, locations: Locations, native: Callable[[], torch.Generator]) -> None:
        self.real, self.locations = real, locations
        self.native = native  # gives the device's own default generator
        self.lent = _Lent()
        self._defaults: dict[torch.device, CudaGenerator] = {}

    @property
    def default(self) -> CudaGenerator:
        """That of the GPU which the running op is on."""
        if (gpu := self.locations.gpu) not in self._defaults:
            generator = CudaGenerator.on(self.real, gpu)
            generator.seed()
            self._defaults.setdefault(gpu, generator)
        return self._defaults[gpu]

    @contextlib.contextmanager
    def lending(self, generator: CudaGenerator) -> Iterator[None]:
        """Inside, this thread's draws on the CPU stand for draws on the GPU."""
        before, self.lent.generator = self.lent.generator, generator
        try:
            yield
        finally:
            self.lent.generator = before
