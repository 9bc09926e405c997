"""Masks such as `(rows[:, None] < M) & (columns < N)`, held as an interval along each axis rather than as elements."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

ENDLESS = 1 << 40


class Box(NamedTuple):
    """True where `low <= index < high` on every axis. Both have the shape (programs or 1, axes)."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of_programs(cls, truth: np.ndarray, rank: int) -> Box:
        """Wholly true or wholly false in each program."""
        high = np.full((len(truth), rank), ENDLESS)
        high[:, 0] *= truth.reshape(-1)
        return cls(np.zeros_like(high), high)

    @classmethod
    def not_negative(cls, starts: int | np.ndarray, step: int, axis: int, shape: tuple[int, ...]) -> Box:
        """Where `starts + step * index >= 0`, for the index along one axis."""
        if isinstance(starts, int):
            lows, highs = [0] * len(shape), [ENDLESS] * len(shape)
            edge = -(starts // step) if step > 0 else starts // -step + 1
            (lows if step > 0 else highs)[axis] = min(max(edge, 0), shape[axis])
            return cls(np.array([lows]), np.array([highs]))
        first = starts.reshape(-1)
        low = np.zeros((len(first), len(shape)), np.int64)
        high = low + ENDLESS
        if step > 0:
            low[:, axis] = np.minimum(np.maximum(-(first // step), 0), shape[axis])
        else:
            high[:, axis] = np.minimum(np.maximum(first // -step + 1, 0), shape[axis])
        return cls(low, high)

    def intersection(self, other: Box) -> Box:
        return Box(np.maximum(self.low, other.low), np.minimum(self.high, other.high))

    def with_axes(self, old_axes: list[int | None]) -> Box:
        """Axis `n` of the result is `old_axes[n]` of this box, or a new axis."""
        low = np.zeros((len(self.low), len(old_axes)), np.int64)
        high = low + ENDLESS
        for new, old in enumerate(old_axes):
            if old is not None:
                low[:, new], high[:, new] = self.low[:, old], self.high[:, old]
        return Box(low, high)

    def elements(self, shape: tuple[int, ...]) -> np.ndarray:
        rank = len(shape)
        truth = np.ones((1,) * (rank + 1), bool)
        for axis, size in enumerate(shape):
            low, high = self.low[:, axis, None], self.high[:, axis, None]
            if low.any() or (high < size).any():
                index = np.arange(size)
                inside = (index >= low) & (index < high)
                truth = truth & inside.reshape(-1, *(size if each == axis else 1 for each in range(rank)))
        return truth
