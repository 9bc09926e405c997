"""Decoding exactly the nth frame of a video, counted in the order of display."""

from __future__ import annotations

import bisect
import io
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import av

from torchport.standins.decord.arrays import DECORDError


class Entry(NamedTuple):
    pts: Any  # in the stream's time base
    duration: int
    is_key: bool


class Decoder:
    """A seek is believed only while the frames after it have the expected timestamps.

    Otherwise frames are counted from the start of the file, which is slow but right in every container.
    """

    _container: Any
    _stream: Any
    _frame: Any

    def __init__(self, source: str | bytes, threads: int) -> None:
        self._source, self._threads = source, threads
        self._inherited: list[Any] = []
        self._open()
        stream = self._stream
        self.time_base, self.fps = float(stream.time_base or 0), float(stream.average_rate or 0)
        packets = (each for each in self._container.demux(stream) if each.size and not each.is_discard)
        self.entries = [Entry(each.pts, each.duration or 0, each.is_keyframe) for each in packets]
        times = {each.pts for each in self.entries}
        self._can_seek = None not in times and len(times) == len(self.entries) and self.entries[:1] != []
        if self._can_seek and self.entries[0].is_key:
            self.entries.sort()
        else:  # a raw stream has no timestamps, and a cut one starts with packets that give no frame
            self._open()
            self.entries = [Entry(each.pts, each.duration or 0, each.key_frame) for each in self._frames]
            self._can_seek = self._can_seek and all(each.pts in times for each in self.entries)
        self.keys = [index for index, each in enumerate(self.entries) if each.is_key]
        self._open()

    def _open(self) -> None:
        self._container = av.open(io.BytesIO(self._source) if isinstance(self._source, bytes) else self._source)
        self._stream = self._container.streams.best("video")
        if self._stream is None:
            raise DECORDError("the file has no video stream")
        self._stream.thread_type, self._stream.thread_count = "AUTO", self._threads
        self._frames: Iterator[Any] = self._container.decode(self._stream)
        self._process, self._has_sought = os.getpid(), False
        self._index, self._frame = -1, None  # of the frame last decoded

    def frame(self, index: int) -> Any:
        if self._process != os.getpid():
            # A forked worker shares the file's offset, and closing the decoder would wait for threads that it lacks.
            self._inherited.append((self._container, self._stream, self._frames))
            self._open()
        keys = self.keys[: bisect.bisect_right(self.keys, index)] if self._can_seek else []
        must_jump = index < self._index or (keys and keys[-1] > self._index + 1)
        # Some containers land after the key frame that is asked for, so the one before it is tried too.
        if must_jump and not any(self._seek(key) for key in keys[:-3:-1]):
            self._open()
        while self._index < index:
            self._index, self._frame = self._index + 1, next(self._frames, None)
            if self._has_sought and getattr(self._frame, "pts", None) != self.entries[self._index].pts:
                self._can_seek = False
                self._open()
            elif self._frame is None:
                count = self._index
                self._open()
                raise DECORDError(f"the video lists {len(self.entries)} frames, but only {count} can be decoded")
        return self._frame

    def _seek(self, key: int) -> bool:
        wanted = self.entries[key].pts
        self._container.seek(wanted, stream=self._stream)
        self._frames, self._has_sought = self._container.decode(self._stream), True
        self._index, self._frame = key, next((each for each in self._frames if (each.pts or 0) >= wanted), None)
        return self._frame is not None and self._frame.pts == wanted and self._frame.key_frame
