"""`apex.parallel.LARC`: a rate for each layer, from its weights' and gradients' norms (arxiv.org/abs/1708.03888)."""

from __future__ import annotations

from typing import Any

import torch

from torchport.standins import usage

__all__ = ["LARC"]

_FORWARDED = ("add_param_group", "load_state_dict", "state", "state_dict", "zero_grad")


class LARC:
    def __init__(self, optimizer: Any, trust_coefficient: float = 0.02, clip: bool = True, eps: float = 1e-8) -> None:
        self.optim, self.trust_coefficient, self.clip, self.eps = optimizer, trust_coefficient, clip, eps

    def __getattr__(self, name: str) -> Any:
        if name not in _FORWARDED:
            raise AttributeError(f"'LARC' object has no attribute {name!r}")
        return getattr(self.optim, name)

    @property
    def param_groups(self) -> Any:
        return self.optim.param_groups

    @param_groups.setter
    def param_groups(self, groups: Any) -> None:
        self.optim.param_groups = groups

    @torch.no_grad()
    def step(self) -> None:
        usage.count("apex.parallel.LARC", "torch operations", "same")
        decays = [group.get("weight_decay", 0) for group in self.param_groups]
        for group, decay in zip(self.param_groups, decays, strict=True):
            group["weight_decay"] = 0  # it is in the gradients instead, so that the rate scales it too
            for weight in (each for each in group["params"] if each.grad is not None):
                size, slope = weight.norm(), weight.grad.norm()
                rate = self.trust_coefficient * size / (slope + decay * size + self.eps)
                rate = (rate / group["lr"]).clamp(max=1) if self.clip else rate
                weight.grad.copy_(((weight.grad + decay * weight) * rate).where((size > 0) & (slope > 0), weight.grad))
        try:
            self.optim.step()
        finally:
            for group, decay in zip(self.param_groups, decays, strict=True):
                group["weight_decay"] = decay
