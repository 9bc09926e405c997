"""The attention stand-ins on each device, as programs and libraries reach them."""

import enum
import sys
import types

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from torchport.core.runtime import Runtime
from torchport.integrations import diffusers_attention, hub_attention


def rows():
    return {row["what"]: row for row in Runtime.active.events.as_json()["substitutions"]}


def test_a_block_trains_on_the_device_as_on_the_host(target):
    from flash_attn import flash_attn_varlen_qkvpacked_func
    from flash_attn.layers.rotary import RotaryEmbedding
    from flash_attn.losses.cross_entropy import CrossEntropyLoss
    from flash_attn.ops.rms_norm import RMSNorm
    from xformers.ops import fmha, scaled_index_add

    def step(x):
        x, device = x.requires_grad_(), x.device
        qkv = RotaryEmbedding(8, device=device)(RMSNorm(8, device=device)(x)).flatten(0, 1)
        ends = torch.tensor([0, 2, 6], dtype=torch.int32, device=device)
        out = flash_attn_varlen_qkvpacked_func(qkv, ends, 4, causal=True)[None]
        out = fmha.memory_efficient_attention(out, out, out, fmha.BlockDiagonalMask.from_seqlens([3, 3]))[0]
        out = scaled_index_add(out.clone(), torch.tensor([1], device=device), out[:1])
        loss = CrossEntropyLoss()(out.flatten(1), torch.arange(6, device=device))
        return loss.cpu(), torch.autograd.grad(loss, x)[0].cpu().float()

    x = torch.randn(2, 3, 3, 2, 8, generator=torch.Generator().manual_seed(0))
    assert_close(step(x.to("cuda", torch.float16)), step(x), atol=5e-3, rtol=5e-3)


def test_a_replayed_graph_reads_the_lengths_and_the_pages_anew(target):
    from flash_attn import flash_attn_with_kvcache

    q, k, v = torch.randn(3, 1, 1, 2, 8, device="cuda")
    caches, lengths = torch.randn(2, 3, 2, 2, 8, device="cuda"), torch.zeros(1, dtype=torch.int32, device="cuda")
    table, graph = torch.zeros(1, 2, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=lengths, block_table=table)
    lengths.fill_(2)
    table.copy_(torch.tensor([[2, 1]]))
    graph.replay()
    keys, values = (torch.cat([cache[2:], new], 1).transpose(1, 2) for cache, new in zip(caches, (k, v), strict=True))
    assert_close(out.transpose(1, 2), F.scaled_dot_product_attention(q.transpose(1, 2), keys, values))
    assert_close(caches[0, 1, 0], k[0, 0])


def test_a_replayed_graph_reads_the_rotary_positions_anew(target):
    from flash_attn.layers.rotary import apply_rotary_emb

    x, (cos, sin) = torch.randn(2, 3, 1, 4, device="cuda"), torch.randn(2, 6, 2, device="cuda")
    offsets, ends = torch.tensor([0, 0], device="cuda"), torch.tensor([0, 2, 5], dtype=torch.int32, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        batch = apply_rotary_emb(x, cos, sin, seqlen_offsets=offsets)
        packed = apply_rotary_emb(x.flatten(0, 1), cos, sin, seqlen_offsets=offsets, cu_seqlens=ends, max_seqlen=3)
    offsets.copy_(torch.tensor([1, 3]))
    ends.copy_(torch.tensor([0, 3, 6]))
    graph.replay()
    want = torch.cat([apply_rotary_emb(x[row, None], cos, sin, seqlen_offsets=1 + 2 * row) for row in range(2)])
    assert_close((batch, packed), (want, want.flatten(0, 1)))


@pytest.mark.parametrize("replayed", [False, True])
def test_long_attention_has_one_dropout_mask_in_both_passes(target, replayed):
    from flash_attn import flash_attn_func

    def step():
        out = flash_attn_func(q, k, v, 0.5)
        return out, torch.autograd.grad(out.sum(), v)[0]

    q, k, v = (torch.randn(1, length, 1, 8, device="cuda", requires_grad=True) for length in (4, 600, 600))
    if replayed:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out, gradient = step()
        graph.replay()
    else:
        out, gradient = step()
    assert_close((gradient * v).sum((0, 1, 2)), out.sum((0, 1, 2)), atol=1e-4, rtol=1e-4)  # `out` is linear in `v`


def test_the_row_of_sageattention_says_that_nothing_is_quantised(target):
    from sageattention import sageattn

    qkv = torch.randn(3, 1, 2, 4, 8, device="cuda")
    assert_close(sageattn(*qkv), F.scaled_dot_product_attention(*qkv))
    assert "without quantisation" in rows()["sageattention"]["replacement"]


def test_attention_kernels_from_the_hub(on_mps):
    kernels = types.ModuleType("kernels")
    kernels.get_kernel = lambda repo_id, **options: ("downloaded", repo_id, options)
    hub_attention.serve_attention_kernels(Runtime.active, kernels)
    qkv = torch.randn(3, 1, 4, 2, 8, device="cuda")
    want = F.scaled_dot_product_attention(*qkv.transpose(2, 3), is_causal=True).transpose(1, 2)
    for repo in ("kernels-community/flash-attn3", "varunneal/flash-attention-3", "kernels-community/flash-attn2"):
        module = kernels.get_kernel(repo, version=1)
        assert_close(module.flash_attn_func(*qkv, causal=True), want)
        assert module.flash_attn_interface.flash_attn_func is module.flash_attn_func
        assert f"the Hub kernel {repo}" in rows()
    assert kernels.get_kernel("some/other", version=2) == ("downloaded", "some/other", {"version": 2})
    assert "flash_attn_3" not in sys.modules


def test_the_switches_of_diffusers(on_mps):
    layers, installed = (types.SimpleNamespace(xformers=each, is_xformers_available=bool) for each in (None, "real"))
    for module in (layers, installed):
        diffusers_attention.serve_xformers(Runtime.active, module)
    q = torch.ones(1, 2, 8, device="cuda")
    assert layers.is_xformers_available() and installed.xformers == "real"
    assert_close(layers.xformers.ops.memory_efficient_attention(q, q, q), q)

    def check(backend):
        if not dispatch._CAN_USE_SAGE_ATTN:
            raise RuntimeError("missing")

    dispatch = types.SimpleNamespace(
        _CAN_USE_SAGE_ATTN=False, sageattn=None, _check_attention_backend_requirements=check
    )
    backends = enum.Enum("Backends", {"HUB": "sage_hub", "SAGE": "_sage_qk_int8_pv_fp8_cuda"})
    diffusers_attention.serve_backends(Runtime.active, dispatch)
    with pytest.raises(RuntimeError, match="missing"):
        dispatch._check_attention_backend_requirements(backends.HUB)
    dispatch._check_attention_backend_requirements(backends.SAGE)
    assert_close(dispatch.sageattn(q[None], q[None], q[None]), q[None])
