"""Split attention for autograd, and as two opaque ops for torch.compile."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.compat import private_names
from torchport.compat.compiler_hints import rather_not_compile
from torchport.compat.kernels import Kernels
from torchport.compat.patching import Function
from torchport.core.runtime import Runtime
from torchport.ops.split_attention import blocks
from torchport.ops.split_attention.blocks import Options
from torchport.ops.split_attention.fused import FusedKernels

_OPERANDS = "Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor? seed"
_OPTIONS = "float dropout, bool is_causal, float? scale, int groups, int max_scores"


class Passes:
    """A compiler that saw inside the passes would unroll the blocks, and keep their scores for the backward pass."""

    def __init__(self, runtime: Runtime, unsplit: Function | None) -> None:
        self.fused, self._unsplit = FusedKernels(), unsplit
        what = "large attention"
        self._split = runtime.events.substitution(what, "a block of scores at a time", "same", "split-attention")
        self._dropped = runtime.events.substitution(
            f"{what} with dropout", "a block of scores at a time, with other random draws", "same", "split-attention"
        )
        self._recomputed = runtime.events.substitution(
            f"{what}'s gradients", "a block of scores at a time, computed again", "slower", "split-attention"
        )
        kernels = Kernels(runtime.ledger)
        kernels.define_opaque(
            "torchport::split_attention", f"({_OPERANDS}, {_OPTIONS}) -> Tensor", self.forward, _empty_output
        )
        kernels.define_opaque(
            "torchport::split_attention_backward",
            f"(Tensor grad, {_OPERANDS}, bool[] wanted, {_OPTIONS}) -> Tensor[]",
            self.backward,
            _empty_gradients,
        )

    @rather_not_compile
    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, seed: Tensor | None, *fields: Any
    ) -> Tensor:
        options = Options(*fields)
        with private_names._DisableAutocast():
            is_plain = seed is None and not (options.is_causal and mask is not None)
            if is_plain and self._unsplit is not None and self.fused.take(query, key, value, mask):
                named = {"scale": options.scale, "enable_gqa": key.size(1) < query.size(1)}
                with torch.no_grad():
                    return self._unsplit(query, key, value, mask, 0.0, options.is_causal, **named).contiguous()
            return self.in_blocks(query, key, value, mask, seed, options)

    def in_blocks(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, seed: Tensor | None, options: Options
    ) -> Tensor:
        (self._split if seed is None else self._dropped).hit()
        return blocks.forward(query, key, value, mask, seed, options)

    @rather_not_compile
    def backward(self, grad: Tensor, *arguments: Any) -> list[Tensor]:
        query, key, value, mask, seed, wanted, *fields = arguments
        self._recomputed.hit()
        with private_names._DisableAutocast():
            return blocks.backward(grad, query, key, value, mask, seed, Options(*fields), wanted)


class SplitAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: Passes, options: Options, *operands: Any) -> Tensor:
        ctx.passes, ctx.options = passes, options
        ctx.save_for_backward(*operands)
        run = torch.ops.torchport.split_attention if is_traced(operands[0]) else passes.forward
        return run(*operands, *options)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        wanted = ctx.needs_input_grad[2:6]
        run = torch.ops.torchport.split_attention_backward if is_traced(grad) else ctx.passes.backward
        gradients = iter(run(grad, *ctx.saved_tensors, wanted, *ctx.options))
        return None, None, *(next(gradients) if is_wanted else None for is_wanted in wanted), None


def is_traced(tensor: Tensor) -> bool:
    return type(tensor) is not Tensor and type(tensor).__name__ in ("FakeTensor", "FunctionalTensor")


def _empty_output(query: Tensor, key: Tensor, value: Tensor, _mask: object, _seed: object, *fields: Any) -> Tensor:
    return blocks.empty_output(query, key, value, Options(*fields))


def _empty_gradients(_grad: Tensor, *arguments: Any) -> list[Tensor]:
    operands, wanted = arguments[:4], arguments[5]
    return [each.new_empty(each.shape) for each, is_wanted in zip(operands, wanted, strict=True) if is_wanted]
