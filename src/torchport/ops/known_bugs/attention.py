"""Wrong results of the attention kernel that torch has up to 2.15."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.compat.patching import Function
from torchport.ops.known_bugs.record import Avoidance

_OP = "_scaled_dot_product_attention_math_for_mps"
_LONGEST_DECODE = 8  # up to so many queries take the vector kernels
_TWO_PASSES_FROM = 1024  # keys


def _decodes_long_cache(query: Tensor, key: Tensor, *_: Any, **__: Any) -> bool:
    return (
        query.size(-2) <= _LONGEST_DECODE
        and key.size(-2) >= _TWO_PASSES_FROM
        and query.size(-1) in (64, 96, 128)
        and query.element_size() == 2
    )


def _in_float32(kernel: Function, query: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor | None, ...]:
    wide = (each.float() if isinstance(each, Tensor) and each.is_floating_point() else each for each in (query, *args))
    return tuple(each if each is None else each.to(query.dtype) for each in kernel(*wide, **kwargs))


def _decodes_wrongly(kernel: Function) -> bool:
    query, key = (torch.ones(1, 4, length, 64, dtype=torch.float16, device="mps") for length in (1, _TWO_PASSES_FROM))
    return not (kernel(query, key, key)[0].cpu() - 1).abs().max() < 0.1


def _is_permuted(query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> bool:
    is_batched = query.dim() == 4 and len(query) > 1 and query.size(3) >= 64
    return is_batched and not (query.is_contiguous() and key.is_contiguous() and value.is_contiguous())


def _contiguous(kernel: Function, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Any:
    return kernel(query.contiguous(), key.contiguous(), value.contiguous(), *args, **kwargs)


def _has_mask(_query: Tensor, _key: Tensor, _value: Tensor, mask: Tensor | None = None, *_: Any, **__: Any) -> bool:
    return mask is not None


def _zeroing_hidden_rows(kernel: Function, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    (output, weights), mask = kernel(*args, **kwargs), args[3]
    is_visible = mask if mask.dtype == torch.bool else mask != -torch.inf
    return output.masked_fill(~is_visible.any(-1, keepdim=True), 0), weights


def _gives_nan_for_hidden_rows(kernel: Function) -> bool:
    """The lengths reach the vector kernel and the one for long queries."""
    for length in (1, _LONGEST_DECODE + 1):
        operand = torch.ones(1, 1, length, 64, dtype=torch.float32, device="mps")
        mask = operand.new_full((length, length), -torch.inf)
        if kernel(operand, operand, operand, mask)[0].cpu().isnan().any():
            return True
    return False


AVOIDANCES = (
    # https://github.com/pytorch/pytorch/issues/174861, mended in 2.11.
    Avoidance(
        "sdpa-decode-long-cache",
        _OP,
        "float32",
        _decodes_long_cache,
        _in_float32,
        last=(2, 15),
        probe=_decodes_wrongly,
        last_certain=(2, 10),
    ),
    # https://github.com/pytorch/pytorch/issues/156707 mended one of the kernels, and issue 167515 came later.
    Avoidance(
        "sdpa-fully-masked-row",
        _OP,
        "zeros for a row that sees nothing",
        _has_mask,
        _zeroing_hidden_rows,
        last=(2, 15),
        probe=_gives_nan_for_hidden_rows,
    ),
    # https://github.com/pytorch/pytorch/issues/181133. The mend was proposed for 2.12.
    Avoidance("sdpa-permuted-qkv", _OP, "contiguous copies", _is_permuted, _contiguous, last=(2, 12)),
)
