"""`causal_conv1d.cpp_functions` and the extension `causal_conv1d_cuda`, which copies of Mamba's Python code call."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.core.errors import not_portable
from torchport.standins.causal_conv1d.interface import causal_conv1d_fn
from torchport.standins.causal_conv1d.interface import causal_conv1d_update as update
from torchport.standins.recompute import gradients

__all__ = ["causal_conv1d_bwd_function", "causal_conv1d_fwd_function", "causal_conv1d_update_function"]

# The extension takes its arguments by position, and each release since 1.0 that changed them changed their number.
_FORWARD = (
    "x weight bias silu",
    "x weight bias seq_idx silu",
    "x weight bias seq_idx initial final silu",
    "x weight bias seq_idx initial out final silu",
)
_BACKWARD = (
    "x weight bias dout dx silu",
    "x weight bias dout seq_idx dx silu",
    "x weight bias dout seq_idx initial dfinal dx return_dinitial silu",
    "x weight bias dout seq_idx initial dfinal dx dweight dbias dinitial silu",
)
_UPDATE = (
    "x state weight bias silu",
    "x state weight bias silu lengths",
    "x state weight bias silu lengths indices",
    "x state weight bias out silu lengths indices",
)


@torch.no_grad()
def causal_conv1d_fwd_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    final_states_out: Tensor | None,
    silu_activation: bool,
) -> Tensor:
    has_final, activation = final_states_out is not None, "silu" if silu_activation else None
    result = causal_conv1d_fn(x, weight, bias, seq_idx, initial_states, has_final, final_states_out, activation)
    return result[0] if has_final else result


def causal_conv1d_bwd_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dout: Tensor,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    dfinal_states: Tensor | None,
    dx: Tensor | None,
    return_dinitial_states: bool,
    silu_activation: bool,
) -> tuple[Any, ...]:
    def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, initial: Tensor | None) -> Any:
        activation = "silu" if silu_activation else None
        result = causal_conv1d_fn(x, weight, bias, seq_idx, initial, dfinal_states is not None, None, activation)
        return (result,) if dfinal_states is None else result

    upstream = (dout,) if dfinal_states is None else (dout, dfinal_states)
    found, dweight, dbias, dinitial = gradients(convolve, (x, weight, bias, initial_states), upstream)
    return _into(dx, found), dweight, dbias, dinitial if return_dinitial_states else None


def causal_conv1d_update_function(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    silu_activation: bool,
    cache_seqlens: Tensor | None,
    conv_state_indices: Tensor | None,
) -> Tensor:
    return update(x, conv_state, weight, bias, "silu" if silu_activation else None, cache_seqlens, conv_state_indices)


def causal_conv1d_fwd(*args: Any) -> Tensor:
    *given, out = _select(_FORWARD, args, "x weight bias seq_idx initial final silu out")
    return _into(out, causal_conv1d_fwd_function(*given))


def causal_conv1d_bwd(*args: Any) -> list[Any]:
    given = _select(_BACKWARD, args, "x weight bias dout seq_idx initial dfinal dx silu")
    given.insert(-1, True)  # return_dinitial_states
    outs = _select(_BACKWARD, args, "dweight dbias dinitial")
    dx, *others = causal_conv1d_bwd_function(*given)
    results = [dx, *map(_into, outs, others)]
    return results if len(args) >= len(_BACKWARD[2].split()) else results[:3]


def causal_conv1d_update(*args: Any) -> Tensor:
    *given, out = _select(_UPDATE, args, "x state weight bias silu lengths indices out")
    return _into(out, causal_conv1d_update_function(*given))


def _select(forms: tuple[str, ...], args: tuple[Any, ...], wanted: str) -> list[Any]:
    for names in map(str.split, forms):
        if len(names) == len(args):
            return list(map(dict(zip(names, args, strict=True)).get, wanted.split()))
    raise not_portable(
        f"no release of causal_conv1d_cuda from 1.0 to 1.6 takes these {len(args)} arguments",
        "Call causal_conv1d.causal_conv1d_fn instead.",
    )


def _into(out: Tensor | None, value: Any) -> Any:
    return value if out is None else out.copy_(value)
