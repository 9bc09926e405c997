"""The stand-in for sageattention 1 and 2: the attention that its 8-bit kernels approximate, without quantisation."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.ops.attention import passes
from torchport.ops.attention.scoring import Scoring, hide
from torchport.standins import attention, usage
from torchport.standins.flash_attn import layouts

__version__ = "2.2.0+torchport"
__all__ = [
    "__version__",
    "sageattn",
    "sageattn_qk_int8_pv_fp8_cuda",
    "sageattn_qk_int8_pv_fp8_cuda_sm90",
    "sageattn_qk_int8_pv_fp16_cuda",
    "sageattn_qk_int8_pv_fp16_triton",
    "sageattn_varlen",
]

# These choose only how the real kernels quantise.
_QUANTISATION = ("smooth_k", "smooth_v", "qk_quant_gran", "pv_accum_dtype", "quantization_backend")


def sageattn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    is_causal: bool = False,
    sm_scale: float | None = None,
    return_lse: bool = False,
    **kwargs: Any,
) -> Any:
    return _attend(q, k, v, tensor_layout, is_causal, sm_scale, return_lse, **kwargs)


def sageattn_qk_int8_pv_fp16_triton(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    quantization_backend: str = "triton",
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    sm_scale: float | None = None,
    smooth_k: bool = True,
    return_lse: bool = False,
    **kwargs: Any,
) -> Any:
    return _attend(q, k, v, tensor_layout, is_causal, sm_scale, return_lse, attn_mask, **kwargs)


def sageattn_qk_int8_pv_fp16_cuda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    is_causal: bool = False,
    qk_quant_gran: str = "per_thread",
    sm_scale: float | None = None,
    pv_accum_dtype: str = "fp32",
    smooth_k: bool = True,
    smooth_v: bool = False,
    return_lse: bool = False,
    **kwargs: Any,
) -> Any:
    return _attend(q, k, v, tensor_layout, is_causal, sm_scale, return_lse, **kwargs)


def sageattn_qk_int8_pv_fp8_cuda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    is_causal: bool = False,
    qk_quant_gran: str = "per_thread",
    sm_scale: float | None = None,
    pv_accum_dtype: str = "fp32+fp16",
    smooth_k: bool = True,
    smooth_v: bool = False,
    return_lse: bool = False,
    **kwargs: Any,
) -> Any:
    return _attend(q, k, v, tensor_layout, is_causal, sm_scale, return_lse, **kwargs)


def sageattn_qk_int8_pv_fp8_cuda_sm90(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    is_causal: bool = False,
    qk_quant_gran: str = "per_thread",
    sm_scale: float | None = None,
    pv_accum_dtype: str = "fp32+fp32",
    smooth_k: bool = True,
    return_lse: bool = False,
    **kwargs: Any,
) -> Any:
    return _attend(q, k, v, tensor_layout, is_causal, sm_scale, return_lse, **kwargs)


def sageattn_varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    is_causal: bool = False,
    sm_scale: float | None = None,
    smooth_k: bool = True,
    **kwargs: Any,
) -> Tensor:
    _begin(kwargs)
    scoring = Scoring(sm_scale, is_causal, from_top_left=True)
    return layouts.attend(q, k, v, scoring, starts_q=cu_seqlens_q, starts_k=cu_seqlens_k)[0]


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    layout: str,
    causal: bool,
    scale: float | None,
    wants_totals: bool,
    /,
    attn_mask: Tensor | None = None,
    **others: Any,
) -> Any:
    _begin(others)
    if layout not in ("HND", "NHD") or {q.dim(), k.dim(), v.dim()} != {4}:
        raise ValueError("q, k and v must have four axes, and tensor_layout must be 'HND' or 'NHD'")
    if layout == "NHD":
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    scoring = Scoring(scale, causal, from_top_left=True)

    def bias(rows: slice) -> Tensor:
        added = scoring.bias(rows, q.shape[2], k.shape[2], q)
        if attn_mask is None:
            return added
        mask = attn_mask.expand(*attn_mask.shape[:-2], q.shape[2], k.shape[2])[..., rows, :]
        return added + (hide(~mask, q.dtype) if mask.dtype == torch.bool else mask)

    out = attention.attend(q, k, v, bias if causal or attn_mask is not None else None, scale, 0.0)
    out = out.transpose(1, 2).contiguous() if layout == "NHD" else out.contiguous()
    if not wants_totals:
        return out
    attention.refuse("sageattention", **{"return_lse with attn_mask": attn_mask})
    return out, passes.log_sum_exp(q.transpose(1, 2), k.transpose(1, 2), scoring)


def _begin(others: dict[str, Any]) -> None:
    """The real functions drop arguments that they do not know, such as those of scaled_dot_product_attention."""
    usage.count("sageattention", "scaled_dot_product_attention, without quantisation", "differs")
    given = {name: isinstance(value, Tensor) or bool(value) for name, value in others.items()}
    attention.refuse("sageattention", **{name: given[name] for name in given if name not in _QUANTISATION})
