"""Each exemption is as wide as its reason: what a healthy GPU does passes, and a fault beside it does not."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from broken_kernels import altered, kernel
from verified_programs import findings_of, rand, reproduced_finding

import torchport
from torchport.verification.checking import check
from torchport.verification.checking.calls import Call, op_of
from torchport.verification.checking.comparison import Comparison, Outcome

aten = torch.ops.aten
B, H = torch.bfloat16, torch.float16


def tensor(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device="mps")


def with_nan(*shape):
    return rand(*shape).cpu().put(torch.tensor(0), torch.tensor(torch.nan)).to("mps")


def padded_mask(fill):
    """Causal, for a text that is padded on the left: its first rows are all masked."""
    return torch.full((16, 16), fill).triu(1).index_fill(1, torch.arange(3), fill).to("mps")


def whole_numbers():
    return torch.arange(1.0, 40, device="mps")


def low_rank():
    return rand(6, 2) @ rand(2, 5)


WRONG = {
    "a NaN in other rows": (aten.mm.default, lambda r, *_: r * torch.nan, lambda: with_nan(9, 8) @ rand(8, 7)),
    "a lost infinity": (
        aten.cumsum.default,
        lambda r, *_: r.nan_to_num(0, 0, 0),
        lambda: tensor([1, torch.inf, 2], H).cumsum(0),
    ),
    "a scatter that rounds": (
        aten.scatter.src,
        lambda r, *_: r * (1 + 1e-6),
        lambda: rand(9).scatter(0, tensor([1, 2]), rand(2)),
    ),
    "a scatter that adds": (
        aten.scatter.src,
        lambda _, base, dim, index, src: base.cpu().scatter_reduce(
            dim, index.cpu(), src.cpu(), "sum", include_self=False
        ),
        lambda: rand(9).scatter(0, tensor([1, 1]), rand(2)),
    ),
    "no step": (aten.nextafter.default, lambda _, x, y: x.cpu(), lambda: rand(9).nextafter(rand(9) + 1)),
    "zero for infinity": (
        aten.nan_to_num.default,
        lambda _, x, *__: x.cpu().nan_to_num(0, 0, 0),
        lambda: tensor([1, torch.inf]).nan_to_num(),
    ),
    "6 % 3": (aten.remainder.Tensor, lambda r, *_: r.masked_fill(r == 0, 3), lambda: whole_numbers() % tensor([3.0])),
    "6 // 3": (
        aten.floor_divide.default,
        lambda _, x, y: (x.cpu() / y.cpu()).ceil() - 1,
        lambda: whole_numbers() // tensor([3.0]),
    ),
    "a sum beside a mask": (aten.add.Tensor, lambda r, *_: r + 1, lambda: rand(16, 16) + padded_mask(-1e9)),
    "scores beside a mask": (
        aten.baddbmm.default,
        lambda r, *_: r + 0.2,
        lambda: torch.baddbmm(padded_mask(-1e9), rand(2, 16, 4), rand(2, 4, 16)),
    ),
    "rows beside a masked one": (
        aten._log_softmax.default,
        lambda r, *_: r + 0.1,
        lambda: (rand(16, 16) + padded_mask(-1e9)).log_softmax(1),
    ),
    "a pseudo-inverse of low rank": (
        aten.linalg_pinv.atol_rtol_tensor,
        lambda r, *_: r * 2,
        lambda: torch.linalg.pinv(low_rank()),
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_fault_beside_an_exemption_is_found(name):
    op, alter, program = WRONG[name]
    with altered(op, alter):
        assert [finding.op for finding in findings_of(program)] == [op._schema.name]


RIGHT = {
    "an overflow in a part of a sum": (
        aten.mm.default,
        lambda r, *_: r * torch.inf,
        lambda: (with_nan(9, 8) * 9e3).half() @ rand(8, 7, dtype=H),
    ),
    "a float32 scan, term after term": (
        aten.cumsum.default,
        lambda _, x, dim: torch.from_numpy(x.cpu().numpy().cumsum(dim)),
        lambda: torch.full((1, 24000, 2), 220 / 24000, device="mps").cumsum(1),
    ),
    "a threshold that is rounded first": (
        aten.threshold.default,
        lambda _, x, threshold, value: x.cpu().masked_fill(x.cpu() <= torch.tensor(threshold, dtype=B), value),
        lambda: F.threshold(tensor([0.1, 0.3, 0.5], B), 0.3, 0),
    ),
    "a singular value at the cut-off that is kept": (
        aten.linalg_pinv.atol_rtol_tensor,
        lambda _, matrix: torch.linalg.pinv(matrix.cpu(), rtol=0),
        lambda: torch.linalg.pinv(low_rank()),
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_what_an_exemption_is_for_passes(name):
    op, alter, program = RIGHT[name]
    with altered(op, alter):
        assert findings_of(program) == []


def test_only_the_masked_rows_of_attention_are_left_to_rounding():
    def attention(factors):
        def run(query, key, value, mask, *_, **__):
            result = F.scaled_dot_product_attention(query.cpu(), key.cpu(), value.cpu(), mask.cpu())
            return (result * factors[:, None]).to("mps"), query.new_empty(0)

        return kernel(aten._scaled_dot_product_attention_math_for_mps.default, run)

    def program():
        query = rand(1, 2, 16, 8)
        return aten._scaled_dot_product_attention_math_for_mps(query, query.flip(2), query.flip(3), padded_mask(-1e9))

    with attention((torch.arange(16) >= 3).float()):
        assert findings_of(program) == []
    assert reproduced_finding(attention(torch.full([16], 1.1)), program).kind == "values"


def test_a_matrix_with_nan_is_not_counted_as_checked():
    wrong = altered(aten.linalg_inv_ex.default, lambda result, *_: (result[0] * 2, result[1]))
    with wrong, torchport.verify(all=True, quiet=True) as verification:
        torch.linalg.inv_ex(with_nan(3, 4, 4))
    assert [each["reason"] for each in verification.coverage["unchecked"]] == ["a matrix holds NaN or infinity"]


@pytest.mark.parametrize("op", [aten.sum.default, aten.mean.default], ids=str)
def test_a_large_sum_whose_rows_cancel_keeps_the_allowance_of_its_terms(op, monkeypatch):
    normed = F.layer_norm(rand(512, 256), [256])
    monkeypatch.setattr(check, "MAX_BYTES", 2**18)
    assert findings_of(lambda: op(normed)) == []
    with altered(op, lambda _, x: op(x.cpu().flatten()[1:])):
        assert findings_of(lambda: op(normed))


def problem_on(device, op, args, result):
    call = Call.bind(op_of(op), args, {})
    return Comparison(call, torch.device(device), Outcome([result], [])).verdict().problem


@pytest.mark.parametrize("precision, is_wrong", [("tf32", False), ("ieee", True)])
def test_a_fused_layer_may_use_tf32_where_a_product_may(precision, is_wrong, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(fp32_precision=precision))
    x, inward, outward = rand(2, 5, 16).cpu(), rand(48, 16).cpu() / 4, rand(16, 16).cpu() / 4

    def arguments(change):
        return (*[change(x)] * 3, 16, 2, change(inward), torch.zeros(48), change(outward), torch.zeros(16))

    op = aten._native_multi_head_attention.default
    rounded = op(*arguments(lambda each: each.half().float()))[0]  # float16 has TF32's digits
    assert bool(problem_on("cuda", op, (*arguments(lambda each: each), None, False), rounded)) == is_wrong


@pytest.mark.parametrize("device, zeros, is_wrong", [("cuda", 1, False), ("cuda", 9, True), ("mps", 1, True)])
def test_cuda_may_draw_a_geometric_zero_now_and_then(device, zeros, is_wrong):
    drawn = torch.empty(99).geometric_(0.3, generator=torch.Generator().manual_seed(1))
    drawn[:zeros] = 0
    assert bool(problem_on(device, aten.geometric_.default, (torch.zeros(99), 0.3), drawn)) == is_wrong


@pytest.mark.parametrize("seed", [68, 69])
def test_equal_rows_do_not_make_tf32s_rounding_a_miscounted_term(seed, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(fp32_precision="tf32"))
    right = torch.randn(96, 200, generator=torch.Generator().manual_seed(seed)) * torch.logspace(0, -12, 96)[:, None]
    factors = torch.full((64, 96), 0.37), right
    rounded = [((each.view(torch.int32) + 4096) & -8192).view(torch.float32) for each in factors]
    assert problem_on("cuda", aten.mm.default, factors, torch.mm(*rounded)) is None


@pytest.mark.parametrize("factor, is_wrong", [(1, False), (1.01, True)])
def test_sharp_attentions_gradients_may_show_what_tensor_cores_lose(factor, is_wrong):
    query = rand(1, 2, 64, 256).cpu().double() * 20
    scores = query @ query.flip(2).mT / 16
    out, sums = (scores.softmax(-1) @ query).float(), scores.logsumexp(-1).float()
    weights, upstream = (scores - sums[..., None]).exp(), out.double()
    for_scores = weights * (upstream @ query.mT * (1 - 2**-20) - (upstream * out).sum(-1, keepdim=True)) / 16
    gradients = for_scores @ query.flip(2), for_scores.mT @ query, weights.mT @ upstream * factor
    query, seed = query.float(), torch.tensor(0)
    args = out, query, query.flip(2), query, None, out, sums, seed, seed, 0.0, [True, True, True, False]
    call = Call.bind(op_of(aten._scaled_dot_product_efficient_attention_backward.default), args, {})
    actual = Outcome([*(each.float() for each in gradients), None], [])
    assert bool(Comparison(call, torch.device("cuda"), actual).verdict().problem) == is_wrong


def test_a_coordinate_may_be_rounded_past_the_edge_of_an_image():
    image, grid = rand(1, 1, 12, 12, dtype=B).cpu(), rand(1, 60, 60, 2, dtype=B).cpu() / 2
    op, args = aten.grid_sampler_2d_backward.default, (rand(1, 1, 60, 60, dtype=B).cpu(), image, grid, 0, 1, False)
    call = Call.bind(op_of(op), (*args, [True, True]), {})
    for_image, for_grid = call.run()
    at_edge = (grid.abs() > 0.9) & (grid.abs() < 11 / 12)
    actual = Outcome([for_image, for_grid.masked_fill(at_edge, 0)], [])
    assert for_grid[at_edge].any() and Comparison(call, torch.device("cuda"), actual).verdict().problem is None


@pytest.mark.parametrize("other", [1.0, torch.inf, torch.nan])
@pytest.mark.parametrize("factor, is_wrong", [(1.15, False), (0, True), (-1, True), (9, True)])
def test_a_stalled_count_only_makes_its_own_mean_larger(other, factor, is_wrong):
    terms = torch.cat([torch.linspace(0.5, 1.5, 300), torch.tensor([other])]).to(B)
    args = torch.zeros(2, dtype=B), 0, torch.arange(301) // 300, terms, "mean"
    result = aten.scatter_reduce.two(*args) * torch.tensor([factor, 1]).to(B)
    assert bool(problem_on("cuda", aten.scatter_reduce.two, args, result)) == is_wrong
