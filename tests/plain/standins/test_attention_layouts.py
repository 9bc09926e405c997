"""Packed sequences, caches, the separate passes, FlashAttention 3 and sageattention, against the definition."""

import pytest
import torch
import torch.nn.functional as F
from plain.standins.test_attention import definition, tensors
from torch.testing import assert_close

from torchport.ops.attention import scores
from torchport.standins import sageattention
from torchport.standins.flash_attn import interface, passes, version_3
from torchport.standins.flash_attn.rotary import apply_rotary_emb


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def assert_same_with_gradients(got, want, inputs):
    assert_close(got, want)
    assert_close(*(torch.autograd.grad(each.sin().sum(), inputs) for each in (got, want)))


def causal(shift):
    return lambda i, j: j <= i + shift


@pytest.mark.parametrize("most_scores", [1, 2**26])
def test_packed_gradients_with_every_option(most_scores, monkeypatch):
    monkeypatch.setattr(scores, "MAX_SCORES", most_scores)
    qkv, slopes = tensors(6, 7, 4, 2, batch=1), torch.arange(12.0).view(3, 4) / 8
    # Query -> its sequence, its own key, and the keys that it sees. The last query and key belong to no sequence.
    layout = {0: (0, 2, [1, 2]), 1: (0, 3, [2, 3]), 2: (2, 3, []), 3: (2, 4, [4]), 4: (2, 5, [4, 5]), 5: (0, 0, [])}
    want = definition(
        *qkv, lambda i, j: j in layout[i][2], lambda b, h, i, j: -slopes[layout[i][0], h] * (layout[i][1] - j), 0.3, 1.5
    )
    arguments = (
        *(each[0] for each in qkv),
        ints(0, 2, 2, 5),
        ints(0, 4, 4, 6),
        3,
        4,
        0.0,
        0.3,
        True,
        (1, -1),
        1.5,
        slopes,
    )
    assert_same_with_gradients(interface.flash_attn_varlen_func(*arguments), want[0], qkv)
    with torch.no_grad():
        assert_close(interface.flash_attn_varlen_func(*arguments), want[0])


def test_packed_dropout_has_one_mask_in_both_passes():
    q, k, _ = (each[0] for each in tensors(8, 8, 1, 1))
    v, ends = torch.eye(4, dtype=torch.float64).repeat(2, 1)[:, None].requires_grad_(), ints(0, 4, 8)
    torch.manual_seed(0)
    got = interface.flash_attn_varlen_func(q, k, v, ends, ends, 4, 4, 0.5)  # the weights themselves
    weights = (q.view(2, 4, 4) @ k.view(2, 4, 4).mT / 2).softmax(-1) * (got.view(2, 4, 4) != 0) * 2
    assert 6 < got.count_nonzero() < 26
    assert_same_with_gradients(got, (weights @ v.view(2, 4, 4)).view(8, 1, 4), (q, k, v))


@pytest.mark.parametrize("version", [interface, version_3])
def test_decoding_with_a_paged_cache(version):
    q, k, v = (each.detach() for each in tensors(5, 5, 4, 2))
    angles = torch.arange(6.0)[:, None].double()
    rotary = {"rotary_cos": angles.cos(), "rotary_sin": angles.sin()}
    want = definition(*(apply_rotary_emb(each, *rotary.values(), True) for each in (q, k)), v, causal(0))
    caches, table = (
        torch.full((2, 7, 2, 2, 4), torch.nan, dtype=torch.float64),
        ints(4, 0, 6, -1, 1, 5, 2, -1).view(2, 4),
    )
    options = {"block_table" if version is interface else "page_table": table, "causal": True, **rotary}
    for start, end in ((0, 3), (3, 4), (4, 5)):
        query, key, value = (each[:, start:end] for each in (q, k, v))
        got = version.flash_attn_with_kvcache(query, *caches, key, value, cache_seqlens=ints(start, start), **options)
        assert_close(got, want[:, start:end])
    assert caches[:, 3].isnan().all()
    with pytest.raises(
        ValueError, match=r"the cache has 7 pages or batch entries, and a sequence names \[4, 0, 6, -1\]"
    ):
        version.flash_attn_with_kvcache(
            query, *caches, cache_seqlens=7, **dict(options, rotary_cos=None, rotary_sin=None)
        )


def test_packed_queries_read_a_paged_cache():
    q, k, v = tensors(3, 2, batch=3)
    table, starts = ints(2, 0, 1, -1).view(2, 2), (ints(0, 2, 3), ints(0, 3, 4))
    got = interface.flash_attn_varlen_func(q[0], k, v, *starts, 2, 3, causal=True, block_table=table)
    keys, values = (each.flatten(0, 1)[None, [4, 5, 0, 2]] for each in (k, v))
    assert_close(got, definition(q[:1], keys, values, lambda i, j: j in [[0, 1], [0, 1, 2], [3]][i])[0])
    with pytest.raises(NotImplementedError, match="has no gradient"):
        got.sum().backward()


def test_cache_rows_left_padding_and_the_logsumexp():
    q, k, v = (each.detach() for each in tensors(1, 5, batch=3))
    places = {"cache_seqlens": ints(4, 2), "cache_batch_idx": ints(2, 0), "cache_leftpad": ints(1, 2)}
    out, totals = interface.flash_attn_with_kvcache(q[:2], k, v, **places, return_softmax_lse=True)
    assert_close(out[:1], definition(q[:1], k[2:, 1:4], v[2:, 1:4]))
    assert_close(totals[0], (torch.einsum("ihd,jhd->hij", q[0], k[2, 1:4]) / 2).logsumexp(-1))
    assert not out[1].any() and (totals[1] == torch.inf).all()
    with pytest.raises(ValueError, match="room for 5 tokens"):
        interface.flash_attn_with_kvcache(q, k, v, q, q, cache_seqlens=5)


def test_without_a_mask_new_queries_are_all_at_the_first_new_position():
    q, k, v = (each.detach() for each in tensors(2, 2))
    cos, sin = torch.arange(4.0)[:, None].double().cos(), torch.arange(4.0)[:, None].double().sin()
    caches = torch.ones(2, 2, 3, 2, 4, dtype=torch.float64)
    got = interface.flash_attn_with_kvcache(q, *caches, k, v, cos, sin, 1)
    assert_close(caches[0, :, 1:], apply_rotary_emb(k, cos, sin, True, seqlen_offsets=1))
    assert_close(got, definition(apply_rotary_emb(q, cos[[1, 1]], sin[[1, 1]], True), *caches))


@pytest.mark.parametrize("form", ["batch", "packed", "version 3"])
def test_ring_attention_from_the_separate_passes(form):
    """Each half of the keys is differentiated with the logsumexp of all of them."""
    qkv = q, k, v = tensors(3, 4, 4, 2, batch=1)
    want, options = definition(q, k, v, scale=0.4), (0.0, 0.4, False, -1, -1, 0.0, None)
    grad, starts = torch.randn_like(want), (ints(0, 3), ints(0, 2), 3, 2)
    halves = list(zip(k.chunk(2, 1), v.chunk(2, 1), strict=True))
    if form == "packed":
        parts = [passes._flash_attn_varlen_forward(q[0], a[0], b[0], *starts, *options) for a, b in halves]
        parts = [(out[None], totals[None]) for out, totals, *_ in parts]
    elif form == "batch":
        parts = [passes._flash_attn_forward(q, *half, *options, False) for half in halves]
    else:
        parts = [version_3._flash_attn_forward(q, *half, softmax_scale=0.4) for half in halves]
    out, totals = version_3.flash_attn_combine(
        torch.stack([x[0] for x in parts]), torch.stack([x[1].mT for x in parts])
    )
    assert_close(out, want)
    grads = [[torch.empty_like(each) for each in (q, *half)] for half in halves]
    for half, into in zip(halves, grads, strict=True):
        given = grad, q, *half, out, totals.mT
        if form == "packed":
            passes._flash_attn_varlen_backward(*(each[0] for each in (*given, *into)), *starts, *options, False)
        elif form == "batch":
            passes._flash_attn_backward(*given, *into, *options, False)
        else:
            version_3._flash_attn_backward(*given, dq=into[0], dk=into[1], dv=into[2], softmax_scale=0.4)
    for_q, for_k, for_v = zip(*grads, strict=True)
    assert_close((sum(for_q), torch.cat(for_k, 1), torch.cat(for_v, 1)), torch.autograd.grad(want, qkv, grad))


def test_the_separate_passes_share_a_dropout_mask():
    q, k, _ = tensors(4, 4, 1, 1)
    v, options = torch.eye(4).double().expand(2, 4, 4)[:, :, None], (0.5, 1.0, False, -1, -1, 0.0, None, False)
    out, totals, _, state = passes._flash_attn_forward(q, k, v, *options)
    grad, grad_v = torch.randn_like(out), torch.empty(v.shape, dtype=v.dtype)
    passes._flash_attn_backward(grad, q, k, v, out, totals, None, None, grad_v, *options, state)
    assert_close(grad_v[:, :, 0], out[:, :, 0].mT @ grad[:, :, 0])
    with pytest.raises(ValueError, match="needs the random state"):
        passes._flash_attn_backward(grad, q, k, v, out, totals, None, None, grad_v, *options)


def test_version_3():
    qkv = q, k, v = tensors(4, 5, 4, 2)
    want = definition(*qkv, lambda i, j: j <= i + 1 and j // 2 == (i + 1) // 2, softcap=1.5)
    assert_same_with_gradients(version_3.flash_attn_func(*qkv, causal=True, attention_chunk=2, softcap=1.5), want, qkv)
    want = definition(*qkv, bias=lambda b, h, i, j: q[b, i, h].flip(0) @ v[b, j, h // 2] / 8**0.5, scale=8**-0.5)
    assert_same_with_gradients(version_3.flash_attn_func(*qkv, qv=q.flip(3)), want, qkv)
    packed = torch.cat([q, k[:, :4], v[:, :4]], 2)
    assert_close(version_3.flash_attn_qkvpacked_func(packed, num_heads_q=4), definition(q, k[:, :4], v[:, :4]))
    with pytest.raises(NotImplementedError, match="does not cover float8"):
        version_3.flash_attn_func(*qkv, k_descale=torch.ones(2, 2))


def test_version_3_uses_part_of_each_padded_sequence():
    qkv = q, k, v = tensors(3, 4)
    got, totals = version_3.flash_attn_varlen_func(
        *qkv, None, None, 3, 4, ints(3, 2), ints(4, 3), None, True, return_attn_probs=True
    )
    second = F.pad(definition(q[1:, :2], k[1:, :3], v[1:, :3], causal(1)), (0, 0, 0, 0, 0, 1))
    assert_same_with_gradients(got, torch.cat([definition(q[:1], k[:1], v[:1], causal(1)), second]), qkv)
    assert_close(totals[0, :, 2], (torch.einsum("hd,jhd->hj", q[0, 2], k[0]) / 2).logsumexp(-1))


def test_version_3_appends_packed_tokens():
    q, k, v = (each.detach()[0] for each in tensors(3, 3))
    caches, starts = torch.ones(2, 2, 4, 2, 4, dtype=torch.float64), ints(0, 1, 3)
    places = {"cache_seqlens": ints(2, 0), "cu_seqlens_q": starts, "cu_seqlens_k_new": starts}
    got = version_3.flash_attn_with_kvcache(q, *caches, k, v, **places, causal=True)
    assert_close((caches[0, 0, 2], caches[1, 1, :2]), (k[0], v[1:]))
    assert_close(got[None, :1], definition(q[None, :1], *caches[:, :1, :3]))
    assert_close(got[None, 1:], definition(q[None, 1:], k[None, 1:], v[None, 1:], causal(0)))


@pytest.mark.parametrize(
    "name", [name for name in sageattention.__all__ if name.endswith(("attn", "cuda", "90", "ton"))]
)
def test_sageattention(name):
    qkv, attend = tensors(3, 3, 4, 2), getattr(sageattention, name)
    assert_same_with_gradients(
        attend(*qkv, "NHD", is_causal=True, sm_scale=0.3), definition(*qkv, causal(0), scale=0.3), qkv
    )
    q, k, v = (each.transpose(1, 2) for each in qkv)
    out, totals = attend(q, k, v, return_lse=True, smooth_k=False, attn_mask=None, dropout_p=0.0, scale=None)
    assert_close(out.transpose(1, 2), definition(*qkv))
    assert_close(totals, (q @ k.repeat_interleave(2, 1).mT / 2).logsumexp(-1))
    masked = attend(*qkv, "NHD", attn_mask=torch.tensor([[True, False, True]]))
    assert_close(masked, definition(*qkv, lambda i, j: j != 1))
    with pytest.raises(NotImplementedError, match="does not cover dropout_p"):
        attend(q, k, v, dropout_p=0.1)
    with pytest.raises(NotImplementedError, match="does not cover scale"):
        attend(q, k, v, scale=0.1)


def test_sageattention_packed_and_in_the_place_of_torchs_function(monkeypatch):
    qkv, ends = tensors(3, 3), ints(0, 3, 6)
    got = sageattention.sageattn_varlen(*(each.flatten(0, 1) for each in qkv), ends, ends, 3, 3, True)
    assert_close(got, definition(*qkv, causal(0)).flatten(0, 1))
    want = F.scaled_dot_product_attention(*qkv)
    monkeypatch.setattr(F, "scaled_dot_product_attention", sageattention.sageattn)
    assert_close(F.scaled_dot_product_attention(*qkv), want)


def test_packed_attention_and_a_cache_compile_as_one_graph():
    def step(q, k, v, ends, caches, lengths):
        decoded = interface.flash_attn_with_kvcache(
            q[None, :1], *caches, k[None, :1], v[None, :1], cache_seqlens=lengths
        )
        return version_3.flash_attn_varlen_func(q, k, v, ends, ends, 4, 4, causal=True) + decoded[0]

    qkv = [each[0] for each in tensors(4, 4)]
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for ends, lengths in ((ints(0, 1, 4), ints(0)), (ints(0, 3, 4), ints(2))):
        ours, theirs = ([torch.ones(1, 3, 2, 4, dtype=torch.float64) for _ in "kv"] for _ in range(2))
        assert_same_with_gradients(compiled(*qkv, ends, ours, lengths), step(*qkv, ends, theirs, lengths), qkv)
        assert_close(ours, theirs)
