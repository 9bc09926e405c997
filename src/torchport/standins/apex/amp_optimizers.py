"""What `apex.amp` adds to training: loss scales, skipped steps, and float32 masters of half-precision weights."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

GROWTH_INTERVAL = 2000  # steps without an overflow, after which a dynamic scale doubles


@dataclasses.dataclass
class LossScaler:
    dynamic: bool
    _loss_scale: float  # programs read and set these two by apex's names
    lowest: float
    highest: float
    _unskipped: int = 0

    def loss_scale(self) -> float:
        return self._loss_scale

    def update(self, overflowed: bool) -> None:
        self._unskipped = 0 if overflowed else self._unskipped + 1
        if overflowed:
            self._loss_scale = max(self.lowest, self._loss_scale / 2)
        elif self.dynamic and self._unskipped == GROWTH_INTERVAL:
            self._loss_scale, self._unskipped = min(self.highest, self._loss_scale * 2), 0


def master_params(optimizer: Any) -> Iterator[Tensor]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


class ScaledOptimizer:
    """The state that amp keeps beside one optimizer, whose `step` it wraps."""

    def __init__(self, optimizer: Any, use_masters: bool) -> None:
        self.optimizer, self._use_masters = optimizer, use_masters
        self.skips_step = False
        self._weights: dict[Tensor, Tensor] = {}  # a master -> the model's weight
        self._unused_masters: list[Tensor] = []
        self._earlier: dict[Tensor, Tensor | None] | None = None  # unscaled gradients, set aside
        self._make_masters()
        step = optimizer.step

        @functools.wraps(step)
        def step_unless_skipped(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if (any(args) or kwargs.get("closure")) and (self._weights or self.skips_step):
                raise RuntimeError("apex.amp does not support a closure with master weights or after an overflow.")
            self._load_masters()
            skipped, self.skips_step = self.skips_step, False
            result = None if skipped else step(*args, **kwargs)
            with torch.no_grad():
                for master, weight in self._weights.items():
                    weight.copy_(master)
                    master.grad = None  # `model.zero_grad()` would not reach it
            return result

        optimizer.step = types.MethodType(step_unless_skipped, optimizer)  # torch's schedulers need a method

    def _make_masters(self) -> None:
        for group in self.optimizer.param_groups if self._use_masters else ():
            for index, weight in enumerate(group["params"]):
                if weight.requires_grad and weight.dtype in (torch.float16, torch.bfloat16):
                    master = group["params"][index] = weight.detach().float().requires_grad_()
                    self._weights[master] = weight
                    self._unused_masters.append(master)
                    if weight in self.optimizer.state:
                        self.optimizer.state[master] = self.optimizer.state.pop(weight)

    def _load_masters(self) -> None:
        """A checkpoint is loaded into the model after `initialize`, so masters take their values at first use."""
        self._make_masters()
        while self._unused_masters:
            master = self._unused_masters.pop()
            master.detach().copy_(self._weights[master].detach())

    def before_backward(self) -> None:
        if self._earlier is None:  # otherwise the last pass delayed its unscaling, and this one adds to it
            self._load_masters()
            self._earlier = {parameter: parameter.grad for parameter in master_params(self.optimizer)}
            for parameter in self._earlier:
                parameter.grad = self._weights.get(parameter, parameter).grad = None

    @torch.no_grad()
    def unscale(self, scale: float) -> list[Tensor]:
        """Add the new gradients, unscaled, to the earlier ones. Returns whether each new one is finite."""
        earlier, self._earlier, finite = self._earlier or {}, None, []
        for parameter, total in earlier.items():
            if (scaled := self._weights.get(parameter, parameter).grad) is not None:
                finite.append((scaled.coalesce().values() if scaled.is_sparse else scaled).isfinite().all())
                new = scaled.to(parameter.dtype).div_(scale) if scale != 1 else scaled.to(parameter.dtype)
                total = new if total is None else total + new
            parameter.grad = total
        return finite
