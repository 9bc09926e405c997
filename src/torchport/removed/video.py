"""`torchvision.io`'s video functions, with the arguments and results of 0.24. Like those, they need PyAV."""

from __future__ import annotations

import importlib.util
import math
import warnings
from collections.abc import Iterator
from fractions import Fraction
from types import ModuleType
from typing import Any

import numpy as np
import torch

# A packed B-frame can be decoded after frames that are shown later.
_FRAMES_PAST_THE_END = 5
_SAMPLE_TYPES = {"dbl": "<f8", "flt": "<f4", "s16": "<i2", "s32": "<i4", "u8": "u1"}


def has_av() -> bool:
    return importlib.util.find_spec("av") is not None


def require_av() -> None:
    _av()


def _av() -> ModuleType:
    if not has_av():
        raise ImportError("torchvision's video functions need PyAV. Install it: torchport install av")
    return importlib.import_module("av")


def write_video(
    filename: Any,
    video_array: Any,
    fps: float,
    video_codec: str = "libx264",
    options: dict[str, Any] | None = None,
    audio_array: Any = None,
    audio_fps: float | None = None,
    audio_codec: str | None = None,
    audio_options: dict[str, Any] | None = None,
) -> None:
    """Write frames of shape (T, H, W, 3), and samples of shape (channels, N). A float `fps` is rounded."""
    av = _av()
    images = torch.as_tensor(video_array, dtype=torch.uint8).numpy(force=True)
    with av.open(filename, "w") as file:
        video = file.add_stream(video_codec, rate=round(fps) if isinstance(fps, float) else fps)
        video.height, video.width = images.shape[1:3]
        video.pix_fmt = "rgb24" if video_codec == "libx264rgb" else "yuv420p"
        video.options = options or {}
        if audio_array is not None:
            audio = file.add_stream(audio_codec, rate=audio_fps)
            audio.options = audio_options or {}
            samples = torch.as_tensor(audio_array).numpy(force=True)
            samples = samples.astype(_SAMPLE_TYPES[audio.format.name.removesuffix("p")], order="C")
            sound = av.AudioFrame.from_ndarray(samples, audio.format.name, "stereo" if len(samples) > 1 else "mono")
            sound.sample_rate = audio_fps
            file.mux([*audio.encode(sound), *audio.encode()])
        for image in images:
            file.mux(video.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        file.mux(video.encode())


def read_video(
    filename: Any,
    start_pts: float | Fraction = 0,
    end_pts: float | Fraction | None = None,
    pts_unit: str = "pts",
    output_format: str = "THWC",
) -> tuple[torch.Tensor, torch.Tensor, dict[str, Any]]:
    """The frames, the samples, and their rates. A damaged file gives what could be read, with a warning."""
    av = _av()
    if output_format.upper() not in ("THWC", "TCHW"):
        raise ValueError(f"output_format is {output_format!r}. Pass 'THWC' or 'TCHW'.")
    end = math.inf if end_pts is None else end_pts
    if end < start_pts:
        raise ValueError(f"end_pts ({end_pts}) is before start_pts ({start_pts}). Swap them.")
    images, samples = torch.empty(0, 1, 1, 3, dtype=torch.uint8), torch.empty(1, 0, dtype=torch.float32)
    rates: dict[str, Any] = {}
    try:
        with av.open(filename, metadata_errors="ignore") as file:
            for stream in file.streams.video[:1]:
                if frames := _frames(file, stream, *_ticks(stream, start_pts, end, pts_unit)):
                    images = torch.as_tensor(np.stack([frame.to_rgb().to_ndarray() for frame in frames]))
                if stream.average_rate is not None:
                    rates["video_fps"] = float(stream.average_rate)
            for stream in file.streams.audio[:1]:
                span = _ticks(stream, start_pts, end, pts_unit)
                if frames := _frames(file, stream, *span):
                    samples = _samples(frames, span[0])
                rates["audio_fps"] = stream.rate
    except av.FFmpegError as error:
        _warn(filename, error)
    return images.permute(0, 3, 1, 2) if output_format.upper() == "TCHW" else images, samples, rates


def read_video_timestamps(filename: Any, pts_unit: str = "pts") -> tuple[list[Any], float | None]:
    """When each frame is shown, and the frame rate."""
    av = _av()
    try:
        with av.open(filename, metadata_errors="ignore") as file:
            for stream in file.streams.video[:1]:
                unit = stream.time_base if pts_unit == "sec" else 1
                return sorted(frame.pts * unit for frame in _decoded(file, stream)), float(stream.average_rate)
    except av.FFmpegError as error:
        _warn(filename, error)
    return [], None


def _ticks(stream: Any, start: Any, end: Any, unit: str) -> tuple[Any, Any]:
    if unit != "sec":
        return start, end
    per_second = 1 / stream.time_base
    return math.floor(start * per_second), end if end == math.inf else math.ceil(end * per_second)


def _decoded(file: Any, stream: Any) -> Iterator[Any]:
    try:
        yield from (frame for frame in file.decode(stream) if frame.pts is not None)
    except _av().FFmpegError as error:
        _warn(file.name, error)


def _frames(file: Any, stream: Any, start: Any, end: Any) -> list[Any]:
    """From the frame that is current at `start` to the last that begins by `end`."""
    file.seek(max(int(start) - 1 - _FRAMES_PAST_THE_END, 0), stream=stream)
    frames, past = {}, 0
    for frame in _decoded(file, stream):
        frames[frame.pts] = frame
        if (past := past + (frame.pts >= end)) > _FRAMES_PAST_THE_END:
            break
    first = max((time for time in frames if time <= start), default=start) if start > 0 else start
    return [frames[time] for time in sorted(frames) if first <= time <= end]


def _samples(frames: list[Any], start: Any) -> torch.Tensor:
    """As torchvision cut them: only at the start, and by a rate that leaves out the last frame's length."""
    samples = torch.as_tensor(np.concatenate([frame.to_ndarray() for frame in frames], axis=1))
    ticks_per_sample = (frames[-1].pts - frames[0].pts + 1) / samples.shape[1]
    return samples[:, int(max(start - frames[0].pts, 0) / ticks_per_sample) :]


def _warn(filename: Any, error: Exception) -> None:
    warnings.warn(f"could not read all of {filename}: {error}", RuntimeWarning, stacklevel=3)
