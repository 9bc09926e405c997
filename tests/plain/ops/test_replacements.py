"""Each replacement against the native kernel: the CPU's, and CUDA's where there is a GPU."""

import math

import pytest
import torch
import torch.nn.functional as F
from plain.ops.recording import calls_made_by, replacement_matches

from torchport.host.mps_ops import cpu_version
from torchport.ops.missing.substitute import run_replacement
from torchport.ops.replacements import convolution, ctc, find_replacement, table

aten = torch.ops.aten
INF, NAN = math.inf, math.nan
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def x(*shape, **options):
    return torch.randn(shape, requires_grad=True, **options)


def ints(high, *shape, **options):
    return torch.randint(high, shape, **options)


def awkward():
    return torch.tensor([-INF, -3.5, -1.0, -0.0, 0.0, 1e-30, 0.3, 1.0, 8.0, 1e30, INF, NAN])


def with_one(value, *shape):
    tensor = torch.randn(shape)
    tensor.view(-1)[tensor.numel() // 2] = value
    return tensor.requires_grad_()


def ctc_losses():
    steps, lengths = [30, 21, 4, 1, 30], [7, 0, 5, 1, 3]  # the third is impossible
    targets = ints(3, 5, 8) + 1
    flat = torch.cat([row[:length] for row, length in zip(targets, lengths, strict=True)]).int()
    return [
        F.ctc_loss(x(30, 5, 6).log_softmax(2), targets, steps, lengths, reduction="none", zero_infinity=True),
        F.ctc_loss(x(30, 5, 6).log_softmax(2), flat, torch.tensor(steps), torch.tensor(lengths), 5, "none", True),
        F.ctc_loss(x(300, 2, 9).log_softmax(2), ints(8, 2, 40) + 1, [300, 250], [40, 17]),
        F.ctc_loss(x(3, 2, 4).log_softmax(2), ints(3, 2, 0), [3, 2], [0, 0]),
    ]


def multi_margin_losses():
    options = [{}, {"p": 2, "margin": 0.3}, {"weight": torch.rand(6), "reduction": "none"}, {"reduction": "sum"}]
    return [F.multi_margin_loss(x(4, 6), ints(6, 4), **each) for each in options] + [
        F.multi_margin_loss(x(6), torch.tensor(2), reduction="none")
    ]


def multilabel_losses():
    target = torch.tensor([[3, 0, -1, 1], [-1, 2, 2, 2], [1, 1, 2, -1], [0, 1, 2, 3]])
    reductions = ("none", "mean", "sum")
    return [F.multilabel_margin_loss(x(4, 4), target, reduction=each) for each in reductions] + [
        F.multilabel_margin_loss(x(4), target[0], reduction="none")
    ]


def observed(per_row):
    channels = 3 if per_row else 1
    state = [torch.full([channels], INF), torch.full([channels], -INF), torch.ones(channels)]
    state.append(torch.zeros(channels, dtype=torch.int32))
    return [
        torch.fused_moving_avg_obs_fake_quant(
            x(3, 9), torch.tensor([observe]), torch.tensor([quantize]), *state, 0.1, 0, 255, 0, per_row, False
        )
        for observe, quantize in ((1, 1), (1, 0), (0, 1))
    ]


def learnable():
    scale, zero = torch.tensor([0.1, 0.2, 0.05]), torch.tensor([1.3, 4.0, 9.0])
    leaves = [each.clone().requires_grad_() for each in (scale[:1], zero[:1], scale, zero)]
    return [
        aten._fake_quantize_learnable_per_tensor_affine(x(4, 3, 5), *leaves[:2], 0, 15, 0.5),
        aten._fake_quantize_learnable_per_channel_affine(x(4, 3, 5), *leaves[2:], 1, 0, 15, 0.5),
    ]


def adagrad():
    for extra in ({}, {"grad_scale": torch.tensor(4.0)}, {"found_inf": torch.tensor(1.0)}):
        state = [torch.randn(5)], [torch.randn(5)], [torch.rand(5)], [torch.tensor(3.0)]
        aten._fused_adagrad_(*state, lr=0.1, lr_decay=0.2, weight_decay=0.3, eps=1e-8, maximize=bool(extra), **extra)


def unscale():
    for grads in ([torch.randn(3), awkward()], [torch.randn(3, 2).half()]):
        aten._amp_foreach_non_finite_check_and_unscale_(grads, torch.zeros(1), torch.tensor([0.25]))


def scaled_product():
    left, right = torch.randn(16, 32).to(torch.float8_e4m3fn), torch.randn(16, 32).to(torch.float8_e4m3fn).T
    return aten._scaled_mm(left, right, torch.tensor(0.5), torch.tensor(0.25), out_dtype=torch.bfloat16)


def resized(mode, shape, antialias=False):
    sizes = [{"size": [3, 11, 5][: len(shape)]}, {"scale_factor": 0.6}, {"scale_factor": 1.7}]
    corners = [{}] if "nearest" in mode else [{"align_corners": False}, {"align_corners": mode != "lanczos"}]
    return [F.interpolate(x(2, 2, *shape), mode=mode, antialias=antialias, **a, **b) for a in sizes for b in corners]


def out(dtype=torch.float32):
    return {"out": torch.empty(0, dtype=dtype)}


PROGRAMS = {
    "adaptive average": lambda: [
        F.adaptive_avg_pool2d(x(2, 3, 7, 10), (3, 4)),
        F.adaptive_avg_pool2d(x(3, 4, 9), (7, 2)),
        F.adaptive_avg_pool2d(with_one(INF, 1, 2, 9, 9), 4),
        F.adaptive_avg_pool3d(x(2, 3, 5, 8, 3), (2, 4, 7)),
        F.adaptive_avg_pool3d(x(3, 5, 4, 3, dtype=torch.float16), (5, 4, 2)),
    ],
    "adaptive maximum": lambda: [
        F.adaptive_max_pool2d(x(2, 3, 7, 10), (9, 4)),
        F.adaptive_max_pool3d(x(2, 3, 5, 8, 3), (2, 4, 7)),
        F.adaptive_max_pool3d(ints(2, 3, 5, 7, 6).float().requires_grad_(), 2),
        F.adaptive_max_pool3d(with_one(NAN, 1, 5, 5, 5), 2),
    ],
    "fractional maximum": lambda: [
        F.fractional_max_pool2d(x(2, 3, 19, 12), (3, 2), (7, 8)),
        F.fractional_max_pool2d(x(3, 9, 9), 2, (1, 8)),
        F.fractional_max_pool3d(x(2, 3, 9, 12, 10), (3, 2, 1), (4, 8, 5)),
    ],
    "antialiased bilinear": lambda: resized("bilinear", (9, 7), True),
    "antialiased bicubic": lambda: resized("bicubic", (9, 7), True),
    "bicubic": lambda: resized("bicubic", (9, 7)),
    "trilinear": lambda: resized("trilinear", (5, 7, 6)),
    "nearest": lambda: resized("nearest", (5, 7, 6)) + resized("nearest-exact", (5, 7, 6)),
    "grid sample": lambda: [
        F.grid_sample(torch.randn(2, 2, 5, 6), torch.randn(2, 3, 4, 2), mode, padding, False)
        for mode, padding in (("bilinear", "border"), ("bicubic", "zeros"), ("bicubic", "reflection"))
    ],
    "pdist": lambda: [F.pdist(x(7, 4).repeat(2, 1), p) for p in (0, 0.5, 1, 1.5, 2, 3, INF)] + [F.pdist(x(1, 3))],
    "cdist": lambda: [torch.cdist(x(2, 5, 4), x(2, 3, 4), p) for p in (0.5, 1, 2, 3, INF)],
    "ctc": ctc_losses,
    "multi-margin": multi_margin_losses,
    "multilabel margin": multilabel_losses,
    "repeat": lambda: x(3, 2, dtype=torch.complex64).mH.repeat(2, 1, 3),
    "take": lambda: [x(3, 4).T.take(torch.tensor([[0, -1], [5, 5]])), x().take(torch.tensor(0))],
    "put": lambda: [
        torch.randn(3, 4).T.put_(torch.tensor([1, -1]), torch.randn(2)),
        ints(9, 5).put_(torch.tensor([1, 1, 4]), ints(9, 3), accumulate=True),
    ],
    "embedding renorm": lambda: F.embedding(ints(9, 4, 3), torch.randn(9, 5), max_norm=2.0),
    "isin": lambda: [
        torch.isin(ints(50, 4, 9), ints(50, 30)),
        torch.isin(ints(4, 9) + 2**40, ints(2, 3) + 2**40, invert=True),
        torch.isin(awkward(), awkward()[1::2].repeat(9)),
        torch.isin(ints(5, 9), torch.tensor([1.0, 2.5])),
        torch.isin(ints(5, 9), ints(5, 0), invert=True),
        torch.isin(ints(5, 9), 2),
        torch.isin(2, ints(5, 9), invert=True),
    ],
    "mode": lambda: [ints(4, 5, 41).mode(), ints(3, 6, 5).float().mode(0, True), ints(2, 3, 9).bool().mode(1)],
    "logspace": lambda: [torch.logspace(-3, 4, 50, **out()), torch.logspace(1, 9, 1, 2, **out())],
    "frexp": lambda: torch.frexp(awkward(), out=(torch.empty(0), torch.empty(0, dtype=torch.int32))),
    "heaviside": lambda: [awkward().heaviside(torch.tensor([0.5])), (ints(3, 9) - 1).heaviside_(ints(9, 9))],
    "polynomials": lambda: [
        polynomial(torch.rand(6) * 2 - 1, degree)
        for polynomial in (torch.special.legendre_polynomial_p, torch.special.laguerre_polynomial_l)
        for degree in (5, torch.tensor([-1, 0, 1, 2, 3, 9]))
    ],
    "log_ndtr": lambda: torch.special.log_ndtr(torch.linspace(-40, 10, 99)),
    "elementwise": lambda: [
        *(op(torch.tensor([-2.5, -0.0, 0.3, 7.0, NAN])) for op in (F.hardshrink, torch.sinc, torch.special.entr)),
        *(op(awkward()) for op in (torch.isneginf, torch.isposinf)),
        torch.mvlgamma(torch.rand(4) + 2, 3),
        torch.rand(4).logit_(0.2),
        torch.vdot(torch.randn(4, dtype=torch.complex64), torch.randn(4, dtype=torch.complex64)),
    ],
    "out overloads": lambda: [
        *(op(torch.randn(3, 4), **out()) for op in (torch.max, torch.min)),
        *(op(torch.randn(3, 4), 1, correction=0, **out()) for op in (torch.std, torch.var)),
    ],
    "rrelu in eval mode": lambda: F.rrelu(x(9), 0.1, 0.4),
    "channel shuffle": lambda: F.channel_shuffle(x(2, 6, 3), 3),
    "unfold": lambda: x(9, 4).unfold(0, 3, 2),
    "dropout gradient": lambda: aten.native_dropout_backward(torch.randn(9), ints(2, 9).bool(), 2.0),
    "fused linear": lambda: aten._addmm_activation(torch.randn(4), torch.randn(3, 5), torch.randn(5, 4), beta=0.5),
    "left aligned": lambda: [
        aten._nested_tensor_from_mask_left_aligned(torch.ones(1, 3, 2), torch.tensor([row]).bool())
        for row in ([1, 1, 0], [1, 0, 1], [0, 0, 0])
    ],
    "compressed indices": lambda: [
        aten._convert_indices_from_coo_to_csr(torch.tensor([0, 0, 2, 4]), 6, out_int32=True),
        aten._convert_indices_from_csr_to_coo(torch.tensor([0, 2, 2, 3]), torch.tensor([4, 1, 0]), transpose=True),
    ],
    "fake quantization": lambda: [
        torch.fake_quantize_per_tensor_affine(x(99), 0.1, 3, 0, 15),
        torch.fake_quantize_per_tensor_affine(x(99), torch.tensor(0.1), torch.tensor(3).int(), 0, 15),
        torch.fake_quantize_per_channel_affine(x(4, 3, 9), torch.rand(3) / 4, ints(9, 3).int(), 1, 0, 15),
    ],
    "observers": lambda: observed(False) + observed(True),
    "learnable quantization": learnable,
    "adagrad": adagrad,
    "unscale": unscale,
    "int8 product": lambda: aten._int_mm(*(ints(256, *shape).to(torch.int8) for shape in ((24, 2056), (2056, 8)))),
    "integer product": lambda: [
        ints(2**30, 3, 4) @ ints(2**30, 4, 5),
        ints(99, 2, 3, 4).byte() @ ints(9, 2, 4, 1).byte(),
    ],
    "float8 product": scaled_product,
    "matrix exponential": lambda: torch.matrix_exp(x(3, 4, 4) * torch.tensor([0.01, 1.0, 2.0])[:, None, None]),
}
if hasattr(aten, "_upsample_lanczos2d_aa"):
    PROGRAMS["lanczos"] = lambda: resized("lanczos", (9, 7), True)
NOT_ON_CUDA = {"integer product", "lanczos"} | ({"adagrad"} if torch.__version__ < "2.13" else set())


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_replacement_equals_the_native_kernel(name, device, monkeypatch):
    if device == "cuda" and name in NOT_ON_CUDA:
        pytest.skip("CUDA has no kernel to compare with")
    monkeypatch.setattr(table, "MAX_SCRATCH_ELEMENTS", 40)  # so that these small inputs take several blocks
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    with torch.device(device):
        calls = calls_made_by(PROGRAMS[name])
    assert calls
    assert [op for op, args, kwargs in calls if not replacement_matches(op, args, kwargs)] == []


def test_ctc_without_a_stable_logaddexp(monkeypatch):
    monkeypatch.setattr(torch, "logaddexp", lambda a, b: torch.log(a.exp() + b.exp()))
    assert ctc._log_add_for(torch.ones(1)) is ctc.log_add_by_hand
    assert all(replacement_matches(*call) for call in calls_made_by(ctc_losses))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("draw", "args"), [(aten.cauchy_, (1.0, 2.0)), (aten.geometric_, (0.2,)), (aten.log_normal_, (0.5, 0.25))]
)
def test_random_fills_have_the_native_distribution(draw, args, device):
    levels = torch.tensor([0.1, 0.3, 0.55, 0.7, 0.85], device=device)
    ours = run_replacement(draw.default, (torch.empty(100_000, device=device), *args), {})
    native = draw(torch.empty(100_000, device=device), *args)
    torch.testing.assert_close(ours.quantile(levels), native.quantile(levels), rtol=0.05, atol=0.05)


def test_rrelu_saves_the_slopes_that_it_drew():
    values, noise = torch.randn(4000), torch.empty(4000)
    result = run_replacement(aten.rrelu_with_noise.default, (values, noise, 0.1, 0.3, True), {})
    assert torch.equal(result, values * noise) and (noise[values > 0] == 1).all()
    slopes = noise[values <= 0]
    assert 0.1 <= slopes.min() < 0.11 and 0.29 < slopes.max() <= 0.3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(2, 4, 3, 61), (2, 4, 61, 5), (40, 4, 3, 5)])
def test_tiled_convolutions(shape, device, monkeypatch):
    monkeypatch.setattr(convolution, "LONGEST", 12)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)

    def check(op, *args):
        torch.testing.assert_close(
            run_replacement(op, args, {}), expected := cpu_version(op)(*args), rtol=1e-4, atol=1e-4
        )
        return torch.randn_like(expected) if torch.is_tensor(expected) else None

    image, weight, bias = (torch.randn(each, device=device) for each in (shape, (4, 2, 2, 3), (4,)))
    padding, rest = [1, 2], ([2, 3], [1, 2], 2)
    grad = check(aten._mps_convolution.default, image, weight, bias, padding, *rest)
    check(aten.mps_convolution_backward.default, image, grad, weight, padding, *rest, [True] * 3)
    grad = check(aten._mps_convolution_transpose.default, image, weight, padding, [1, 2], *rest)
    check(aten.mps_convolution_transpose_backward.default, image, grad, weight, padding, [1, 2], *rest, [True] * 2)


@pytest.mark.parametrize(
    ("op", "args"),
    [
        (aten.take.default, (torch.ones(3), torch.tensor([3]))),
        (aten.put_.default, (torch.ones(3), torch.tensor([-4]), torch.ones(1))),
        (aten.multi_margin_loss.default, (torch.ones(1, 3), torch.tensor([3]))),
        (aten.multilabel_margin_loss_forward.default, (torch.ones(1, 2), torch.tensor([[0, 2]]), 1)),
        (aten._ctc_loss.default, (torch.ones(2, 1, 3), torch.tensor([[1]]), [3], [1])),
        (aten._adaptive_avg_pool3d.default, (torch.ones(2, 2, 2), [1, 1, 1])),
        (aten.channel_shuffle.default, (torch.ones(1, 5, 2), 2)),
        (aten.heaviside.default, (torch.ones(2), torch.ones(2, dtype=torch.int64))),
        (aten.isin.Tensor_Tensor, (torch.ones(2).bool(), torch.ones(2).bool())),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_wrong_arguments_are_left_to_the_kernel_that_refuses_them(op, args):
    assert find_replacement(op.name()) and run_replacement(op, args, {}) is NotImplemented
    with pytest.raises((RuntimeError, IndexError, ValueError)):
        op(*args)


@pytest.mark.parametrize("steps", [1, 2, 3, 13, 47, 48])
def test_ctc_for_every_way_that_blocks_divide_the_steps(steps):
    def loss():
        labels = ints(2, 3, steps) + 1
        lengths = [steps // 2, 1, steps]
        return F.ctc_loss(x(steps, 3, 3).log_softmax(2), labels, [steps] * 3, lengths, 0, "none", zero_infinity=True)

    assert [replacement_matches(*call) for call in calls_made_by(loss)] == [True, True]
