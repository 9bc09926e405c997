"""`decord.VideoReader` 0.6. Every seek is exact, and frames are decoded on the CPU for any `ctx`."""

from __future__ import annotations

import contextlib
import operator
import os
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from torchport.core.errors import not_portable
from torchport.standins import usage
from torchport.standins.decord.arrays import DECORDContext, DECORDError, NDArray, cpu
from torchport.standins.decord.bridge import bridge_out

__all__ = ["VideoReader"]

_HOST = cpu(0)
# FFmpeg's filters for a video that is stored turned, by the counter-clockwise degrees that put it upright.
_TURNS: dict[int, list[tuple[str, ...]]] = {
    90: [("transpose", "cclock")],
    180: [("hflip",), ("vflip",)],
    270: [("transpose", "clock")],
}


class VideoReader:
    def __init__(
        self,
        uri: Any,
        ctx: DECORDContext = _HOST,
        width: int = -1,
        height: int = -1,
        num_threads: int = 0,
        fault_tol: Any = -1,
    ) -> None:
        try:
            from torchport.standins.decord.decoder import Decoder
        except ModuleNotFoundError as error:
            raise not_portable("the stand-in for decord needs PyAV", "Run `pip install av`.") from error
        if not isinstance(ctx, DECORDContext):
            raise TypeError(f"ctx must be decord.cpu() or decord.gpu(), not {ctx!r}")
        if float(fault_tol) > 0:
            raise not_portable("the stand-in for decord replaces no damaged frames", "Leave out fault_tol.")
        usage.count("decord.VideoReader", "PyAV, whose FFmpeg can round colours differently", "differs")
        source = bytes(uri.read()) if hasattr(uri, "read") else os.fsdecode(uri)
        self._name = source if isinstance(source, str) else f"{len(source)} bytes"
        with self._reporting(RuntimeError):
            self._decoder = Decoder(source, num_threads)
            if not len(self):
                raise DECORDError("it has no frames")
            first = self._decoder.frame(0)
        self._ctx, self._position, self._rotation = ctx, 0, round(first.rotation) % 360
        stored = (first.height, first.width) if self._rotation in (90, 270) else (first.width, first.height)
        self._width, self._height = width if width > 0 else stored[0], height if height > 0 else stored[1]
        self._graphs: dict[Any, Any] = {}

    @contextlib.contextmanager
    def _reporting(self, kind: type[Exception]) -> Iterator[None]:
        import av

        try:
            yield
        except (av.FFmpegError, DECORDError) as error:
            raise kind(f"Error reading {self._name}: {error}") from error

    def __len__(self) -> int:
        return len(self._decoder.entries)

    def __getitem__(self, idx: Any) -> Any:
        if isinstance(idx, slice):
            return self.get_batch(range(len(self))[idx])
        self._position = int(self._checked(operator.index(idx)))
        return self.next()

    def next(self) -> Any:
        if self._position >= len(self):
            raise StopIteration
        return bridge_out(NDArray(self._picture(self._position).copy(), self._ctx))

    def get_batch(self, indices: Any) -> Any:
        indices = self._checked(indices).reshape(-1)
        pictures = np.empty((len(indices), self._height, self._width, 3), np.uint8)
        for place in indices.argsort():  # one pass through the file
            pictures[place] = self._picture(int(indices[place]))
        if len(indices):
            self._position = int(indices[-1]) + 1
        return bridge_out(NDArray(pictures, self._ctx))

    def get_frame_timestamp(self, idx: Any) -> np.ndarray:
        """The start and the end in seconds."""
        decoder, indices = self._decoder, self._checked(range(len(self))[idx] if isinstance(idx, slice) else idx)
        if any(each.pts is None for each in decoder.entries):
            raise DECORDError(f"{self._name} has no timestamps")
        starts = np.array([each.pts for each in decoder.entries])
        times = np.stack([starts, starts + [each.duration for each in decoder.entries]], 1) - starts.min()
        return (times * decoder.time_base).astype(np.float32)[indices]

    def get_key_indices(self) -> list[int]:
        return list(self._decoder.keys)

    def get_avg_fps(self) -> float:
        return self._decoder.fps

    def seek(self, pos: int) -> None:
        if not 0 <= pos < len(self):
            raise IndexError(f"cannot seek to frame {pos} of {len(self)}")
        self._position = int(pos)

    seek_accurate = seek

    def skip_frames(self, num: int = 1) -> None:
        if num < 1:
            raise ValueError(f"cannot skip {num} frames")
        self._position = min(self._position + num, len(self))

    def _checked(self, indices: Any) -> np.ndarray:
        array = np.array(indices.tolist() if hasattr(indices, "tolist") else indices, dtype=np.int64)
        if (outside := (array < -len(self)) | (array >= len(self))).any():
            raise IndexError(f"Out of bound indices for {len(self)} frames: {array[outside]}")
        return array % len(self)

    def _picture(self, index: int) -> np.ndarray:
        with self._reporting(DECORDError):
            frame = self._decoder.frame(index)
            graph = self._graph(frame)
            graph.push(frame)
            self._position = index + 1
            return graph.pull().to_ndarray()

    def _graph(self, frame: Any) -> Any:
        """The filters that turn, resize and convert such frames. They have threads, so each process has its own."""
        import av

        if (key := (frame.width, frame.height, frame.format.name, os.getpid())) not in self._graphs:
            graph = self._graphs[key] = av.filter.Graph()
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
            )
            steps: Any = [*_TURNS.get(self._rotation, ()), ("scale", f"{self._width}:{self._height}:flags=bilinear")]
            filters = [*(graph.add(*step) for step in steps), graph.add("format", "rgb24"), graph.add("buffersink")]
            graph.link_nodes(source, *filters).configure()
        return self._graphs[key]
