"""DeepSpeed's Adam ops in plain PyTorch, for when its own cannot be built.

FusedAdam has no op for mps in 0.16, and 0.20's release on PyPI lacks the file of its Metal shader. The op for the CPU,
which offloading uses, needs a compiler and ninja.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torchport.core.runtime import Runtime


def supply_ops(runtime: Runtime, module: ModuleType) -> None:
    for name in vars(module).keys() & {"FusedAdamBuilder", "CPUAdamBuilder"}:
        runtime.ledger.set(module, name, _with_fallback(runtime, getattr(module, name), name.removesuffix("Builder")))


def _with_fallback(runtime: Runtime, builder: Any, op: str) -> type:
    uses = runtime.events.substitution(f"DeepSpeed's {op} op", "plain torch ops", "slower", "library-patch")

    class Builder:
        def __getattr__(self, name: str) -> Any:
            return getattr(builder(), name)

        def load(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return builder().load(*args, **kwargs)
            except Exception:  # each release and each missing tool has an error of its own
                uses.hit()
                return _AdamOps()

    return Builder


class _AdamOps:
    """The functions of both extensions. DeepSpeed passes every argument by position."""

    def __init__(self) -> None:
        self._decoupled: dict[int, bool] = {}  # by optimizer

    def create_adam(self, optimizer: int, *options: Any) -> None:
        self._decoupled[optimizer] = options[5]  # after the rate, both betas, eps and the decay

    def destroy_adam(self, optimizer: int) -> None:
        self._decoupled.pop(optimizer, None)

    def adam_copy_supported(self) -> bool:
        return False

    adam_grad_scale_supported = adam_copy_supported

    def adam_update(self, optimizer: int, step: int, *rest: Any) -> None:
        lr, beta1, beta2, eps, decay, corrects, weight, grad, mean, square = rest
        options = lr, beta1, beta2, eps, step, self._decoupled[optimizer], corrects, decay
        self.multi_tensor_adam(0, None, [[grad], [weight], [mean], [square]], *options)

    @torch.no_grad()
    def multi_tensor_adam(self, chunk: int, overflow: object, tensors: list[list[Tensor]], *options: Any) -> None:
        lr, beta1, beta2, eps, step, decoupled, corrects, decay = options
        first, second = (1 - beta1**step, 1 - beta2**step) if corrects else (1, 1)
        for grad, *stored in zip(*tensors, strict=True):
            weight, mean, square = working = [each.float() for each in stored]  # the kernels compute in float32
            grad = grad.float() if decoupled else grad.float().add(weight, alpha=decay)
            mean.lerp_(grad, 1 - beta1)
            square.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
            if decoupled:
                weight.mul_(1 - lr * decay)
            weight.addcdiv_(mean, (square / second).sqrt_().add_(eps), value=-lr / first)
            for target, value in zip(stored, working, strict=True):
                if target is not value:
                    target.copy_(value)
