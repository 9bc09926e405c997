"""MPSGraph ends the process when it is asked to multiply tensors whose numbers of heads differ."""

from __future__ import annotations

import os
from typing import Any

from torchport.sim.kernels.attention import ATTENTION, is_fused
from torchport.sim.rules import Call, rule

_LAST_WORDS = b"error: incompatible dimensions\nerror: invalid shape\nLLVM ERROR: Failed to infer result type(s).\n"


@rule(ATTENTION, when=lambda profile: "grouped-attention" in profile.hazards)
def abort_on_unmatched_heads(call: Call) -> Any:
    """From torch 2.7 on (pytorch/pytorch#149147) keys and values are repeated first, both by the keys' factor."""
    operands = call.query, call.key, call.value
    if min(each.dim() for each in operands) < 3 or is_fused(call):
        return call.proceed()
    heads, key_heads, value_heads = (each.size(-3) for each in operands)
    if heads <= key_heads or not key_heads or heads % key_heads:
        return call.proceed()
    repeats = heads // key_heads if call.profile.torch >= (2, 7) else 1
    if not {key_heads * repeats, value_heads * repeats} <= {1, heads}:
        os.write(2, _LAST_WORDS)
        os.abort()
    return call.proceed()
