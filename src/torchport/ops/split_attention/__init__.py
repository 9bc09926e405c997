"""`scaled_dot_product_attention` with memory that is linear in length, as on CUDA.

Outside its fused kernels mps holds every score in one buffer, and past 2**31 of them the result is silently wrong
(https://github.com/Comfy-Org/ComfyUI/issues/14837). No release up to 2.16 fuses dropout or the backward pass.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import config as compiler_config

from torchport.compat import private_names
from torchport.compat.compiler_hints import rather_not_compile
from torchport.compat.kernels import Kernels
from torchport.compat.patching import Function
from torchport.core.errors import MissingInternalError
from torchport.core.runtime import Runtime
from torchport.ops.attention.passes import draw_seed
from torchport.ops.split_attention import shapes
from torchport.ops.split_attention.blocks import Options
from torchport.ops.split_attention.passes import Passes, SplitAttention, is_traced

MAX_SCORES = 2**24  # held at once. A block of them keeps the GPU busy for milliseconds
_BYTES_FOR_EACH_SCORE = 256  # of the working set, so that a small one gets smaller blocks
_OP = "aten::scaled_dot_product_attention"
_HEAD_SIZES_OF_KERNELS = (32, 64, 72, 80, 96, 128, 256)  # up to 2.15; they read shared heads without a copy


def install(runtime: Runtime) -> None:
    attention, kernels = _Attention(runtime), Kernels(runtime.ledger)
    for key in ("AutogradMPS", "MPS"):  # inference mode skips the first
        kernels.replace(_OP, key, attention.run, with_keyset=True)
    # The compiler's disk cache knows a graph by its code before this kernel ran, and plain `python` shares that cache.
    tag = compiler_config.cache_key_tag
    runtime.ledger.defer(lambda: setattr(compiler_config, "cache_key_tag", tag))
    compiler_config.cache_key_tag = f"{tag}+torchport-split-attention"


class _Attention:
    def __init__(self, runtime: Runtime) -> None:
        self._composite = torch.library.get_kernel(_OP, "MPS").call_boxed
        self._passes = Passes(runtime, _on_device(self._composite))

    @functools.cached_property
    def _max_scores(self) -> int:
        """Not known before the first call, because asking starts the device."""
        return min(MAX_SCORES, torch.mps.recommended_max_memory() // _BYTES_FOR_EACH_SCORE)

    @rather_not_compile
    def run(self, keys: Any, query: Tensor, key: Tensor, value: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if shapes.has_more_scores(query, key, self._max_scores) and not torch.compiler.is_exporting():
            result = self._split(query, key, value, *args, **kwargs)
            if result is not NotImplemented:
                return result
        if kwargs and kwargs.get("enable_gqa") and self._needs_whole_heads(query, key, value):
            key, value = shapes.for_each_head(query, key), shapes.for_each_head(query, value)
        return self._composite(keys, query, key, value, *args, **kwargs)

    def _needs_whole_heads(self, query: Tensor, key: Tensor, value: Tensor) -> bool:
        """Outside the fused kernels, unequal numbers of heads end the process, unless torch repeats them rightly.

        It does from 2.7 on (https://github.com/pytorch/pytorch/issues/149132), if keys and values have equally many.
        """
        if self._passes.fused.fuses_everything or not shapes.can_share_heads(query, key, value):
            return False
        return key.size(-3) != value.size(-3) or query.size(-1) not in _HEAD_SIZES_OF_KERNELS

    def _split(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None = None,
        dropout: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Any:
        """NotImplemented leaves the call to torch, which has the words for a wrong one."""
        groups, tensors = 1, [each for each in (query, key, value, mask) if each is not None]
        if any(map(_dispatches_itself, tensors)):
            return NotImplemented
        if enable_gqa:
            if not shapes.can_share_heads(query, key, value):
                return NotImplemented
            if key.size(-3) != value.size(-3):
                key, value = shapes.for_each_head(query, key), shapes.for_each_head(query, value)
            groups = int(query.size(-3) // key.size(-3))
        if not (shapes.fit_together(query, key, value, mask, groups) and 0 <= dropout <= 1):
            return NotImplemented
        operands = query, key, value, mask, draw_seed(query, dropout) if dropout else None
        options = Options(dropout, is_causal, scale, groups, self._max_scores)
        if any(map(_is_transformed, tensors)):  # they cannot enter an autograd.Function here, so they record the blocks
            return self._passes.in_blocks(*operands, options)
        return SplitAttention.apply(self._passes, options, *operands)


def _on_device(kernel: Function) -> Function | None:
    try:
        return functools.partial(kernel, private_names.DispatchKeySet(private_names.DispatchKey.MPS))
    except MissingInternalError:  # blocks then serve for the fused kernels too
        return None


def _dispatches_itself(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__ and not is_traced(tensor)


def _is_transformed(tensor: Tensor) -> bool:
    """By torch.func, or by forward-mode autograd."""
    return torch.func.debug_unwrap(tensor) is not tensor or unpack_dual(tensor).tangent is not None
