"""Calls of ops that only CUDA has. On an NVIDIA GPU, `python cuda_calls.py recorded.json` records their results."""

import functools
import json
import math
import sys

import torch

aten = torch.ops.aten
CALLS = {}


def filled(*shape, phase=0, dtype=torch.float16):
    values = (torch.arange(math.prod(shape), dtype=torch.float64) ** 2 * 0.37 + phase).sin()
    return values.reshape(shape).to(dtype).cuda()


def ints(*values):
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def operands(query_shape, key_shape, **options):
    shapes = query_shape, key_shape, key_shape
    return [filled(*shape, phase=phase, **options).requires_grad_() for phase, shape in enumerate(shapes)]


def with_gradients(results, inputs):
    first = results[0]
    return [*results, *torch.autograd.grad(first, inputs, filled(*first.shape, phase=5, dtype=first.dtype))]


def call(**variants):
    def register(function):
        for name, options in variants.items():
            CALLS[f"{function.__name__}-{name}"] = functools.partial(function, **options)

    return register


@call(
    plain={},
    causal=dict(causal=True),
    unseen=dict(causal=True, queries=7),
    grouped=dict(shared=1, scale=0.2),
    window=dict(window_size_left=1, window_size_right=1),
    left=dict(window_size_left=1),
    right=dict(window_size_right=1),
    keyless=dict(keys=0),
)
def flash(causal=False, queries=3, keys=5, shared=2, **options):
    qkv = operands((2, queries, 2, 8), (2, keys, shared, 8))
    results = aten._flash_attention_forward(*qkv, None, None, queries, keys, 0.0, causal, False, **options)
    return with_gradients(results, qkv) if keys else results


@call(plain={}, causal=dict(causal=True), used=dict(used=(2, 1)), spare=dict(spare=2))
def packed_flash(causal=False, used=None, spare=0):
    qkv = operands((5 + spare, 2, 8), (6 + spare, 2, 8))
    starts = ints(0, 2, 5), ints(0, 4, 6)
    results = aten._flash_attention_forward(*qkv, *starts, 3, 4, 0.0, causal, False, seqused_k=used and ints(*used))
    if spare:  # what belongs to no sequence is left undefined
        return results[0][:5], results[1][:, :5]
    return results if used else with_gradients(results, qkv)


@call(plain={}, causal=dict(is_causal=True), grouped=dict(shared=1, scale=0.2))
def sdpa_flash(shared=2, **options):
    qkv = operands((2, 2, 3, 8), (2, shared, 5, 8))
    return with_gradients(aten._scaled_dot_product_flash_attention(*qkv, **options), qkv)


def bias_for(queries, keys, dtype=torch.float16, hides_a_row=False):
    bias = filled(2, 2, queries, 16, phase=3, dtype=dtype)
    if hides_a_row:
        bias[:, :, 1] = -torch.inf
    return bias[..., :keys].requires_grad_()


@call(
    plain={},
    causal=dict(is_causal=True),
    biased=dict(biased=True, scale=0.2),
    causal_biased=dict(biased=True, is_causal=True),
    unseen=dict(biased=True, hides_a_row=True),
    float32=dict(dtype=torch.float32),
    no_totals=dict(totals=False),
)
def sdpa_efficient(biased=False, totals=True, dtype=torch.float16, hides_a_row=False, **options):
    inputs = operands((2, 2, 3, 8), (2, 2, 5, 8), dtype=dtype) + [bias_for(3, 5, dtype, hides_a_row)] * biased
    results = aten._scaled_dot_product_efficient_attention(*[*inputs, None][:4], totals, **options)
    return with_gradients(results, inputs) if totals else results


@call(
    plain={},
    top_left=dict(mask=1),
    bottom_right=dict(mask=2),
    biased=dict(biased=True),
    window=dict(mask=2, window_size=2),
    top_left_window=dict(mask=1, window_size=2),
)
def efficient(mask=0, biased=False, **options):
    inputs = operands((2, 3, 2, 8), (2, 5, 2, 8)) + [bias_for(3, 5)] * biased
    results = aten._efficient_attention_forward(
        *[*inputs, None][:4], None, None, None, None, 0.0, mask, True, **options
    )
    return results if options else with_gradients(results, inputs)


@call(plain={}, top_left=dict(mask=1), used=dict(used=(2, 1)))
def packed_efficient(mask=0, used=None):
    qkv, starts = operands((1, 5, 2, 8), (1, 6, 2, 8)), (ints(0, 2, 5), ints(0, 4, 6))
    out, totals, *rest = aten._efficient_attention_forward(
        *qkv, None, *starts, 3, 4, 0.0, mask, True, seqlen_k=used and ints(*used)
    )
    results = [out, totals[0, :, :2], totals[1, :, :3], list(totals.shape), *rest]
    return results if used else with_gradients(results, qkv)


@call(plain={}, causal=dict(is_causal=True), biased=dict(biased=True), no_totals=dict(totals=False))
def sdpa_cudnn(biased=False, totals=True, **options):
    qkv, bias = operands((2, 2, 3, 8), (2, 2, 5, 8)), bias_for(3, 5).detach().contiguous() if biased else None
    results = aten._scaled_dot_product_cudnn_attention(*qkv, bias, totals, **options)
    return with_gradients(results, qkv) if totals else results


@call(plain={})
def cudnn():
    qkv = operands((2, 2, 3, 8), (2, 2, 5, 8))
    return with_gradients(aten._cudnn_attention_forward(*qkv, None, None, None, 3, 5, True), qkv)


@call(plain={}, causal=dict(causal=True))
def packed_cudnn(causal=False):
    qkv, starts = operands((5, 2, 8), (5, 2, 8)), ints(0, 2, 5)
    return with_gradients(aten._cudnn_attention_forward(*qkv, None, starts, starts, 3, 3, True, 0.0, causal), qkv)


_BRAIN, _SINGLE = torch.bfloat16, torch.float32


@call(
    wider={},
    same=dict(out_dtype=_BRAIN),
    single=dict(dtype=_SINGLE),
    narrower=dict(dtype=_SINGLE, out_dtype=_BRAIN),
    other_half=dict(out_dtype=torch.float16),
    mixed=dict(second=torch.float16),
    gradient=dict(gradient=True),
    out=dict(out=_SINGLE),
    wrong_out=dict(out=_BRAIN),
)
def mm(dtype=_BRAIN, out_dtype=_SINGLE, second=None, gradient=False, out=None):
    a, b = filled(2, 8, dtype=dtype).requires_grad_(gradient), filled(8, 3, phase=1, dtype=second or dtype)
    options = {"out": filled(2, 3, dtype=out)} if out else {}
    results = [torch.mm(a, b, out_dtype=out_dtype, **options)]
    return with_gradients(results, [a]) if gradient else results


@call(wider={})
def bmm():
    return [torch.bmm(filled(2, 2, 8), filled(2, 8, 3, phase=1), out_dtype=_SINGLE)]


@call(narrow_addend={}, wide_addend=dict(addend=_SINGLE), other_addend=dict(addend=_BRAIN), row=dict(shape=(3,)))
def addmm(addend=torch.float16, shape=(2, 3)):
    added = filled(*shape, phase=2, dtype=addend)
    return [torch.addmm(added, filled(2, 8), filled(8, 3, phase=1), out_dtype=_SINGLE, beta=0.5, alpha=2)]


@call(narrow_addend={}, wide_addend=dict(addend=_SINGLE))
def baddbmm(addend=torch.float16):
    added = filled(2, 2, 3, phase=2, dtype=addend)
    return [torch.baddbmm(added, filled(2, 2, 8), filled(2, 8, 3, phase=1), out_dtype=_SINGLE, beta=0.5, alpha=2)]


@call(two=dict(tiles=2), four=dict(tiles=4), eight=dict(tiles=8), ragged=dict(tiles=2, rows=12))
def int4(tiles, rows=16):
    levels = (torch.arange(rows * 256).reshape(rows, 256) ** 2 // 7 % 251 % 16).to(torch.uint8).cuda()
    packed = aten._convert_weight_to_int4pack(levels[:, ::2] << 4 | levels[:, 1::2], tiles)
    checksum = sum((place + 1) * word for place, word in enumerate(packed.flatten().tolist()))
    scales = filled(4, 16, 2, phase=1, dtype=_BRAIN) / 64
    return [list(packed.shape), checksum, aten._weight_int4pack_mm(filled(2, 256, dtype=_BRAIN), packed, 64, scales)]


def described(value):
    """For a float tensor its numbers too, with each vector of 8 features reduced to one weighted mean."""
    if not isinstance(value, torch.Tensor):
        return value
    description = {"shape": list(value.shape), "dtype": str(value.dtype)}
    if value.is_floating_point() and value.numel():
        numbers = value.detach().cpu().float()
        if value.shape[-1] == 8:
            numbers = numbers @ torch.arange(1.0, 9.0) / 8
        description["numbers"] = " ".join(f"{number:.4g}" for number in numbers.flatten().tolist())
    return description


def result_of(name):
    try:
        return [described(each) for each in CALLS[name]()]
    except RuntimeError as error:
        return str(error).partition("\n")[0]


if __name__ == "__main__":
    recorded = {"on": f"{torch.cuda.get_device_name()}, torch {torch.__version__}"}
    recorded |= {name: result_of(name) for name in CALLS}
    with open(sys.argv[1], "w") as file:
        lines = (f"{json.dumps(name)}: {json.dumps(result)}" for name, result in recorded.items())
        print("{", ",\n".join(lines), "}", sep="\n", file=file)
