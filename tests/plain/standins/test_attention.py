"""The attention stand-ins against the definition, worked out one query at a time in float64."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from torchport.ops.attention import scores as blocks
from torchport.standins.flash_attn import interface, padding
from torchport.standins.flash_attn.rotary import apply_rotary_emb
from torchport.standins.xformers import biases as biases
from torchport.standins.xformers.ops import memory_efficient_attention


def definition(q, k, v, sees=lambda i, j: True, bias=lambda b, h, i, j: 0, scale=None, softcap=0):
    out = 0 * q + 0 * (k.sum() + v.sum())
    for b, i, h in ((b, i, h) for b in range(len(q)) for i in range(q.shape[1]) for h in range(q.shape[2])):
        shared, keys = h // (q.shape[2] // k.shape[2]), [j for j in range(k.shape[1]) if sees(i, j)]
        if keys:
            scores = k[b, keys, shared] @ q[b, i, h] * (scale or 1 / math.sqrt(q.shape[3]))
            scores = softcap * (scores / softcap).tanh() if softcap else scores
            scores = torch.stack([score + bias(b, h, i, j) for score, j in zip(scores, keys, strict=True)])
            out[b, i, h] = scores.softmax(0) @ v[b, keys, shared]
    return out


def tensors(queries, keys, heads=2, shared=2, batch=2):
    generator = torch.Generator().manual_seed(0)
    shapes = [(batch, queries, heads, 4), (batch, keys, shared, 4), (batch, keys, shared, 4)]
    return [torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True) for shape in shapes]


@settings(max_examples=80)
@given(
    lengths=st.tuples(st.integers(1, 5), st.integers(0, 5)),
    heads=st.sampled_from([(1, 1), (4, 2), (2, 1)]),
    causal=st.booleans(),
    window=st.tuples(st.integers(-1, 3), st.integers(-1, 3)),
    scale=st.sampled_from([None, 0.3]),
    softcap=st.sampled_from([0.0, 1.5]),
    alibi=st.booleans(),
    most_scores=st.sampled_from([1, 2**26]),
)
def test_flash_attention_and_its_gradients(lengths, heads, causal, window, scale, softcap, alibi, most_scores):
    qkv, shift = tensors(*lengths, *heads), lengths[1] - lengths[0]
    slopes = torch.arange(2 * heads[0]).reshape(2, -1) / 8

    def sees(i, j):
        too_early = window[0] >= 0 and j < i + shift - window[0]
        too_late = (causal and j > i + shift) or (window[1] >= 0 and j > i + shift + window[1])
        return not too_early and not too_late

    want = definition(*qkv, sees, lambda b, h, i, j: -slopes[b, h] * abs(i + shift - j) * alibi, scale, softcap)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "MAX_SCORES", most_scores)
        got = interface.flash_attn_func(*qkv, 0.0, scale, causal, window, softcap, slopes if alibi else None)
    assert got.is_contiguous()
    assert_close(got, want)
    assert_close(torch.autograd.grad(got.square().sum(), qkv), torch.autograd.grad(want.square().sum(), qkv))


def test_packed_forms():
    q, k, v = tensors(3, 3)
    want, ends = definition(q, k, v, lambda i, j: j <= i), torch.tensor([0, 3, 6], dtype=torch.int32)
    qkv, kv = torch.stack([q, k, v], 2), torch.stack([k, v], 2)
    assert_close(interface.flash_attn_qkvpacked_func(qkv, causal=True), want)
    assert_close(interface.flash_attn_kvpacked_func(q, kv, causal=True), want)
    q, qkv, kv, want = (each.flatten(0, 1) for each in (q, qkv, kv, want))
    assert_close(interface.flash_attn_varlen_qkvpacked_func(qkv, ends, 3, causal=True), want)
    assert_close(interface.flash_attn_varlen_kvpacked_func(q, kv, ends, ends, 3, 3, causal=True), want)


def test_varlen_aligns_each_sequence_by_itself():
    q, k, v = tensors(5, 6, 4, 2, batch=1)
    allowed = {0: [0, 1, 2], 1: [0, 1, 2, 3], 2: [], 3: [4], 4: [4, 5]}
    ends = torch.tensor([0, 2, 2, 5]), torch.tensor([0, 4, 4, 6])
    got = interface.flash_attn_varlen_func(q[0], k[0], v[0], *ends, 3, 4, causal=True)
    assert_close(got, definition(q, k, v, lambda i, j: j in allowed[i])[0])


def test_log_sum_exp():
    q, k, v = tensors(2, 3)
    _, lse, _ = interface.flash_attn_func(q, k, v, return_attn_probs=True)
    assert_close(lse, (torch.einsum("bihd,bjhd->bhij", q, k) / 2).logsumexp(-1))


def test_dropout_zeroes_weights_and_rescales_the_rest():
    torch.manual_seed(0)
    out = interface.flash_attn_func(torch.ones(1, 200, 1, 4), *[torch.ones(1, 1, 1, 4)] * 2, dropout_p=0.5)
    assert out.unique().tolist() == [0, 2]


def test_decoding_with_a_cache_equals_the_whole_sequence():
    q, k, v = (each.detach() for each in tensors(4, 4))
    angles = torch.arange(4.0)[:, None].double()
    rotary = angles.cos(), angles.sin()
    want = definition(*(apply_rotary_emb(each, *rotary, True) for each in (q, k)), v, lambda i, j: j <= i)
    caches = torch.zeros_like(k), torch.zeros_like(v)
    for start, end in ((0, 3), (3, 4)):
        query, key, value = (each[:, start:end] for each in (q, k, v))
        got = interface.flash_attn_with_kvcache(query, *caches, key, value, *rotary, start, causal=True)
        assert_close(got, want[:, start:end])


@pytest.mark.parametrize(("interleaved", "real", "imaginary"), [(True, [0, 2], [1, 3]), (False, [0, 1], [2, 3])])
def test_rotary_is_a_complex_rotation(interleaved, real, imaginary):
    x, angles = torch.randn(2, 3, 1, 6), torch.randn(5, 2)
    turned = torch.complex(x[..., real], x[..., imaginary]) * torch.polar(torch.ones(()), angles[2:, None])
    want = x.clone()
    want[..., real], want[..., imaginary] = turned.real, turned.imag
    options = dict(cos=angles.cos(), sin=angles.sin(), interleaved=interleaved, seqlen_offsets=2)
    assert_close(apply_rotary_emb(x, **options), want)
    assert_close(apply_rotary_emb(x.flatten(0, 1), **options, cu_seqlens=torch.tensor([0, 3, 6])), want.flatten(0, 1))


def test_padding_round_trip():
    x, mask = torch.randn(2, 3, 4), torch.tensor([[0, 1, 1], [1, 0, 0]])
    tokens, indices, ends, longest, used = padding.unpad_input(x, mask)
    assert (ends.tolist(), ends.dtype, longest, used.tolist()) == ([0, 2, 3], torch.int32, 2, [2, 1])
    assert_close(padding.pad_input(tokens, indices, 2, 3), x * mask[..., None])


def test_wrong_and_uncovered_arguments_are_refused():
    q, k, v = tensors(3, 3, 3, 2)
    ends = torch.tensor([0, 4])
    with pytest.raises(ValueError, match="must divide"):
        interface.flash_attn_func(q, k, v)
    with pytest.raises(ValueError, match="cu_seqlens must rise"):
        interface.flash_attn_varlen_func(k[0], k[0], v[0], ends, ends, 2, 2)
    with pytest.raises(NotImplementedError, match="does not cover return_attn_probs with dropout"):
        interface.flash_attn_func(k, k, v, 0.5, return_attn_probs=True)


BLOCKS = biases.BlockDiagonalMask.from_seqlens([2, 1], [3, 2])


@pytest.mark.parametrize("most_scores", [1, 2**26])
@pytest.mark.parametrize(
    ("mask", "picture"),
    [
        (None, "xxxxx xxxxx xxxxx"),
        (biases.LowerTriangularMask(), "x.... xx... xxx.."),
        (biases.LowerTriangularFromBottomRightMask(), "xxx.. xxxx. xxxxx"),
        (BLOCKS, "xxx.. xxx.. ...xx"),
        (BLOCKS.make_causal(), "x.... xx... ...x."),
        (BLOCKS.make_causal_from_bottomright(), "xx... xxx.. ...xx"),
        (BLOCKS.make_local_attention(1), "x.... .x... ...x."),
        (BLOCKS.make_local_attention_from_bottomright(2), "xx... .xx.. ...xx"),
    ],
)
def test_xformers_masks(mask, picture, most_scores, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_SCORES", most_scores)
    qkv = tensors(3, 5, batch=1)
    assert_close(memory_efficient_attention(*qkv, mask), definition(*qkv, lambda i, j: picture.split()[i][j] == "x"))


def test_xformers_layouts_with_a_tensor_bias():
    q, k, v = tensors(3, 5, 4, 2)
    bias = torch.randn(2, 4, 3, 5, dtype=torch.float64, requires_grad=True)
    want = definition(q, k, v, bias=lambda *at: bias[at], scale=0.7)
    grouped = q.unflatten(2, (2, 2)), *(each[:, :, :, None].expand(-1, -1, -1, 2, -1) for each in (k, v))
    got = memory_efficient_attention(*grouped, bias.unflatten(1, (2, 2)), scale=0.7).flatten(2, 3)
    assert_close(got, want)
    assert_close(torch.autograd.grad(got.sum(), bias), torch.autograd.grad(want.sum(), bias))
    assert_close(memory_efficient_attention(q[:, :, 0], k[:, :, 0], v[:, :, 0], bias[:, 0], scale=0.7), want[:, :, 0])
    causal = biases.LowerTriangularMask().add_bias(bias)
    want = definition(q, k, v, lambda i, j: j <= i, lambda *at: bias[at])
    assert_close(memory_efficient_attention(q, *(each.flatten(2, 3) for each in grouped[1:]), causal), want)


def test_xformers_packs_and_splits_a_list():
    parts = [torch.randn(2, 3, 4), torch.randn(1, 5, 4)]
    mask, packed = biases.BlockDiagonalMask.from_tensor_list(parts)
    got = mask.split(memory_efficient_attention(packed, packed, packed, mask))
    assert_close(got, [memory_efficient_attention(part, part, part) for part in parts])


def test_xformers_ignores_whatever_the_padding_of_a_cache_holds():
    q, k, v = tensors(3, 6, batch=1)
    want = definition(q, k, v, lambda i, j: ["x.....", "xx....", "...x.."][i][j] == "x")
    mask = biases.BlockDiagonalCausalWithOffsetPaddedKeysMask.from_seqlens([2, 1], 3, [2, 1])
    k, v = (each.index_fill(1, torch.tensor([2, 4, 5]), torch.nan) for each in (k, v))
    assert_close(memory_efficient_attention(q, k, v, mask), want)


def test_xformers_batches_like_sequences():
    lengths = [2, 2, 1, 2]
    qkv, sequence = tensors(7, 7), [index for index, length in enumerate(lengths) for _ in range(length)]
    got = memory_efficient_attention(*qkv, biases.BlockDiagonalMask.from_seqlens(lengths).make_causal())
    want = definition(*qkv, lambda i, j: j <= i and sequence[i] == sequence[j])
    assert_close(got, want)
    assert_close(torch.autograd.grad(got.square().sum(), qkv), torch.autograd.grad(want.square().sum(), qkv))
    with pytest.raises(ValueError, match=r"the mask is for \(2, 2\)"):
        memory_efficient_attention(*qkv, biases.BlockDiagonalMask.from_seqlens([2]))


@pytest.mark.parametrize("form", ["causal", "softcap", "packed", "xformers"])
def test_what_is_kept_for_the_backward_pass_is_linear_in_length(form):
    def kept_and_gradient(length):
        x, sizes = torch.randn(1, length, 1, 4, generator=torch.Generator().manual_seed(0)).requires_grad_(), []
        ends = torch.tensor([0, length])
        with torch.autograd.graph.saved_tensors_hooks(lambda each: sizes.append(each.numel()) or each, lambda x: x):
            if form == "packed":
                out = interface.flash_attn_varlen_func(x[0], x[0], x[0], ends, ends, length, length, causal=True)
            elif form == "xformers":
                out = memory_efficient_attention(x, x, x, biases.LowerTriangularMask())
            else:
                out = interface.flash_attn_func(x, x, x, causal=True, softcap=1e4 * (form == "softcap"))
        want = torch.nn.functional.scaled_dot_product_attention(*[x.transpose(1, 2)] * 3, is_causal=True)
        assert_close(*(torch.autograd.grad(each.sum(), x) for each in (out, want)), atol=1e-4, rtol=1e-4)
        return sum(sizes)

    assert kept_and_gradient(1200) <= 2 * kept_and_gradient(600)


def test_long_attention_under_the_transforms_of_torch_func():
    def loss(x):
        return memory_efficient_attention(x, x, x, biases.LowerTriangularMask()).square().sum()

    x = torch.randn(2, 1, 520, 1, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_()
    (want,) = torch.autograd.grad(loss(x[0]) + loss(x[1]), x)
    assert_close(torch.func.grad(loss)(x[0]), want[0])
    assert_close(torch.autograd.grad(torch.vmap(loss)(x).sum(), x)[0], want)


def test_masked_attention_compiles_as_one_graph():
    def attend(x):
        return interface.flash_attn_func(x, x, x, causal=True)

    x = torch.randn(1, 520, 1, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    assert_close(torch.compile(attend, backend="eager", fullgraph=True)(x), attend(x))
