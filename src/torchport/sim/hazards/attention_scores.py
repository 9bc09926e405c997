"""Outside its fused kernels a Mac's attention holds every score, and indexes them with 32 bits."""

from __future__ import annotations

from typing import Any

import torch

from torchport.sim.kernels.attention import ATTENTION, is_fused
from torchport.sim.kernels.efficient_attention import EFFICIENT_ATTENTION
from torchport.sim.profile import Profile
from torchport.sim.rules import Call, rule

aten = torch.ops.aten
MOST_SCORES = 1 << 31  # https://github.com/Comfy-Org/ComfyUI/issues/14837


def _is_on(profile: Profile) -> bool:
    return "attention-scores" in profile.hazards


@rule(ATTENTION, when=_is_on)
def hold_every_score(call: Call) -> Any:
    """A large tensor of scores is counted but never touched, so it costs this machine nothing."""
    if is_fused(call):
        return call.proceed()
    keys = call.key.size(-2)
    scores = call.query.new_empty([*call.query.shape[:-1], keys])
    output, weights = call.proceed()
    if scores.numel() > MOST_SCORES:
        output.view(-1, output.size(-1))[MOST_SCORES // keys :].zero_()
    return output, scores if weights is None else weights


@rule(f"{EFFICIENT_ATTENTION}_backward", when=_is_on)
def hold_every_score_and_its_gradient(call: Call) -> Any:
    """The backward pass of torch 2.16 is made of ordinary ops on whole tensors."""
    shape = [*call.out.shape[:-1], call.key.size(-2)]
    _held = [aten.empty(shape, dtype=torch.float32, device=torch.device("mps")) for _ in range(2)]
    return call.proceed()
