"""The ops that only CUDA has, against what an NVIDIA GPU returned for the same calls."""

import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from simulated.ops.cuda_only.cuda_calls import CALLS, filled, ints, operands, result_of
from torch.testing import assert_close

import torchport
from torchport.compat.kernels import registered
from torchport.ops.attention import scores

aten = torch.ops.aten
RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text())
MPS_HAS_EFFICIENT_ATTENTION = "aten::_scaled_dot_product_efficient_attention" in registered("MPS")


def numbers(description):
    return torch.tensor([float(each) for each in description.pop("numbers", "").split()])


def test_each_call_gives_what_cuda_gave(target, monkeypatch):
    monkeypatch.setattr(scores, "MAX_SCORES", 40)
    for name in CALLS:
        got, want = result_of(name), RECORDED[name]
        assert type(got) is type(want), (name, got)
        if isinstance(want, str):
            assert got == want, name
            continue
        if name.startswith("sdpa_efficient") and target == "mps" and MPS_HAS_EFFICIENT_ATTENTION:
            got, want = got[:1] + got[2:], want[:1] + want[2:]  # its own kernel does not pad the logsumexp
        for ours, theirs in zip(got, want, strict=True):
            if isinstance(theirs, dict):
                theirs = dict(theirs)
                tolerance = 2e-2 if theirs["dtype"] == "torch.bfloat16" else 3e-3
                assert_close(numbers(ours), numbers(theirs), atol=tolerance, rtol=tolerance, msg=name)
            assert ours == theirs, name


def test_a_wider_result_is_not_rounded_under_autocast(target):
    row = torch.ones(1, 257, device="cuda", dtype=torch.bfloat16)
    with torch.autocast("cuda", torch.bfloat16):
        assert torch.mm(row, row.t(), out_dtype=torch.float32).item() == 257


def test_inductor_is_given_wide_products_that_it_can_compile(target):
    from torch._inductor.decomposition import select_decomp_table
    from torch.fx.experimental.proxy_tensor import make_fx

    def products(a, b):
        wide = {"out_dtype": torch.float32}
        return (
            torch.mm(a, b, **wide),
            torch.bmm(b[None], a[None], **wide),  # for an outer product Inductor's own rule drops `out_dtype`
            torch.addmm(a[:, :1], a, b, **wide, beta=2, alpha=3),
            torch.baddbmm(a[:, :1], a[None], b[None], **wide),
        )

    a, b = filled(1, 9, dtype=torch.bfloat16), filled(9, 1, phase=1, dtype=torch.bfloat16)
    graph = make_fx(products, select_decomp_table())(a, b)
    assert ".dtype(" not in graph.code
    assert_close(graph(a, b), products(a, b))


@pytest.mark.parametrize("op", ["flash", "efficient", "cudnn"])
def test_the_backward_pass_repeats_the_dropout_mask(target, op):
    def attend(q, k, v):
        extra = () if op == "flash" else (None, True)
        return getattr(aten, f"_scaled_dot_product_{op}_attention")(q, k, v, *extra, 0.5)[0]

    q, k, _ = operands((1, 1, 8, 8), (1, 1, 8, 8), dtype=torch.float32)
    v, grad = torch.eye(8, device="cuda")[None, None].requires_grad_(), filled(1, 1, 8, 8, dtype=torch.float32)
    torch.manual_seed(0)
    got = attend(q, k, v)  # the weights themselves
    want = ((q @ k.mT / 8**0.5).softmax(-1) * (got != 0) * 2) @ v
    assert 16 < got.count_nonzero() < 48
    assert_close(got, want)
    assert_close(torch.autograd.grad(got, (q, k, v), grad), torch.autograd.grad(want, (q, k, v), grad))
    assert not torch.equal(attend(q, k, v), got)
    torch.manual_seed(0)
    assert torch.equal(attend(q, k, v), got)


def test_varlen_attn_with_gradients(target):
    varlen = pytest.importorskip("torch.nn.attention.varlen")
    qkv, starts = operands((5, 2, 8), (5, 2, 8), dtype=torch.float32), ints(0, 2, 5)
    sequence = ints(0, 0, 1, 1, 1)
    got = varlen.varlen_attn(*qkv, starts, starts, 3, 3)
    want = F.scaled_dot_product_attention(*(x.transpose(0, 1) for x in qkv), sequence == sequence[:, None])
    assert_close(got, want.transpose(0, 1))
    assert_close(torch.autograd.grad(got.square().sum(), qkv), torch.autograd.grad(want.square().sum(), qkv))


@pytest.mark.skipif(not hasattr(aten, "_flash_attention_forward_no_dropout_inplace"), reason="a newer op")
@torch.no_grad()
def test_varlen_attn_into_a_tensor_from_a_paged_cache(target):
    from torch.nn.attention.varlen import varlen_attn, varlen_attn_out

    (q, k, v), starts = operands((2, 2, 8), (3, 2, 2, 8)), ints(0, 1, 2)
    packed = (each.flatten(0, 1)[[4, 5, 0, 2]] for each in (k, v))
    out, table = torch.empty_like(q), ints(2, 0, 1, -1).view(2, 2)
    varlen_attn_out(out, q, k, v, starts, None, 1, 3, seqused_k=ints(3, 1), block_table=table)
    assert_close(out, varlen_attn(q, *packed, starts, ints(0, 3, 4), 1, 3))
    with pytest.raises(ValueError, match="the cache has 3 pages"):
        varlen_attn_out(out, q, k, v, starts, None, 1, 3, seqused_k=ints(3, 3), block_table=table)


def test_results_have_the_strides_that_compiled_code_expects(target):
    q, k, v = (each.detach().transpose(1, 2) for each in operands((2, 3, 2, 8), (2, 5, 2, 8)))
    for op, extra in (("flash", ()), ("cudnn", (None, True))):
        op = getattr(aten, f"_scaled_dot_product_{op}_attention")
        for query in (q, q.contiguous()):
            assert op(query, k, v, *extra)[0].stride() == query.stride()


def test_what_cannot_be_computed_is_refused(target):
    q, k, v = operands((1, 2, 3, 8), (1, 2, 3, 8))
    with pytest.raises(NotImplementedError, match="do not cover return_debug_mask"):
        aten._scaled_dot_product_flash_attention(q, k, v, 0.5, False, True)
    with pytest.raises(RuntimeError, match="pass compute_log_sumexp=True"):
        aten._efficient_attention_forward(q, k, v, *[None] * 5, 0.0, 0)[0].sum().backward()
    packed = aten._convert_weight_to_int4pack(torch.zeros(8, 16, dtype=torch.uint8, device="cuda"), 2)
    with pytest.raises(RuntimeError, match="the weights have 32 columns"):
        aten._weight_int4pack_mm(filled(1, 64), packed, 32, filled(1, 8, 2))


def test_a_program_written_for_mps_keeps_the_order_of_a_mac():
    pairs = torch.arange(128, dtype=torch.uint8).view(8, 16).to("mps")
    native = aten._convert_weight_to_int4pack(pairs, 2)
    with torchport.enable("mps", written_for="mps", quiet=True):
        assert torch.equal(aten._convert_weight_to_int4pack(pairs, 2), native)
    with torchport.enable("mps", written_for="cuda", quiet=True):
        assert not torch.equal(aten._convert_weight_to_int4pack(pairs, 2), native)
    assert torch.equal(aten._convert_weight_to_int4pack(pairs, 2), native)
