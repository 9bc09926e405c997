"""Shuffling under a default device. torch's samplers name no device, so their generator and tensors would disagree."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import dataloader, dataset, distributed, sampler

from torchport.core.ledger import Ledger

TYPE_CHECKING = False
if TYPE_CHECKING:
    from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    keep_on_host(redirect.ledger)


def keep_on_host(ledger: Ledger) -> None:
    for module in (sampler, dataloader, distributed):
        ledger.set(module, "torch", _SamplersTorch())
    ledger.set(dataset, "randperm", _beside_generator("randperm"))


def _device_of(generator: torch.Generator | None) -> torch.device | str:
    return "cpu" if generator is None else generator.device


def _beside_generator(name: str) -> Callable[..., torch.Tensor]:
    def draw(*args: Any, **kwargs: Any) -> torch.Tensor:
        return getattr(torch, name)(*args, **{"device": _device_of(kwargs.get("generator")), **kwargs})

    return draw


class _SamplersTorch:
    """`torch`, as those modules see it."""

    randperm = staticmethod(_beside_generator("randperm"))
    randint = staticmethod(_beside_generator("randint"))

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    @staticmethod
    def as_tensor(data: Any, **options: Any) -> torch.Tensor:
        return torch.as_tensor(data, **{"device": "cpu", **options})

    @staticmethod
    def multinomial(weights: torch.Tensor, *args: Any, generator: torch.Generator | None = None) -> torch.Tensor:
        if generator is not None and generator.device.type != "cpu":
            weights = weights.to(generator.device, torch.float32 if generator.device.type == "mps" else None)
        return torch.multinomial(weights, *args, generator=generator)

    @staticmethod
    def empty(size: Any, **options: Any) -> Any:
        return _Seed() if size == () and options == {"dtype": torch.int64} else torch.empty(size, **options)


class _Seed:
    """`torch.empty((), dtype=torch.int64)`, put off until `random_` says which generator fills it."""

    @staticmethod
    def random_(generator: torch.Generator | None = None) -> torch.Tensor:
        return torch.empty((), dtype=torch.int64, device=_device_of(generator)).random_(generator=generator).cpu()
