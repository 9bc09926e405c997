"""Kernels that are wrong for a dtype, for certain values, or after certain earlier calls."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.compat.patching import Function
from torchport.ops.known_bugs.record import Avoidance

_LEAST_EXPONENTIAL = 2.0**-24  # half of float32's epsilon, as on CUDA


def _integer_abs(kernel: Function, self: Tensor, *, out: Tensor) -> Tensor:
    result = torch.where(self < 0, -self, self)
    return (out if out.shape == self.shape else out.resize_(self.shape)).copy_(result)


def _without_input(kernel: Function, self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return kernel(self.new_zeros(()).expand(self.shape), *args, **kwargs)


def _has_float_bound(self: Tensor, min: Any, **_: Any) -> bool:
    return self.dtype == torch.int64 and isinstance(min, float)


def _has_unprintable_bound(self: Tensor, *bounds: Any, **_: Any) -> bool:
    """The cache of graphs knows a bound by its first six decimals."""
    return self.is_floating_point() and any(isinstance(each, float) and round(each, 6) != each for each in bounds)


def _tensor_bounds(self: Tensor, bounds: tuple[Any, ...]) -> list[Tensor | None]:
    return [None if each is None else self.new_full((), each) for each in bounds]


def _has_wider_parameters(input: Tensor, _shape: object, weight: Tensor | None, bias: Tensor | None, *_: Any) -> bool:
    dtype = input.dtype
    return dtype in (torch.float16, torch.bfloat16) and any(
        each is not None and each.dtype == torch.float32 for each in (weight, bias)
    )


def _normalize_in_float32(kernel: Function, input: Tensor, shape: list[int], *rest: Any) -> tuple[Tensor, ...]:
    output, *statistics = kernel(input.float(), shape, *map(_widened, rest))
    return output.to(input.dtype), *statistics


def _differentiate_in_float32(kernel: Function, grad: Tensor, input: Tensor, *rest: Any) -> tuple[Tensor | None, ...]:
    grad_input, *others = kernel(grad.float(), input.float(), *map(_widened, rest))
    return None if grad_input is None else grad_input.to(input.dtype), *others


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) else value


def _positive_exponentials(kernel: Function, self: Tensor, lambd: float = 1.0, **kwargs: Any) -> Tensor:
    kernel(self, lambd, **kwargs)
    return self.masked_fill_(self == 0, _LEAST_EXPONENTIAL / lambd)


AVOIDANCES = (
    # https://github.com/pytorch/pytorch/issues/190052. The shaders of the wheels up to 2.13 convert to float32.
    Avoidance(
        "abs-integer-via-float32",
        "abs.out",
        "a comparison and a negation",
        lambda self, *, out: self.dtype in (torch.int32, torch.int64) and out.dtype == self.dtype,
        _integer_abs,
        last=(2, 13),
    ),
    # https://github.com/pytorch/pytorch/issues/187521, mended after 2.13. No report confirms that 2.14 has the mend.
    Avoidance(
        "baddbmm-beta0-nan",
        "baddbmm baddbmm.out",
        "zeros for the ignored input",
        lambda *_, beta=1, **__: beta == 0,
        _without_input,
        last=(2, 14),
    ),
    Avoidance(
        "baddbmm-beta0-nan",
        "baddbmm_",
        "zeros for the ignored input",
        lambda *_, beta=1, **__: beta == 0,
        lambda kernel, self, *args, **kwargs: kernel(self.zero_(), *args, **kwargs),
        last=(2, 14),
    ),
    # https://github.com/pytorch/pytorch/issues/133100 and 167767. The wheel of 2.11 clamps without MPSGraph.
    Avoidance(
        "clamp-min-int-float-bound",
        "clamp_min",
        "a cast first",
        _has_float_bound,
        lambda kernel, self, min: kernel(self.to(torch.get_default_dtype()), min),
        last=(2, 10),
    ),
    *(
        Avoidance(
            "clamp-tiny-min-cached",
            name,
            "tensors as bounds",
            _has_unprintable_bound,
            lambda kernel, self, *bounds, name=name: getattr(torch, name)(self, *_tensor_bounds(self, bounds)),
            last=(2, 10),
        )
        for name in ("clamp", "clamp_", "clamp_min", "clamp_min_", "clamp_max", "clamp_max_")
    ),
    # https://github.com/pytorch/pytorch/issues/190054. The wheel of 2.14 casts the parameters.
    Avoidance(
        "layernorm-mixed-dtype",
        "native_layer_norm",
        "float32",
        _has_wider_parameters,
        _normalize_in_float32,
        last=(2, 13),
    ),
    Avoidance(
        "layernorm-mixed-dtype",
        "native_layer_norm_backward",
        "float32",
        lambda grad, input, shape, mean, rstd, weight, bias, *_: _has_wider_parameters(input, shape, weight, bias),
        _differentiate_in_float32,
        last=(2, 13),
    ),
    # https://github.com/pytorch/pytorch/issues/180744. From 2.13 on a graph's key holds the mode, not just the dropout.
    Avoidance(
        "lstm-eval-after-training",
        "_lstm_mps",
        "a dropout of 0 in eval mode",
        lambda *args: args[5] > 0 and not args[6],
        lambda kernel, *args: kernel(*args[:5], 0.0, *args[6:]),
        last=(2, 12),
    ),
    # https://github.com/pytorch/pytorch/issues/192577: `multinomial` divides by these. The wheel of 2.11 has another
    # kernel, and the mend is newer than 2.14.0.
    Avoidance(
        "multinomial-zero-probability",
        "exponential_",
        "the same draws, but never zero",
        lambda *_, **__: True,
        _positive_exponentials,
        first=(2, 12),
        last=(2, 14),
    ),
)
