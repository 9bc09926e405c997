"""Second and forward derivatives. CUDA has them for these layers, and the device's fused ops do not."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from torchport.compat.kernels import Kernels, dispatch_key, registered
from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import run_kernel
from torchport.compat.private_names import DispatchKey
from torchport.compat.schemas import find_op
from torchport.core.imports import resolve
from torchport.core.runtime import Runtime

aten = torch.ops.aten


def install(runtime: Runtime) -> None:
    if not runtime.translates or runtime.written_for != "cuda":
        return
    kernels, key = Kernels(runtime.ledger), dispatch_key(runtime.device)
    native, levels, covers_forward = registered(key), 0, False

    def cover(name: str, derivative: str, is_needed: Callable[[], object], by_other_ops: Function) -> None:
        if (name := f"aten::{name}") in native:
            row = runtime.events.substitution(
                f"{name} ({derivative})", "other ops on the device", "same", "replaced-op"
            )

            def kernel(present: Function, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
                if is_needed() and (result := by_other_ops(*args, **kwargs)) is not NotImplemented:
                    row.hit()
                    return result
                return present(keys, *args, **kwargs)

            # The tensors of torch.func reach autograd without their device's key, if that is mps.
            for each in {key, "Other"} if name.endswith("_for_mps") else {key}:
                kernels.put_in_front(name, f"Autograd{each}", lambda present: functools.partial(kernel, present))

    def entering(enter: Function) -> Function:
        """Frequent ops get their kernels only in a program that uses forward mode."""

        def enter_level() -> Any:
            nonlocal levels, covers_forward
            if not covers_forward:
                covers_forward = True
                for name, by_other_ops in _FORWARD.items():
                    cover(name, "forward derivative", lambda: levels, by_other_ops)
            level, levels = enter(), levels + 1
            return level

        return enter_level

    def leaving(leave: Function) -> Function:
        def leave_level(**options: Any) -> None:
            nonlocal levels
            leave(**options)
            levels = max(levels - 1, 0)

        return leave_level

    # A backward pass is recorded only if it is to be differentiated.
    cover("max_pool2d_backward", "second derivative", torch.is_grad_enabled, _from_host("max_pool2d_backward"))
    cover("_scaled_dot_product_flash_attention_for_cpu_backward", "second derivative", torch.is_grad_enabled, _backward)
    # cuDNN has no second derivative either, so a program that needs one switches it off.
    cover("_lstm_mps", "without cuDNN", lambda: torch.is_grad_enabled() and not torch.backends.cudnn.enabled, _lstm)
    wrap(runtime.ledger, forward_ad, "enter_dual_level", entering)
    wrap(runtime.ledger, forward_ad, "exit_dual_level", leaving)


def _from_host(name: str) -> Function:
    """The CPU's versions of mps's ops are made of ops that every device has."""
    return lambda *args, **kwargs: resolve(f"torchport.host.mps_ops:{name}")(*args, **kwargs)


def _composite(name: str) -> Function:
    key = DispatchKey.CompositeImplicitAutograd
    return lambda *args, **kwargs: run_kernel(find_op(f"aten::{name}"), key, args, kwargs)


def _lstm(*args: Any) -> Any:
    return *resolve("torchport.ops.limits.recurrent:as_packed_sequence")(*args), None, None, None


def _cpu_attention(
    query: Tensor, key: Tensor, value: Tensor, *options: Any, attn_mask: Tensor | None = None, **named: Any
) -> Any:
    return _from_host("attention")(query, key, value, attn_mask, *options, **named)


def _backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _output: Tensor,
    _totals: Tensor,
    _dropout: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Sequence[Tensor]:
    """Of attention in float64, which CUDA does not fuse."""
    if query.dtype != torch.float64 or key.shape[:-2] != query.shape[:-2]:
        return NotImplemented  # type: ignore[no-any-return]
    weights = aten._scaled_dot_product_attention_math(query, key, value, attn_mask, 0.0, is_causal, scale=scale)[1]
    of_weights = grad @ value.mT
    of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True))
    of_scores = of_scores * (query.size(-1) ** -0.5 if scale is None else scale)
    return of_scores @ key, of_scores.mT @ query, weights.mT @ grad


_FORWARD: dict[str, Function] = {
    "linear": _composite("linear"),
    "max_pool2d": _composite("max_pool2d"),
    "_scaled_dot_product_attention_math_for_mps": _from_host("attention"),
    "_scaled_dot_product_flash_attention_for_cpu": _cpu_attention,
    "_fused_rms_norm": _composite("_fused_rms_norm"),
}
