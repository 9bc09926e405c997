"""The scans and the causal convolution against their definitions, step by step in float64."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from torchport.core.errors import NotPortableError
from torchport.standins.causal_conv1d import extension as convolution_extension
from torchport.standins.causal_conv1d.interface import (
    causal_conv1d_fn,
    causal_conv1d_update,
    causal_conv1d_varlen_states,
)
from torchport.standins.mamba import extension, selective_scan
from torchport.standins.mamba.chunk_scan import mamba_chunk_scan_combined, mamba_split_conv1d_scan_combined
from torchport.standins.mamba.gated_norms import layernorm_fn
from torchport.standins.mamba.selective_scan import mamba_inner_fn, selective_scan_fn
from torchport.standins.mamba.state_update import selective_state_update


@pytest.fixture(autouse=True)
def seeded_with_short_segments(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(selective_scan, "SEGMENT_ELEMENTS", 1)
    monkeypatch.setattr(selective_scan, "MIN_SEGMENT_STEPS", 7)


def randoms(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def assert_same_with_gradients(got, want, inputs):
    assert_close(got, want)
    upstream = [torch.randn_like(each) for each in want]
    assert_close(*(torch.autograd.grad(each, inputs, upstream, retain_graph=True) for each in (got, want)))


def scan_by_definition(u, delta, A, B, C, h=0, starts=None):
    """B and C are (batch, channels, state, time)."""
    ys = []
    for t in range(u.shape[-1]):
        h = h if starts is None else h * ~starts[:, t, None, None]
        h = (delta[..., t, None] * A).exp() * h + (delta * u)[..., t, None] * B[..., t]
        ys.append((h * C[..., t]).sum(-1))
    return torch.stack(ys, -1), h


def convolution_by_definition(x, weight, bias):
    return F.conv1d(F.pad(x, (weight.shape[1] - 1, 0)), weight[:, None], bias, groups=len(weight))


def rms(x, eps):
    return x / (x.square().mean(-1, keepdim=True) + eps).sqrt()


@pytest.mark.parametrize("length", [1, 2, 7, 20])
@pytest.mark.parametrize("form", ["shared", "grouped", "constant"])
def test_selective_scan(length, form):
    shape, by_channel = {
        "shared": ((2, 3, length), lambda each: each[:, None]),
        "grouped": ((2, 2, 3, length), lambda each: each.repeat_interleave(2, 1)),
        "constant": ((4, 3), lambda each: each[..., None].expand(-1, -1, length)),
    }[form]
    inputs = u, delta, z, rates, B, C, D, bias = randoms(*[(2, 4, length)] * 3, (4, 3), shape, shape, 4, 4)
    y, last = scan_by_definition(u, F.softplus(delta + bias[:, None]), -rates.exp(), by_channel(B), by_channel(C))
    got = selective_scan_fn(u, delta, -rates.exp(), B, C, D, z, bias, True, True)
    assert_same_with_gradients(got, ((y + D[:, None] * u) * F.silu(z), last), inputs)


def test_a_complex_state_stands_for_a_conjugate_pair():
    inputs = u, delta, B, C, rates = randoms((2, 4, 9), (2, 4, 9), (2, 3, 18), (2, 3, 18), (4, 3, 2))
    A, pairs = torch.complex(-rates[..., 0].exp(), rates[..., 1]), (each.unflatten(2, (9, 2)) for each in (B, C))
    y, _ = scan_by_definition(u, delta.abs(), A, *(torch.view_as_complex(each)[:, None] for each in pairs))
    assert_same_with_gradients([selective_scan_fn(u, delta.abs(), A, B, C)], [2 * y.real], inputs)


def test_decays_that_underflow_leave_values_and_gradients_finite():
    u, B = randoms((1, 2, 30), (1, 3, 30), dtype=torch.float32)
    delta = torch.full_like(u, 500, requires_grad=True)
    first = selective_scan_fn(u, delta, -torch.ones(2, 3), B, B)
    second = mamba_chunk_scan_combined(u.mT[..., None], delta.mT, -torch.ones(2), B.mT[:, :, None], B.mT[:, :, None], 8)
    for y in (first, second[..., 0].mT):
        assert_close(y, 500 * u * B.square().sum(1, keepdim=True))
        assert all(each.isfinite().all() for each in torch.autograd.grad(y.sum(), (u, delta, B)))


def test_training_keeps_no_state_for_each_step(monkeypatch):
    monkeypatch.setattr(selective_scan, "MIN_SEGMENT_STEPS", 64)
    u, A, B = randoms((1, 32, 256), (32, 32), (1, 32, 256))
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        selective_scan_fn(u, u, A, B, B)
    assert u.nbytes < sum(kept.values()) < 4 * u.nbytes  # all states would be 32 times


def test_the_extension_gives_the_scan_and_its_gradients():
    inputs = u, delta, A, B, C, D, bias, z = randoms((2, 4, 9), (2, 4, 9), (4, 3), *[(2, 1, 3, 9)] * 2, 4, 4, (2, 4, 9))
    want, last = selective_scan_fn(u, delta, A, B, C, D, z, bias, True, True)
    out, summary, gated = extension.fwd(u, delta, A, B, C, D, z, bias, True)
    assert_close((gated, out * F.silu(z), summary[:, :, -1, 1::2]), (want, want, last))
    upstream, dz = torch.randn_like(u), torch.empty_like(u)
    with torch.no_grad():
        *found, again = extension.bwd(u, delta, A, B, C, D, z, bias, upstream, summary, out, dz, True, True)
    assert_close((*found, again), (*torch.autograd.grad(want, inputs, upstream), want))
    assert found[-1] is dz


@pytest.mark.parametrize("checkpoint_lvl", [0, 1])
def test_mamba_inner(checkpoint_lvl):
    inputs = randoms((2, 8, 9), (4, 1, 3), 4, (8, 4), (4, 2), (5, 4), 5, (4, 3), 4, 4, 3, 3, 3, 3, 4)
    xz, taps, offset, select, widen, out, out_bias, rates, D, dt_bias, B_bias, C_bias, *scales = inputs
    x = F.silu(convolution_by_definition(xz[:, :4], taps[:, 0], offset))
    dt, B, C = (x.mT @ select.T).split([2, 3, 3], -1)
    B, C, dt = (
        rms(each, 0.1) * scale for each, scale in zip((B + B_bias, C + C_bias, dt @ widen.T), scales, strict=True)
    )
    y, _ = scan_by_definition(x, F.softplus(dt + dt_bias).mT, -rates.exp(), B.mT[:, None], C.mT[:, None])
    want = ((y + D[:, None] * x) * F.silu(xz[:, 4:])).mT @ out.T + out_bias
    got = mamba_inner_fn(*inputs[:7], -rates.exp(), None, None, *inputs[8:12], True, checkpoint_lvl, *scales, 0.1)
    assert_same_with_gradients([got], [want], inputs)


def chunk_scan_by_definition(x, dt, A, B, C, h=None, starts=None):
    heads, width = x.shape[2:]
    B, C = (each.repeat_interleave(heads * width // each.shape[2], 2).movedim(1, -1) for each in (B, C))
    dt, A, h = (
        dt.repeat_interleave(width, 2).mT,
        A.repeat_interleave(width)[:, None],
        0 if h is None else h.flatten(1, 2),
    )
    y, last = scan_by_definition(x.flatten(2).mT, dt, A, B, C, h, starts)
    return y.mT.reshape(x.shape), last.unflatten(1, (heads, width))


@pytest.mark.parametrize("chunk_size", [1, 4, 16])
@pytest.mark.parametrize("sequences", [None, [[0, 0, 0, 0, 1, 1, 2, 2, 2, 2], [0, 1, 1, 1, 1, 1, 1, 1, 1, 2]]])
def test_chunk_scan(chunk_size, sequences):
    inputs = randoms(*[(2, 10, 4, 2)] * 2, (2, 10, 4), 4, *[(2, 10, 2, 3)] * 2, (4, 2), 4, (2, 4, 2, 3))
    x, z, dt, rates, B, C, D, bias, h = inputs
    seq_idx = sequences and torch.tensor(sequences, dtype=torch.int32)
    starts = sequences and F.pad(seq_idx.diff(), (1, 0)).bool()
    y, last = chunk_scan_by_definition(x, F.softplus(dt + bias).clamp(0.2, 1.5), -rates.exp(), B, C, h, starts)
    got = mamba_chunk_scan_combined(
        x, dt, -rates.exp(), B, C, chunk_size, D, z, bias, h, seq_idx, None, True, (0.2, 1.5), True
    )
    assert_same_with_gradients(got, ((y + D * x) * F.silu(z), last), inputs)


def test_chunk_scan_gives_each_packed_sequence_its_state():
    x, dt, A, B = (each.detach() for each in randoms((1, 9, 2, 2), (1, 9, 2), 2, (1, 9, 1, 3)))
    packing = {"seq_idx": torch.tensor([[0] * 3 + [1] * 6]), "cu_seqlens": torch.tensor([0, 3, 9])}
    _, states = mamba_chunk_scan_combined(x, dt.abs(), A, B, B, 4, return_varlen_states=True, **packing)
    parts = (slice(3), slice(3, 9))
    want = [chunk_scan_by_definition(x[:, part], dt[:, part].abs(), A, B[:, part], B[:, part])[1] for part in parts]
    assert_close(states, torch.cat(want))


def test_split_convolution_and_scan():
    inputs = zxbcdt, taps, offset, bias, rates, D, scale, out = randoms((2, 9, 36), (20, 4), 20, 4, 4, 4, 8, (5, 10))
    gate, value, z, xBC, dt = zxbcdt.split([2, 2, 8, 20, 4], -1)
    x, B, C = F.silu(convolution_by_definition(xBC.mT, taps, offset)).mT.split([8, 6, 6], -1)
    x, B, C = x.unflatten(2, (4, 2)), B.unflatten(2, (2, 3)), C.unflatten(2, (2, 3))
    y = chunk_scan_by_definition(x, F.softplus(dt + bias), -rates.exp(), B, C)[0] + D[:, None] * x
    y = rms((y.flatten(2) * F.silu(z)).unflatten(2, (2, 4)), 1e-6).flatten(2) * scale
    options = dict(rmsnorm_weight=scale, outproj_weight=out, headdim=2, ngroups=2, norm_before_gate=False)
    got = mamba_split_conv1d_scan_combined(zxbcdt, taps, offset, bias, -rates.exp(), D, 4, **options)
    assert_same_with_gradients([got], [torch.cat([F.silu(gate) * value, y], -1) @ out.T], inputs)


def test_a_gated_layer_norm_over_groups():
    inputs = x, z, weight, bias = randoms((3, 6), (3, 6), 6, 6)
    want = F.group_norm(x, 2, weight, bias, 0.1) * F.silu(z)
    assert_same_with_gradients([layernorm_fn(x, weight, bias, z, 0.1, 3)], [want], inputs)


def test_a_state_update_in_chosen_slots_skips_padding():
    pool, x, dt, A, B, C = (each.detach() for each in randoms((4, 2, 3), (3, 2), (3, 2), (2, 3), (3, 3), (3, 3)))
    y, after = scan_by_definition(
        x[..., None], dt[..., None], A, B[:, None, :, None], C[:, None, :, None], pool[[2, 0, 1]]
    )
    want = torch.stack([pool[0], after[2], after[0], pool[3]])
    got = selective_state_update(pool, x, dt, A, B, C, state_batch_indices=torch.tensor([2, -1, 1]))
    assert_close((got, pool), (y[..., 0] * torch.tensor([[1], [0], [1]]), want))


@pytest.mark.parametrize("length", [1, 6])
def test_convolution_continues_from_a_state(length):
    inputs = rows, before, weight, bias = randoms((2, length, 5), (2, 5, 3), (5, 4), 5)
    whole = torch.cat([before, rows.mT], -1)
    got = causal_conv1d_fn(rows.mT, weight, bias, None, before, True, activation="silu")
    assert_same_with_gradients(
        got, (F.silu(convolution_by_definition(whole, weight, bias))[..., 3:], whole[..., -3:]), inputs
    )
    assert got[0].mT.is_contiguous()


def test_convolution_keeps_packed_sequences_apart():
    inputs = x, weight, bias = randoms((1, 5, 8), (5, 4), 5)
    parts = [convolution_by_definition(part, weight, bias) for part in x[..., :7].split([2, 5], -1)]
    got = causal_conv1d_fn(x, weight, bias, torch.tensor([[0, 0, 1, 1, 1, 1, 1, -1]]))
    assert_same_with_gradients([got], [F.pad(torch.cat(parts, -1), (0, 1))], inputs)
    states = causal_conv1d_varlen_states(x[0].T, torch.tensor([0, 2, 7]), 3)
    assert_close(states, torch.cat([F.pad(x[..., :2], (1, 0)), x[..., 4:7]]))


@pytest.mark.parametrize("ring", [False, True])
@pytest.mark.parametrize("indices", [None, torch.tensor([1, 0])])
def test_convolution_step_by_step(ring, indices):
    x, weight, bias = (each.detach() for each in randoms((2, 3, 14), (3, 4), 3))
    state, seen, outs = x.new_zeros(2, 3, 5), torch.tensor([0, 3]), []
    for part in x.split([1, 2, 6, 4, 1], -1):
        outs.append(causal_conv1d_update(part, state, weight, bias, None, seen if ring else None, indices))
        seen = seen + part.shape[-1]
    assert_close(torch.cat(outs, -1), convolution_by_definition(x, weight, bias))
    newest = state if indices is None else state[indices]
    assert_close(newest[1, :, (seen[1] - 1) % 5 if ring else -1], x[1, :, -1])


def test_the_convolution_extension_of_each_release():
    inputs = x, weight, bias = randoms((2, 3, 6), (3, 4), 3)
    want, upstream, out = F.silu(convolution_by_definition(x, weight, bias)), torch.randn_like(x), torch.empty_like(x)
    for middle in ((), (None,), (None,) * 3, (None, None, out, None)):
        assert_close(convolution_extension.causal_conv1d_fwd(x, weight, bias, *middle, True), want)
    assert_close(causal_conv1d_fn(x, weight, bias, "silu"), want)
    gradients, outs = list(torch.autograd.grad(want, inputs, upstream)), [torch.empty_like(each) for each in inputs]
    for middle in ((None,), (None,) * 2, (*[None] * 4, False), (None, None, None, *outs, None)):
        found = convolution_extension.causal_conv1d_bwd(x, weight, bias, upstream, *middle, True)
        assert_close(found, gradients + [None] * (len(middle) > 2))
    assert_close((out, outs), (want, gradients))
    with pytest.raises(NotPortableError, match="takes these 2 arguments"):
        convolution_extension.causal_conv1d_fwd(x, weight)


def test_shapes_that_would_broadcast_are_refused():
    u, A, B = torch.ones(2, 4, 5), torch.ones(4, 3), torch.ones(2, 3, 5)
    with pytest.raises(ValueError, match=r"B must have the shape \(2, 1, 3, 5\), not \(1, 1, 3, 5\)"):
        selective_scan_fn(u, u, A, B[:1], B)
    with pytest.raises(ValueError, match="weight must have the shape"):
        causal_conv1d_fn(u, torch.ones(1, 4))
    with pytest.raises(ValueError, match="return_varlen_states needs cu_seqlens"):
        x = torch.ones(1, 2, 1, 1)
        mamba_chunk_scan_combined(
            x, x[..., 0], -torch.ones(1), x, x, 2, dt_limit=(0, math.inf), return_varlen_states=True
        )
