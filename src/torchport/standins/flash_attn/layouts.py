"""One attention for every layout of the FlashAttention family: batches, packed sequences and paged caches.

Whatever depends on lengths that a tensor holds is an op of the dispatcher, as in the real packages. torch.compile then
need not break its graph, and a replayed CUDA graph reads the lengths anew.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.core.errors import not_portable
from torchport.ops.attention import packing, passes
from torchport.ops.attention.packing import Packing
from torchport.ops.attention.scoring import Scoring
from torchport.standins import attention


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scoring: Scoring,
    wants_totals: bool = False,
    *,
    starts_q: Tensor | None = None,
    starts_k: Tensor | None = None,
    used_q: Tensor | None = None,
    used_k: Tensor | None = None,
    table: Tensor | None = None,
    skipped: Tensor | None = None,
    seed: Tensor | None = None,
) -> tuple[Tensor, Any]:
    """The result and, if it is wanted, the logsumexp, which is -inf for a query that sees no key.

    Tensors are (batch, position, head, feature), or (token, head, feature) where they have `starts`. With a page
    `table`, keys and values are (page, position, head, feature). `seed` fixes the dropout mask.
    """
    _check_shapes(q, k, v, starts_q is not None, starts_k is not None and table is None)
    places = starts_q, starts_k, used_q, used_k, table, skipped
    if seed is None and all(each is None for each in places):
        if wants_totals and not scoring.dropout and not attention.needs_gradient(q, k, v):
            return passes.forward(q, k, v, scoring)
        return _attend_batch(q, k, v, scoring)[0], passes.log_sum_exp(q, k, scoring) if wants_totals else None
    queries = q
    if starts_q is None:
        queries, starts_q = q.flatten(0, 1), starts_of(q)
    if starts_k is None and table is None:
        k, v, starts_k = k.flatten(0, 1), v.flatten(0, 1), starts_of(k)
    keeps_totals = wants_totals or bool(scoring.dropout) or attention.needs_gradient(q, k, v)
    if seed is None and scoring.dropout:
        seed = passes.draw_seed(q, scoring.dropout)
    op = _WITH_DROPOUT if scoring.dropout else _WITHOUT_DROPOUT
    out, totals = op(queries, k, v, starts_q, starts_k, used_q, used_k, table, skipped, seed, keeps_totals, *scoring)
    if q.dim() == 4:
        out = out.unflatten(0, q.shape[:2])
        totals = totals.unflatten(1, q.shape[:2]).transpose(0, 1).contiguous() if wants_totals else totals
    return out, totals if wants_totals else None


def gradients(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    totals: Tensor,
    scoring: Scoring,
    starts: tuple[Tensor | None, Tensor | None] = (None, None),
    used: tuple[Tensor | None, Tensor | None] = (None, None),
    seed: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The backward pass of `attend`, for the result and the logsumexp that it is given."""
    (starts_q, starts_k), shapes = starts, (q.shape, k.shape, v.shape)
    if starts_q is None:
        starts_q, totals = starts_of(q), totals.transpose(0, 1).flatten(1)
        grad, q, out = grad.flatten(0, 1), q.flatten(0, 1), out.flatten(0, 1)
    if starts_k is None:
        k, v, starts_k = k.flatten(0, 1), v.flatten(0, 1), starts_of(k)
    op = _BACKWARD_WITH_DROPOUT if scoring.dropout else _BACKWARD_WITHOUT_DROPOUT
    grads = op(grad, q, k, v, out, totals, starts_q, starts_k, *used, seed, *scoring)
    return tuple(each.view(shape) for each, shape in zip(grads, shapes, strict=True))


def starts_of(batch: Tensor) -> Tensor:
    """The `cu_seqlens` of a batch whose sequences are all of one length."""
    return torch.arange(len(batch) + 1, dtype=torch.int32, device=batch.device) * batch.shape[1]


def _check_shapes(q: Tensor, k: Tensor, v: Tensor, q_is_packed: bool, k_is_packed: bool) -> None:
    for names, tensors, is_packed in (("q", [q], q_is_packed), ("k and v", [k, v], k_is_packed)):
        if any(each.dim() != (3 if is_packed else 4) for each in tensors):
            layout = "(total, heads, headdim)" if is_packed else "(batch, seqlen, heads, headdim)"
            raise ValueError(f"{names} must be {layout}, not {' and '.join(str(tuple(x.shape)) for x in tensors)}")


def _attend_batch(q: Tensor, k: Tensor, v: Tensor, scoring: Scoring) -> tuple[Tensor, None]:
    def bias(rows: slice) -> Tensor:
        return scoring.bias(rows, q.shape[1], k.shape[1], q)

    heads_first = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    needed = bias if scoring.has_bias else None
    out = attention.attend(*heads_first, needed, scoring.scale, scoring.dropout, scoring.softcap)
    return out.transpose(1, 2).contiguous(), None


def _forward(q: Tensor, k: Tensor, v: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    starts_q, starts_k, used_q, used_k, table, skipped, seed, keeps_totals, *options = arguments
    scoring, of_q = Scoring(*options), Packing(starts_q, len(q), used_q)
    memories = packing.keys_and_values(k, v, starts_k, used_k, table, skipped)
    if keeps_totals:
        return packing.forward(q, of_q, memories, scoring, passes.dropout_stream(seed, q, scoring.dropout))
    return packing.each_sequence(_attend_batch, q, of_q, memories, scoring)[0], q.new_empty(0)


def _forward_shapes(q: Tensor, k: Tensor, v: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    out, keeps_totals = q.new_empty(*q.shape[:2], v.shape[-1]), arguments[7]
    dtype = torch.promote_types(q.dtype, torch.float32)
    return out, q.new_empty(q.shape[1], q.shape[0], dtype=dtype) if keeps_totals else q.new_empty(0)


def _backward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    grad, q, k, v, out, totals, starts_q, starts_k, used_q, used_k, seed, *options = arguments
    scoring, packings = Scoring(*options), (Packing(starts_q, len(q), used_q), Packing(starts_k, len(k), used_k))
    stream = passes.dropout_stream(seed, q, scoring.dropout)
    return packing.backward(grad, q, k, v, out, totals, packings, scoring, stream)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, starts_q, starts_k, used_q, used_k, table, skipped, seed, _, *options = inputs
    scoring = Scoring(*options)
    ctx.save_for_backward(q, k, v, *output, starts_q, starts_k, used_q, used_k, seed, scoring.slopes)
    ctx.mark_non_differentiable(output[1])
    ctx.scoring, ctx.reads_cache = scoring._replace(slopes=None), table is not None or skipped is not None


def _differentiate(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.reads_cache:
        raise not_portable("attention to a paged or left-padded cache has no gradient", "Detach it, as on CUDA.")
    q, k, v, out, totals, starts_q, starts_k, used_q, used_k, seed, slopes = ctx.saved_tensors
    scoring = ctx.scoring._replace(slopes=slopes)
    grads = gradients(grad, q, k, v, out, totals, scoring, (starts_q, starts_k), (used_q, used_k), seed)
    return *grads, *[None] * (len(ctx.needs_input_grad) - 3)


def _define(name: str, *tags: torch.Tag) -> tuple[Any, Any]:
    qkv = "Tensor q, Tensor k, Tensor v"
    places = "Tensor starts_q, Tensor? starts_k, Tensor? used_q, Tensor? used_k"
    scoring = (
        "float? scale, bool causal, int[] window, float softcap, Tensor? slopes, float dropout, int chunk, "
        "bool from_top_left"
    )
    forward = torch.library.custom_op(
        f"torchport::{name}",
        _forward,
        mutates_args=(),
        schema=f"({qkv}, {places}, Tensor? table, Tensor? skipped, Tensor? seed, bool keeps_totals, {scoring})"
        " -> (Tensor, Tensor)",
        tags=tags,
    )
    backward = torch.library.custom_op(
        f"torchport::{name}_backward",
        _backward,
        mutates_args=(),
        schema=f"(Tensor grad, {qkv}, Tensor out, Tensor totals, {places}, Tensor? seed, {scoring})"
        " -> (Tensor, Tensor, Tensor)",
        tags=tags,
    )
    forward.register_fake(_forward_shapes)
    forward.register_autograd(_differentiate, setup_context=_save)
    backward.register_fake(lambda grad, *rest: tuple(each.new_empty(each.shape) for each in rest[:3]))
    return forward, backward


# A seed gives another mask on each kind of device, so `verify` must know the ops with dropout as random ones.
_WITHOUT_DROPOUT, _BACKWARD_WITHOUT_DROPOUT = _define("packed_attention")
_WITH_DROPOUT, _BACKWARD_WITH_DROPOUT = _define("packed_attention_with_dropout", torch.Tag.nondeterministic_seeded)
