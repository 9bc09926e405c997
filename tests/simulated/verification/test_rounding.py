"""Errors that are small but are not rounding, and large ones that are."""

import contextlib
import itertools

import pytest
import torch
import torch.nn.functional as F
from broken_kernels import altered, kernel
from verified_programs import findings_of, rand, reproduced_finding

aten = torch.ops.aten
B, H = torch.bfloat16, torch.float16


def product(change):
    """A half-precision matrix product whose float32 result is `change(left, right)`."""
    return kernel(aten.mm.default, lambda a, b: change(a.cpu().float(), b.cpu().float()).to(a.dtype).to("mps"))


def mm(inner, dtype=B):
    return lambda: rand(32, inner, dtype=dtype) @ rand(inner, 24, dtype=dtype)


def truncated(values):
    return (values.view(torch.int32) & -65536).view(torch.float32)


def in_parts(count, dtype):
    """Each part of the inner dimension is added to a running sum in half precision, as split-K kernels do."""

    def multiply(a, b):
        total = torch.zeros((), dtype=dtype)
        for left, right in zip(a.chunk(count, 1), b.chunk(count), strict=True):
            total = (total + left @ right).to(dtype)
        return total

    return multiply


def small_rows(*shape):
    values = rand(*shape)
    values[3] *= 1e-7
    return values


def spoil_small(result, *_):
    return torch.where(result.abs().amax(-1, keepdim=True) < 1e-5 * result.abs().max(), result * 1.5, result)


def sum_but_last(x, dim, keepdim=False, dtype=None):
    return x.cpu().narrow(dim[0], 0, x.shape[dim[0]] - 1).sum(dim, keepdim).to("mps")


WRONG = {
    "scale": (lambda: product(lambda a, b: a @ b * 1.01), mm(64), "bias", "too large"),
    "scale in float32": (lambda: product(lambda a, b: a @ b * 0.99997), mm(64, torch.float32), "bias", "too small"),
    "offset": (lambda: product(lambda a, b: a @ b + 0.08), mm(64), "bias", "too high"),
    "truncation": (lambda: product(lambda a, b: truncated(a @ b)), mm(64), "bias", "toward zero"),
    "elementwise truncation": (
        lambda: altered(aten.exp.default, lambda r, x: truncated(x.cpu().float().exp()).to(r.dtype)),
        lambda: rand(999, dtype=B).exp(),
        "bias",
        "toward zero",
    ),
    "dropped term": (lambda: product(lambda a, b: a[:, :-1] @ b[:-1]), mm(8192), "bias", "lacks term 8,192"),
    "doubled term": (lambda: product(lambda a, b: a @ b + a[:, :1] @ b[:1]), mm(4096), "bias", "twice term 1 "),
    "dropped term of a sum": (
        lambda: kernel(aten.sum.dim_IntList, sum_but_last),
        lambda: rand(300, 2048, dtype=B).sum(1),
        "bias",
        "lacks term 2,048",
    ),
    "a running sum in half": (lambda: product(in_parts(512, B)), mm(512), "imprecise", "off by"),
    "one number": (
        lambda: altered(aten.mean.default, lambda r, *_: r * 1.04),
        lambda: rand(999, dtype=B).abs().mean(),
        "imprecise",
        "off by",
    ),
    "small row": (
        lambda: altered(aten.mm.default, spoil_small),
        lambda: small_rows(16, 20) @ rand(20, 12),
        "small-values",
        "small rows",
    ),
    "small column": (
        lambda: altered(aten.mm.default, lambda r, *_: spoil_small(r.t()).t()),
        lambda: rand(12, 20) @ small_rows(16, 20).t(),
        "small-values",
        "small rows",
    ),
    "small row of any op": (
        lambda: altered(aten.tanh.default, spoil_small),
        lambda: small_rows(16, 20).tanh(),
        "small-values",
        "small rows",
    ),
    "flushed probabilities": (
        lambda: altered(aten._softmax.default, lambda r, *_: r * (r > 1e-7)),
        lambda: torch.linspace(0, 30, 64, device="mps").to(B).softmax(0),
        "small-values",
        "is zero",
    ),
    "flushed tail": (
        lambda: altered(aten.silu.default, lambda r, *_: r * (r.abs() > 1e-8)),
        lambda: F.silu(torch.linspace(-30, 90, 99, device="mps")),
        "small-values",
        "is zero",
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_an_error_within_the_allowance_is_found_by_its_pattern(name):
    broken, program, kind, words = WRONG[name]
    finding = reproduced_finding(broken(), program)
    assert finding.kind == kind and words in finding.message


def test_a_bias_is_healed():
    right = mm(64)().cpu()
    results = []
    with product(lambda a, b: a @ b * 1.02):
        (finding,) = findings_of(lambda: results.append(mm(64)().cpu()), heal=True)
    assert finding.healed
    torch.testing.assert_close(results[0], right)


def one_by_one(keep=1):
    """index_add as atomic additions in the tensor's own dtype do it. Only every `keep`-th update survives."""

    def add(result, base, dim, index, source):
        total = base.cpu().clone()
        for place, value in zip(index.tolist()[::keep], source.cpu()[::keep], strict=True):
            total[place] += value
        return total

    return altered(aten.index_add.default, add)


def scattered(count):
    index = torch.arange(count, device="mps") // (count // 2)
    return lambda: torch.zeros(2, dtype=B, device="mps").index_add(0, index, rand(count, dtype=B).abs())


def norm_with_rounded_mean(result, x, *_):
    centred = x.cpu().float() - result[1].to(B)
    return (centred * result[2]).to(B), *result[1:]


def by_fourier(result, x, weight, *_):
    x, weight = x.cpu()[0], weight.cpu()[0]
    whole = torch.fft.irfft2(torch.fft.rfft2(x) * torch.fft.rfft2(weight, x.shape[1:]).conj())
    return whole[None, :, :-2, :-2].clone()


def blurred_spot():
    bell = (-((torch.arange(64.0, device="mps") - 32) ** 2) / 30).exp()
    return F.conv2d((bell[:, None] * bell)[None, None], rand(1, 1, 3, 3).abs())


def adam_with_float32_betas(*lists, beta2, **options):
    copies = [[each.cpu() for each in tensors] for tensors in lists]
    aten._fused_adam_(*copies, beta2=torch.tensor(beta2).item(), **options)
    for place in (0, 2, 3):
        lists[place][0].copy_(copies[place][0])


def adam_step():
    state = [[rand(999)], [rand(999)], [rand(999) * 0], [rand(999) * 0], [], [torch.ones((), device="mps")]]
    torch._fused_adam_(
        *state, lr=1e-3, beta1=0.9, beta2=0.9999, weight_decay=0, eps=1e-8, amsgrad=False, maximize=False
    )


def nans_reversed(result, *_):
    return result[0], torch.cat([result[1][:-2], result[1][-2:].flip(0)])


def nearly_constant(level):
    return (rand(32, 2048) / 35 + level).to(B) @ (rand(2048, 24) / 35 + 1.05).to(B)


def small_last_part():
    return (rand(256, 64) * torch.tensor([1] * 48 + [0.001] * 16, device="mps")).to(B) @ rand(64, 320, dtype=B)


def mean_by_atomics(result, base, dim, index, source, *_):
    total, count = base.cpu().clone(), torch.ones_like(result)
    for place, value in zip(index.tolist(), source.cpu(), strict=True):
        total[place] += value
        count[place] += 1
    return total / count


def scattered_mean():
    index, values = torch.zeros(1500, dtype=torch.long, device="mps"), rand(1500, dtype=B).abs()
    return torch.zeros(2, dtype=B, device="mps").scatter_reduce(0, index, values, "mean")


RIGHT = {
    "a mean whose count stalls": (lambda: altered(aten.scatter_reduce.two, mean_by_atomics), scattered_mean),
    "convolution by Fourier's method": (lambda: altered(aten.convolution.default, by_fourier), blurred_spot),
    "Adam's betas in float32": (lambda: kernel(aten._fused_adam_.default, adam_with_float32_betas), adam_step),
    "NaNs sorted by their bits": (
        lambda: altered(aten.sort.stable, nans_reversed),
        lambda: torch.tensor([torch.nan, 2, torch.nan, 1], device="mps").sort(stable=True),
    ),
    "split-K of nearly equal sums": (
        lambda: product(in_parts(16, B)),
        lambda: [nearly_constant(level) for level in (1.18, 1.75)],
    ),
    "split-K with a small part": (lambda: product(in_parts(4, B)), small_last_part),
    "a bilinear layer's gradient": (
        contextlib.nullcontext,
        lambda: torch._trilinear(
            rand(16, 300, dtype=B), rand(300, 8, 2, dtype=B), rand(16, 2, dtype=B), [2, 3], [0], [1, 2], [1, 3]
        ),
    ),
    "a mean rounded to half": (
        lambda: altered(aten.native_layer_norm.default, norm_with_rounded_mean),
        lambda: F.layer_norm(rand(1, 999, dtype=B) + 40.1, [999]),
    ),
    "split-K": (lambda: product(in_parts(16, B)), mm(4096)),
    "split-K in float16": (lambda: product(in_parts(16, H)), mm(4096, H)),
    "split-K of constants": (
        lambda: product(in_parts(4, B)),
        lambda: torch.full((16, 1001), 0.3, dtype=B, device="mps") @ torch.ones(1001, 16, dtype=B, device="mps"),
    ),
    "atomic additions that stall": (one_by_one, scattered(2000)),
    "a factor rounded to half first": (
        lambda: altered(aten.mul.Tensor, lambda r, x, factor: x.cpu() * torch.tensor(factor).to(B)),
        lambda: [rand(999, dtype=B) * factor for factor in (1.0039, 0.1, 0.9981)],
    ),
    "a small row from cancellation": (
        lambda: altered(aten.mm.default, lambda r, a, b: a.cpu().flip(1) @ b.cpu().flip(0)),
        lambda: torch.cat([rand(9, 40), torch.ones(1, 40, device="mps")]) @ ((x := rand(40, 12)) - x.mean(0)),
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_what_a_healthy_gpu_does_is_no_finding(name):
    other_kernel, program = RIGHT[name]
    with other_kernel():
        assert findings_of(program) == []


def term_by_term(result, x, dim):
    return torch.stack(list(itertools.accumulate(x.cpu().unbind(dim))), dim)


def in_blocks(result, x, dim):
    """As CUDA scans a row: the total so far joins a block's first element, and each block is a tree."""
    blocks, total = [], 0
    for block in x.cpu().clone().split(32, -1):
        block[..., 0] += total
        for width in (1, 2, 4, 8, 16):
            halves = block.unflatten(-1, (-1, 2, width))
            halves[..., 1, :] += halves[..., 0, -1:]
        blocks.append(block)
        total = block[..., -1]
    return torch.cat(blocks, -1)


@pytest.mark.parametrize(
    "scan, shape, dim, is_wrong",
    [(term_by_term, [2240], 0, True), (term_by_term, [2240, 2], 0, False), (in_blocks, [2, 4800], 1, False)],
)
def test_a_scan_may_stall_only_as_cudas_does(scan, shape, dim, is_wrong):
    with altered(aten.cumsum.default, scan):
        assert bool(findings_of(lambda: torch.ones(shape, dtype=H, device="mps").cumsum(dim))) == is_wrong


@pytest.mark.parametrize("count, keep", [(8, 2), (2000, 200)])
def test_lost_updates_are_not_put_down_to_half_precision(count, keep):
    with one_by_one(keep):
        assert [finding.op for finding in findings_of(scattered(count))] == ["aten::index_add"]


def causal_mask(fill, dtype=torch.float32):
    return torch.full((8, 8), fill, dtype=dtype, device="mps").triu(1)


def masked_scores(fill, dtype):
    left, right = (rand(2, 8, 4, dtype=dtype) * 9, rand(2, 4, 8, dtype=dtype))
    return torch.baddbmm(causal_mask(fill, dtype), left, right)


@pytest.mark.parametrize(
    "op, spoiled, program",
    [
        (aten.baddbmm.default, torch.isfinite, lambda: masked_scores(-torch.inf, B)),
        (aten.baddbmm.default, torch.isfinite, lambda: masked_scores(torch.finfo(H).min, H)),
        (aten._log_softmax.default, torch.isinf, lambda: (rand(8, 8) + causal_mask(-torch.inf)).log_softmax(1)),
    ],
)
def test_a_mask_excuses_no_nan(op, spoiled, program):
    with altered(op, lambda result, *_: result.masked_fill(spoiled(result), torch.nan)):
        assert [each.kind for each in findings_of(program)] == ["non-finite"]


def test_a_masked_score_may_stop_at_the_least_number():
    with altered(aten.baddbmm.default, lambda result, *_: result.nan_to_num()):
        assert findings_of(lambda: masked_scores(torch.finfo(H).min, H)) == []


def test_halves_must_round_to_even():
    with altered(aten.round.default, lambda _, x: (x.cpu() + 0.5).floor()):
        assert [each.kind for each in findings_of(lambda: (torch.arange(9, device="mps") + 0.5).round())] == ["values"]


def test_dropout_may_overflow_where_it_keeps_a_large_value():
    def program():
        x = torch.tensor([6e4, 1, 2], dtype=H, device="mps")
        return [torch.native_dropout(x, 0.5, True) for _ in range(40)]

    assert findings_of(program) == []
    with altered(aten.native_dropout.default, lambda results, *_: (results[0] * torch.inf, results[1])):
        assert "times the mask" in findings_of(program)[0].message
