"""CPU versions of the fused attention kernels, a block of rows at a time so that they need little memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from torchport.host import HOST
from torchport.verification.checking.calls import Call

MAX_SCORES = 2**23


def has_cudas_shapes(call: Call) -> bool:
    """These CPU versions take four dimensions and one batch size. mps also takes other ranks, and broadcasts."""
    operands = [call.get(name) for name in ("query", "key", "value")]
    return all(each.dim() == 4 and len(each) == len(operands[0]) for each in operands)


def _operands(call: Call) -> tuple[Tensor, Tensor, Tensor, float]:
    query, key, value = call.get("query"), call.get("key"), call.get("value")
    if (group := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    scale = call.get("scale")
    return query, key, value, query.shape[-1] ** -0.5 if scale is None else scale


def _weights(call: Call, query: Tensor, key: Tensor, scale: float) -> Iterator[tuple[int, slice, Tensor]]:
    """The attention weights of each batch entry and block of query rows."""
    batch, heads, rows, columns = *query.shape[:3], key.shape[2]
    bias = call.get("attn_bias")
    # Flash attention aligns a causal mask with the last row, the others with the first.
    diagonal = columns - rows if "flash" in call.op.family else 0
    step = max(MAX_SCORES // max(heads * columns, 1), 1)
    for entry, start in itertools.product(range(batch), range(0, rows, step)):
        block = slice(start, start + step)
        scores = query[entry, :, block] @ key[entry].mT * scale
        if bias is not None:
            scores += bias.expand(batch, heads, rows, columns)[entry, :, block]
        if call.get("is_causal"):
            hidden = torch.ones(scores.shape[1:], dtype=torch.bool, device=HOST).triu(diagonal + start + 1)
            scores.masked_fill_(hidden, float("-inf"))
        yield entry, block, scores.softmax(-1).masked_fill(scores.isneginf().all(-1, keepdim=True), 0)


def forward(call: Call) -> tuple[Tensor]:
    query, key, value, scale = _operands(call)
    output = query.new_empty(*query.shape[:3], value.shape[-1])
    for entry, block, weights in _weights(call, query, key, scale):
        output[entry, :, block] = weights @ value[entry]
    return (output,)


def backward(call: Call) -> tuple[Tensor, Tensor, Tensor]:
    """Like the kernels, this trusts the saved output, so it also holds for one that was made with dropout."""
    query, key, value, scale = _operands(call)
    upstream = call.get("grad_out" if "grad_out" in call.arguments else "grad_out_")
    expected = (upstream * call.get("out")).sum(-1, keepdim=True)
    for_query, for_key, for_value = (each.new_zeros(each.shape) for each in (query, key, value))
    for entry, block, weights in _weights(call, query, key, scale):
        rows = upstream[entry, :, block]
        for_scores = weights * (rows @ value[entry].mT - expected[entry, :, block]) * scale
        for_query[entry, :, block] = for_scores @ key[entry]
        for_key[entry] += for_scores.mT @ query[entry, :, block]
        for_value[entry] += weights.mT @ rows
    groups = (call.get("key").shape[1], -1)
    return for_query, for_key.unflatten(1, groups).sum(2), for_value.unflatten(1, groups).sum(2)


CPU_VERSIONS = {
    f"aten::_scaled_dot_product_{kernel}_attention{suffix}": on_cpu
    for kernel in ("flash", "efficient", "cudnn")
    for suffix, on_cpu in (("", forward), ("_backward", backward))
}
