"""Which calls the device computes without holding their scores."""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.compat.kernels import registered
from torchport.compat.private_names import _DisableTorchDispatch, _get_mem_efficient_sdp_enabled

_LONGEST_DECODE = 8  # for so few queries mps has other kernels, which allocate the scores
_TRIAL_QUERIES, _TRIAL_KEYS = 9, 11


class FusedKernels:
    """torch 2.13 fuses the forward pass for some head sizes and masks, and 2.16 for all. No backward pass is fused."""

    def __init__(self) -> None:
        self.fuses_everything = "aten::_scaled_dot_product_efficient_attention" in registered("MPS")
        self._answers: dict[object, bool] = {}

    def take(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
        if not (query.dim() == key.dim() == value.dim() == 4 and query.size(-2) > _LONGEST_DECODE):
            return False
        if len(query) != len(key) or key.shape[:2] != value.shape[:2] or key.size(1) > query.size(1):
            return False
        if self.fuses_everything:
            return bool(_get_mem_efficient_sdp_enabled())
        kind = query.dtype, query.size(-1), value.size(-1), mask is not None and mask.dtype == torch.float32
        if kind not in self._answers:
            self._answers[kind] = not _returns_scores(query.device, *kind)
        return self._answers[kind]


def _returns_scores(device: torch.device, dtype: torch.dtype, size: int, value_size: int, has_float_mask: bool) -> bool:
    """Only the kernel that holds the scores returns them, so a tiny call shows which kernel a large one would get."""
    with _DisableTorchDispatch():
        query, key, value = (
            torch.zeros(1, 1, *shape, dtype=dtype, device=device)
            for shape in ((_TRIAL_QUERIES, size), (_TRIAL_KEYS, size), (_TRIAL_KEYS, value_size))
        )
        mask = torch.zeros(_TRIAL_QUERIES, _TRIAL_KEYS, dtype=torch.float32, device=device) if has_float_mask else None
        scores = torch.ops.aten._scaled_dot_product_attention_math_for_mps(query, key, value, mask)[1]
    return scores is not None and scores.size(-1) == _TRIAL_KEYS
