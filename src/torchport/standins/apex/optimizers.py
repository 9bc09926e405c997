"""`apex.optimizers`, with apex's defaults, which are not torch's. Updates are computed in float32 or wider."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import required

from torchport.core.errors import not_portable
from torchport.standins import usage
from torchport.standins.operands import wide
from torchport.standins.pickled_names import pickle_classes_as

__all__ = ["FusedAdagrad", "FusedAdam", "FusedLAMB", "FusedNovoGrad", "FusedSGD"]

Table = dict[str, Any]


def _kept(state: Table, name: str, like: Tensor) -> Tensor:
    """A running value. Loading a state dict narrows it to the parameter's dtype, so it is widened on each use."""
    state[name] = wide(state[name]) if name in state else torch.zeros_like(like)
    return state[name]


def _corrections(group: Table) -> tuple[float, float]:
    first, second = (1 - beta ** group["step"] if group["bias_correction"] else 1.0 for beta in group["betas"])
    return first, second


def _adam_direction(weight: Tensor, grad: Tensor, state: Table, group: Table, decoupled: bool) -> Tensor:
    (beta1, beta2), decay, (correction1, correction2) = group["betas"], group["weight_decay"], _corrections(group)
    if not decoupled:
        grad = grad + decay * weight
    share = 1 - beta1 if group.get("grad_averaging", True) else 1.0
    mean = _kept(state, "exp_avg", weight).mul_(beta1).add_(grad, alpha=share)
    square = _kept(state, "exp_avg_sq", weight).mul_(beta2).add_(grad * grad, alpha=1 - beta2)
    direction = mean / correction1 / ((square / correction2).sqrt() + group["eps"])
    return direction + decay * weight if decoupled else direction


class _Fused(torch.optim.Optimizer):
    master_weights = capturable = False

    def __init__(self, params: Any, set_grad_none: bool, amsgrad: bool = False, **defaults: Any) -> None:
        if amsgrad:
            raise RuntimeError(f"{type(self).__name__} does not support the AMSGrad variant.")
        super().__init__(params, defaults)
        self.set_grad_none = set_grad_none

    def __getstate__(self) -> Table:
        options = {name: value for name, value in vars(self).items() if isinstance(value, bool)}
        return {**super().__getstate__(), **options}

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        super().zero_grad(self.set_grad_none if set_to_none is None else set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        usage.count(f"apex.optimizers.{type(self).__name__}", "torch operations")
        loss = None if closure is None else closure()
        with torch.no_grad():
            divisor = self._gradient_divisor()
            for group in self.param_groups:
                self._count_step(group)
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, parameter.grad, divisor, group)
        return loss

    def _count_step(self, group: Table) -> None:
        """apex counts by group, not by parameter. A CUDA graph's replay advances only a count that is a tensor."""
        if self.capturable and group["params"]:
            device = group["params"][0].device
            group["step"] = torch.as_tensor(group.get("step", 0), dtype=torch.int32, device=device).reshape(()).add_(1)
        else:
            group["step"] = int(group.get("step", 0)) + 1

    def _update(self, parameter: Tensor, grad: Tensor, divisor: Tensor | None, group: Table) -> None:
        if grad.is_sparse:
            raise RuntimeError(f"{type(self).__name__} does not support sparse gradients.")
        state, weight = self.state[parameter], wide(parameter.detach())
        if self.master_weights and weight.dtype != parameter.dtype:
            weight = state["master"] = wide(state.get("master", weight))
        grad = wide(grad) if divisor is None else wide(grad) / divisor
        weight.sub_(group["lr"] * self._direction(weight, grad, state, group))
        if weight.dtype != parameter.dtype:
            parameter.copy_(weight)

    def _gradient_divisor(self) -> Tensor | None:
        return None

    def _direction(self, weight: Tensor, grad: Tensor, state: Table, group: Table) -> Tensor:
        """What to subtract from the weight, before the learning rate."""
        raise NotImplementedError


class FusedAdam(_Fused):
    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        adam_w_mode: bool = True,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        set_grad_none: bool = True,
        capturable: bool = False,
        master_weights: bool = False,
    ) -> None:
        defaults = dict(lr=lr, bias_correction=bias_correction, betas=betas, eps=eps, weight_decay=weight_decay)
        super().__init__(params, set_grad_none, amsgrad, **defaults)
        self.adam_w_mode, self.master_weights = bool(adam_w_mode), bool(master_weights)
        self.capturable = bool(capturable)
        for group in self.param_groups if capturable else ():
            if group["params"]:  # so that a program can change the rate of a captured step, in place
                group["lr"] = torch.as_tensor(group["lr"], dtype=torch.float32, device=group["params"][0].device)

    def step(
        self,
        closure: Callable[[], Any] | None = None,
        grads: Any = None,
        output_params: Any = None,
        scale: Any = None,
        grad_norms: Any = None,
        grad_scaler: Any = None,
    ) -> Any:
        if any(each is not None for each in (grads, output_params, scale, grad_norms, grad_scaler)):
            raise not_portable("FusedAdam.step takes only a closure", "Scale the loss with torch.amp.GradScaler.")
        return super().step(closure)

    def _direction(self, weight: Tensor, grad: Tensor, state: Table, group: Table) -> Tensor:
        return _adam_direction(weight, grad, state, group, self.adam_w_mode)


class FusedLAMB(_Fused):
    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        adam_w_mode: bool = True,
        grad_averaging: bool = True,
        set_grad_none: bool = True,
        max_grad_norm: float = 1.0,
        use_nvlamb: bool = False,
    ) -> None:
        defaults = dict(lr=lr, bias_correction=bias_correction, betas=betas, eps=eps, weight_decay=weight_decay)
        defaults.update(grad_averaging=grad_averaging, max_grad_norm=max_grad_norm)
        super().__init__(params, set_grad_none, amsgrad, **defaults)
        self.adam_w_mode, self.use_nvlamb = bool(adam_w_mode), bool(use_nvlamb)

    def _gradient_divisor(self) -> Tensor | None:
        grads = [each.grad for group in self.param_groups for each in group["params"] if each.grad is not None]
        if not grads:
            return None
        norm = torch.stack([wide(grad).norm() for grad in grads]).norm()
        return (norm / self.defaults["max_grad_norm"]).clamp(min=1)

    def _direction(self, weight: Tensor, grad: Tensor, state: Table, group: Table) -> Tensor:
        direction = _adam_direction(weight, grad, state, group, self.adam_w_mode)
        if not (group["weight_decay"] or self.use_nvlamb):
            return direction
        weight_norm, direction_norm = weight.norm(), direction.norm()
        return direction * torch.where((weight_norm > 0) & (direction_norm > 0), weight_norm / direction_norm, 1)


class FusedSGD(_Fused):
    def __init__(
        self,
        params: Any,
        lr: Any = required,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        wd_after_momentum: bool = False,
        materialize_master_grads: bool = True,
        set_grad_none: bool = False,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError("Nesterov momentum requires a momentum and zero dampening")
        defaults = dict(lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay, nesterov=nesterov)
        super().__init__(params, set_grad_none, False, **defaults)
        self.wd_after_momentum = bool(wd_after_momentum)

    def _direction(self, weight: Tensor, grad: Tensor, state: Table, group: Table) -> Tensor:
        decay, momentum = group["weight_decay"] * weight, group["momentum"]
        if not self.wd_after_momentum:
            grad = grad + decay
        if momentum:
            share = 1 - group["dampening"] if "momentum_buffer" in state else 1
            velocity = _kept(state, "momentum_buffer", weight).mul_(momentum).add_(grad, alpha=share)
            grad = grad + momentum * velocity if group["nesterov"] else velocity
        return grad + decay if self.wd_after_momentum else grad


class FusedAdagrad(_Fused):
    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        eps: float = 1e-10,
        weight_decay: float = 0.0,
        set_grad_none: bool = True,
        adagrad_w_mode: bool = False,
    ) -> None:
        super().__init__(params, set_grad_none, lr=lr, eps=eps, weight_decay=weight_decay)
        self.adagrad_w_mode = bool(adagrad_w_mode)

    def _direction(self, weight: Tensor, grad: Tensor, state: Table, group: Table) -> Tensor:
        decay = group["weight_decay"] * weight
        if not self.adagrad_w_mode:
            grad = grad + decay
        direction = grad / (_kept(state, "sum", weight).add_(grad * grad).sqrt() + group["eps"])
        return direction + decay if self.adagrad_w_mode else direction


class FusedNovoGrad(_Fused):
    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        reg_inside_moment: bool = False,
        grad_averaging: bool = True,
        norm_type: int = 2,
        init_zero: bool = False,
        set_grad_none: bool = True,
    ) -> None:
        if norm_type not in (0, 2):
            raise RuntimeError("FusedNovoGrad supports norm_type 2, and 0 for the infinity norm.")
        defaults = dict(lr=lr, bias_correction=bias_correction, betas=betas, eps=eps, weight_decay=weight_decay)
        defaults.update(grad_averaging=grad_averaging, norm_type=norm_type, init_zero=init_zero)
        super().__init__(params, set_grad_none, amsgrad, **defaults)
        self.reg_inside_moment = bool(reg_inside_moment)

    def _direction(self, weight: Tensor, grad: Tensor, state: Table, group: Table) -> Tensor:
        (beta1, beta2), (correction1, correction2) = group["betas"], _corrections(group)
        norm, power = (grad.norm(), 2) if group["norm_type"] == 2 else (grad.abs().max(), 1)
        before = wide(state.get("grad_norm", torch.zeros_like(norm) if group["init_zero"] else norm))
        state["grad_norm"] = (beta2 * before**power + (1 - beta2) * norm**power) ** (1 / power)
        divisor, decay = state["grad_norm"] / correction2**0.5 + group["eps"], group["weight_decay"] * weight
        if self.reg_inside_moment:
            grad = grad / divisor + decay
        mean = _kept(state, "exp_avg", weight).mul_(beta1).add_(grad, alpha=1 - beta1 if group["grad_averaging"] else 1)
        return mean / correction1 if self.reg_inside_moment else mean / correction1 / divisor + decay


pickle_classes_as(__name__, "torchport.standins.apex_optimizers")
