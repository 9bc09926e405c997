"""The layers of the stand-ins for flash_attn and xformers, against their definitions in float64."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from plain.standins.test_attention import definition
from plain.standins.test_attention_layouts import assert_same_with_gradients, causal, ints
from torch.testing import assert_close

from torchport.standins.flash_attn import dense, dropout_norms, losses, mha, norms, padding, rotary
from torchport.standins.flash_attn.rotary_layer import RotaryEmbedding
from torchport.standins.xformers import indexing, swiglu


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def turned(x, offset=0, dim=4, growth=1):
    """(batch, position, head, feature), with the first `dim` features as complex numbers."""
    angles = (torch.arange(x.shape[1]) + offset)[:, None, None] * 10000.0 ** (-torch.arange(0, dim, 2).double() / dim)
    numbers = torch.complex(*x[..., :dim].chunk(2, -1)) * torch.exp(1j * angles) * growth
    return torch.cat([numbers.real, numbers.imag, x[..., dim:]], -1)


def assert_near(got, want):
    """The rotary tables are made in float32."""
    assert_close(got, want, atol=1e-5, rtol=1e-5)


def test_the_rotary_layer_in_each_layout():
    qkv, layer = random(2, 3, 3, 2, 6), RotaryEmbedding(4)
    q, k, v = qkv.unbind(2)
    want, given = torch.stack([turned(q, 2), turned(k, 2), v], 2), qkv.clone()
    assert layer(given, seqlen_offset=2) is given
    assert_near(given, want)
    assert_near(*(torch.autograd.grad(each.sin().sum(), qkv) for each in (given, want)))
    assert_near(layer(qkv.flatten(2, 3).clone(), seqlen_offset=2, num_heads_q=2), want.flatten(2, 3))
    assert_near(layer(q.clone(), qkv[:, :, 1:].clone(), ints(2, 2), 9), (want[:, :, 0], want[:, :, 1:]))
    assert not layer.state_dict()


def test_xpos_scales_queries_and_keys_inversely():
    qkv = random(1, 4, 3, 1, 4)
    growth = (torch.tensor([1.6, 3.6]) / 5.6) ** ((torch.arange(4)[:, None, None] - 2) / 8)
    q, k, v = qkv.unbind(2)
    want = torch.stack([turned(q, growth=growth), turned(k, growth=1 / growth), v], 2)
    assert_near(RotaryEmbedding(4, scale_base=8)(qkv.clone()), want)


def test_a_half_precision_model_keeps_exact_angles():
    layer, rounded = RotaryEmbedding(6), RotaryEmbedding(6).bfloat16()
    x = torch.randn(1, 1, 3, 1, 6)
    assert_close(rounded(x.clone(), seqlen_offset=5000), layer(x.clone(), seqlen_offset=5000))


def test_rotary_functions():
    x, angles = random(2, 3, 1, 4), torch.arange(3.0)[:, None].double() * torch.tensor([1, 0.01]).double()
    tables = angles.cos(), angles.sin()
    assert_near(rotary.apply_rotary_emb_torch(x, *tables), turned(x))
    assert_near(rotary.apply_rotary(turned(x), *tables, conjugate=True), x)
    assert rotary.rotate_half(torch.arange(4)).tolist() == [-2, -3, 0, 1]
    assert rotary.rotate_half(torch.arange(4), True).tolist() == [-1, 0, -3, 2]
    view, _ = torch.stack([x, x]).unbind()  # autograd allows no write to it, and the real kernel does write
    got = rotary.apply_rotary_emb(view, *tables, inplace=True)
    assert_near((got, view), (turned(x), turned(x)))
    assert_near(*(torch.autograd.grad(each.sin().sum(), x) for each in (got, turned(x))))
    with pytest.raises(ValueError, match="cover 3 positions, and 4 are needed"):
        rotary.apply_rotary_emb(x, *tables, seqlen_offsets=1)


@pytest.mark.parametrize("is_rms", [False, True])
def test_fused_norms(is_rms):
    def norm(total, weight, bias):
        return (F.rms_norm if is_rms else F.layer_norm)(total, (4,), weight, eps=0.1) + bias

    inputs = x, x1, residual, weight, bias, weight1 = *(random(2, 3, 4) for _ in "123"), *(random(4) for _ in "123")
    fused = norms.rms_norm_fn if is_rms else norms.layer_norm_fn
    options = dict(eps=0.1, dropout_p=0.5, prenorm=True, zero_centered_weight=True, return_dropout_mask=True)
    *got, mask, mask1 = fused(x, weight, bias, residual, x1, weight1, **options)
    total = 2 * x * mask + 2 * x1 * mask1 + residual
    assert 4 < mask.sum() < 20 and not torch.equal(mask, mask1)
    want = norm(total, weight + 1, bias), norm(total, weight1 + 1, 0), total
    assert_same_with_gradients(torch.stack(got), torch.stack(want), inputs)

    older, rows = dropout_norms.dropout_add_rms_norm if is_rms else dropout_norms.dropout_add_layer_norm, random(2, 3)
    out, total, mask = older(x, residual, weight, bias, 0.5, 0.1, rows, weight1, True, False, True)
    assert_close(total, 2 * x * mask * rows[..., None] * weight1 + residual)
    assert_close(out, norm(total, weight, bias))
    both = getattr(dropout_norms, f"dropout_add_{'rms' if is_rms else 'layer'}_norm_parallel_residual")
    assert_close(both(x, x1, None, weight, bias, None, None, 0.0, 0.1), (norm(x + x1, weight, bias), None))
    layer = (dropout_norms.DropoutAddRMSNorm if is_rms else dropout_norms.DropoutAddLayerNorm)(4, p=0.5, eps=0.1).eval()
    assert_close(layer(x, residual), norm(x + residual, None, 0))
    assert list(layer.state_dict()) == ["weight", "bias"][: 2 - is_rms]
    matrix = random(5, 4)
    got = norms.layer_norm_linear_fn(x, weight, bias, matrix, None, eps=0.1, is_rms_norm=is_rms)
    assert_close(got, norm(x, weight, bias) @ matrix.T)


def test_norms_of_half_precision_are_computed_in_float32():
    x, into = torch.full((1, 4), 300.0, dtype=torch.float16), torch.empty(1, 4)  # its square is no float16
    out, total = norms.RMSNorm(4)(x, prenorm=True, residual_in_fp32=True)
    assert_close((out, total), (torch.ones_like(x), x.float()))
    assert_close(dropout_norms.RMSNorm(4)(x), torch.ones_like(x))
    norms.rms_norm_fn(x, torch.ones(4), None, out=into)
    assert_close(into, torch.ones(1, 4))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy(reduction):
    logits, labels = random(4, 5), torch.tensor([1, -100, 4, 0])
    got, z_loss = losses.CrossEntropyLoss(-100, reduction, 0.1, 0.7, 0.01, return_z_loss=True)(logits, labels)
    z = 0.01 * (0.7 * logits).logsumexp(1).square() * (labels >= 0)
    z = {"mean": z.sum() / 3, "sum": z.sum(), "none": z}[reduction]
    want = F.cross_entropy(0.7 * logits, labels, reduction=reduction, label_smoothing=0.1) + z
    assert_same_with_gradients(got, want, logits)
    assert_close(z_loss, z)


def test_cross_entropy_with_a_given_logsumexp_and_a_label_that_is_no_class():
    logits = torch.zeros(2, 4, dtype=torch.bfloat16)
    got, _ = losses.cross_entropy_loss(logits, torch.tensor([1, 9]), torch.tensor([3.0, 3.0]))
    assert_close(got, torch.tensor([3.0, 0.0]))


def test_mlps():
    x = random(2, 6)
    for layer, activation, hidden in (
        (dense.Mlp(6), F.gelu, 24),
        (dense.FusedMLP(6), lambda y: F.gelu(y, approximate="tanh"), 24),
        (dense.FusedMLP(6, 5, activation="sqrelu"), lambda y: y.relu() ** 2, 5),
        (dense.GatedMlp(6, multiple_of=5), F.glu, 20),
        (dense.GatedMlp(6, activation=F.silu), lambda y: dense.swiglu(y[:, 128:], y[:, :128]), 128),
    ):
        assert layer.double().fc2.in_features == hidden
        assert_same_with_gradients(layer(x), layer.fc2(activation(layer.fc1(x))), x)
    layer = dense.FusedDense(6, 2, return_residual=True, dtype=torch.float64)
    assert_close(layer(x), (x @ layer.weight.T + layer.bias, x))


@pytest.mark.parametrize(("flash", "shared"), [(False, 2), (False, 1), (True, 2), (True, 1)])
def test_mha_whole_and_token_by_token(flash, shared):
    options = dict(causal=True, layer_idx=0, rotary_emb_dim=4, use_flash_attn=flash, use_alibi=flash)
    layer, x = mha.MHA(8, 2, shared, **options, checkpointing=shared == 1).double(), random(2, 4, 8)
    q, k, v = layer.Wqkv(x).unflatten(2, (-1, 4)).split([2, shared, shared], 2)
    context = definition(turned(q), turned(k), v, causal(0), lambda b, h, i, j: flash * (j - i) / [16, 256][h])
    got, want = layer(x), layer.out_proj(context.flatten(2))
    assert_near(got, want)
    assert_near(*(torch.autograd.grad(each.sin().sum(), x) for each in (got, want)))
    state = SimpleNamespace(max_batch_size=3, max_seqlen=5, batch_size_offset=0, lengths_per_sample=None)
    state.key_value_memory_dict = {}
    for state.seqlen_offset, end in ((0, 3), (3, 4)):
        assert_near(layer(x[:, state.seqlen_offset : end], inference_params=state), want[:, state.seqlen_offset : end])


def test_mha_with_padding_packing_and_another_sequence():
    x, kept = random(2, 3, 8), torch.tensor([[True, True, True], [True, True, False]])
    layer, flash = (mha.MHA(8, 2, use_flash_attn=each).double() for each in (False, True))
    flash.load_state_dict(layer.state_dict())
    want = torch.cat([layer(x[:1])[0], layer(x[1:, :2])[0]])
    assert_close(layer(x, key_padding_mask=kept)[kept], want)
    assert_close(flash(x[kept], cu_seqlens=ints(0, 3, 5), max_seqlen=3), want)
    cross, other = mha.MHA(8, 2, cross_attn=True).double(), random(2, 5, 8)
    context = definition(cross.Wq(x).view(2, 3, 2, 4), *cross.Wkv(other).view(2, 5, 2, 2, 4).unbind(2))
    assert_close(cross(x, other), cross.out_proj(context.flatten(2)))
    kv = random(2, 1, 2, 2, 4).expand(2, 2, 2, 2, 4) * torch.tensor([1, 3]).view(2, 1, 1, 1)
    assert_close(cross.inner_cross_attn(context, kv, True)[:, 0], kv[:, :, 1].mean(1))  # a query before every key
    assert mha.get_alibi_slopes(6) == [2.0**-n for n in (2, 4, 6, 8, 1, 3)]
    with pytest.raises(NotImplementedError, match="does not cover dwconv"):
        mha.MHA(8, 2, dwconv=True)


def test_unpadding_of_concatenated_sequences():
    x, lengths = torch.arange(8).view(2, 4), torch.tensor([[1, 2, 0, 0], [4, 0, 0, 0]])
    tokens, _, ends, longest = padding.unpad_input_for_concatenated_sequences(x, lengths)
    assert (tokens.tolist(), ends.tolist(), longest) == ([0, 1, 2, 4, 5, 6, 7], [0, 1, 3, 7], 4)


@pytest.mark.parametrize(("packed", "bias"), [(True, True), (True, False), (False, True)])
def test_swiglu(packed, bias):
    layer, x = swiglu.SwiGLU(4, 3, 2, bias, _pack_weights=packed).double(), random(2, 5, 4)
    gates, values = layer.w12(x).chunk(2, -1) if packed else (layer.w1(x), layer.w2(x))
    assert_same_with_gradients(layer(x), layer.w3(gates * gates.sigmoid() * values), [x, *layer.parameters()])


def test_indexing_ops():
    inputs = x, source, scaling = random(4, 2, 3), random(2, 2, 3), random(3)
    index, target = torch.tensor([3, 1]), x.clone()
    assert indexing.scaled_index_add(target, index, source, scaling, 0.5) is target
    assert_same_with_gradients(target, x.index_add(0, index, source * scaling, alpha=0.5), inputs)
    got = indexing.index_select_cat([x.flatten(1), source.flatten(1)], [index, index[1:]])
    assert_same_with_gradients(got, torch.cat([x[3], x[1], source[1]]).flatten(), [x, source])


def test_rotary_leaves_the_tokens_before_and_after_its_sequences():
    x, cos, sin = random(7, 1, 4), random(3, 2), random(3, 2)
    first, second = (rotary.apply_rotary_emb(each[None], cos, sin)[0] for each in (x[2:3], x[3:6]))
    got = rotary.apply_rotary_emb(x, cos, sin, cu_seqlens=ints(2, 3, 6), max_seqlen=3)
    assert_close(got, torch.cat([x[:2], first, second, x[6:]]))
