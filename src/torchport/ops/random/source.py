"""What the random kernels share: which stream a call draws from, the engine, and the report's rows."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator

import torch
from torch import Tensor

from torchport.core.gpu_models import BLOCK, model_of
from torchport.core.runtime import Runtime
from torchport.gpus.locations import ON_HOST
from torchport.gpus.random.streams import CudaGenerator, CudaStreams, Position, Stream
from torchport.ops.random import philox
from torchport.ops.random.callers import is_in_factory
from torchport.ops.random.engines import Engine, choose_engine

DIVERGED = "other random numbers than CUDA's, there and in later draws"


class Source:
    def __init__(self, runtime: Runtime, streams: CudaStreams, resident_threads: int) -> None:
        self.streams, self._events, self._resident_threads = streams, runtime.events, resident_threads
        self._real, self._thread = runtime.device.type, threading.local()
        self.matched = self._events.substitution(
            "random numbers", f"those of NVIDIA's {model_of(runtime.settings.rng)}", "same", "cuda-random"
        )

    def unmatched(self, what: str, replacement: str = "other random numbers than CUDA's") -> None:
        if not getattr(self._thread, "has_reported", False):
            self._events.substitution(what, replacement, "differs", "unmatched-draw").hit_line()

    @contextlib.contextmanager
    def already_reported(self) -> Iterator[None]:
        """For the draws that an unmatched op is made of."""
        before, self._thread.has_reported = getattr(self._thread, "has_reported", False), True
        try:
            yield
        finally:
            self._thread.has_reported = before

    def stream_for(self, tensor: Tensor, generator: torch.Generator | None = None) -> Stream | None:
        """None leaves the call to torch: it is the host's, or its generator is not CUDA's."""
        lent = self.streams.lent.generator
        if isinstance(generator, CudaGenerator):
            self._report_guess()
            return generator.stream if lent is not None or tensor.device.type == self._real else None
        if generator is None and lent is not None:
            self._report_guess()
            return lent.stream
        if lent is None and not self.is_on_gpu(tensor):
            if generator is None and self._is_of_unknown_origin(tensor):
                self.unmatched("a draw into a tensor whose location is unknown", "the host's random numbers")
            return None
        if generator is None:
            return self.streams.default.stream
        self.unmatched("dropout inside fused attention, or a draw from a generator that is not CUDA's", DIVERGED)
        return None

    def _report_guess(self) -> None:
        if not self.streams.locations.knows_results:
            self.unmatched(
                "a draw on the CPU without the location tracker", "CUDA's numbers, if the tensor is the GPU's"
            )

    def is_on_gpu(self, tensor: Tensor) -> bool:
        if tensor.device.type != self._real:
            return False
        if self._real != "cpu":
            return True
        locations = self.streams.locations
        if (location := locations.location_of(tensor)) is None and type(tensor) is Tensor:
            location = locations.location_of(tensor.view_as(tensor))  # the tracker then applies the enclosing op's
        return location not in (None, ON_HOST)

    def _is_of_unknown_origin(self, tensor: Tensor) -> bool:
        """torchport's factories mark a tensor once it is drawn, and have passed a generator if it is the GPU's."""
        if self._real != "cpu" or self.streams.locations.location_of(tensor) is not None:
            return False
        return not is_in_factory()

    def threads_for(self, count: int) -> int:
        """How many threads CUDA starts to draw `count` elements."""
        return min(-(-count // BLOCK) * BLOCK, self._resident_threads)

    def uniforms(self, position: Position, rounds: int, threads: range, device: torch.device) -> Tensor:
        """Of shape (round, thread, 4)."""
        return (self._engine if device.type == self._real else philox.uniforms)(position, rounds, threads, device)

    @functools.cached_property
    def _engine(self) -> Engine:
        return choose_engine(self.streams.real, self._events)

    @functools.cached_property
    def for_attention(self) -> CudaGenerator:
        """Given this generator, `bernoulli_` draws from the default stream as memory-efficient attention does.

        That keeps the draw one op, which a graph can replay.
        """
        return self.streams.default.graphsafe_get_state()
