"""Ops that torch can itself express in other ops.

They are listed by name because many of torch's decompositions lead back to the op, lose precision, or need memory
quadratic in their input.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.private_names import decomposition_table
from torchport.compat.schemas import find_op
from torchport.host.mps_ops import attention
from torchport.ops.replacements.table import replaces, require

_DECOMPOSED = (
    "_addmm_activation",
    "channel_shuffle",
    "heaviside",
    "native_dropout_backward",
    "special_log_ndtr",
    "unfold_backward",
    "vdot",
)
_DECOMPOSED_FOR_FLOATS = ("grid_sampler_2d", "hardshrink", "isneginf", "isposinf", "mvlgamma", "sinc", "special_entr")
# Overloads that are missing although the device has another overload that does the work.
_SIBLINGS = {
    "logit_": "logit",
    "max.unary_out": "max",
    "min.unary_out": "min",
    "std.correction_out": "std.correction",
    "var.correction_out": "var.correction",
}


def _decomposed(name: str, floats_only: bool) -> Callable[..., Any]:
    def decomposed(first: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        require(first.numel(), first.is_floating_point() or not floats_only)
        require(name != "heaviside" or first.dtype == args[0].dtype)  # the decomposition would promote
        require(name != "channel_shuffle" or (first.dim() > 2 and args[0] > 0 and first.shape[1] % args[0] == 0))
        decomposition = decomposition_table.get(find_op(f"aten::{name}"))
        require(decomposition)
        return decomposition(first, *args, **kwargs)

    return decomposed


for _name in _DECOMPOSED + _DECOMPOSED_FOR_FLOATS:
    replaces(_name)(_decomposed(_name, _name in _DECOMPOSED_FOR_FLOATS))
for _name, _sibling in _SIBLINGS.items():
    replaces(_name)(find_op(f"aten::{_sibling}"))
replaces("_scaled_dot_product_attention_math_for_mps")(attention)  # torch's reference attention, on any device
