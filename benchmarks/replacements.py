"""Time each on-device replacement against a round trip to the CPU, at a realistic size, on a real GPU.

    python benchmarks/replacements.py [--device cuda] [WORD...]

Where the device has the op, the replacement is also compared with its kernel, and that kernel is timed.
Prints a Markdown table. Exits with 1 if a replacement differs from the kernel; one that loses has a ratio below 1.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from plain.ops.recording import calls_made_by, native, replacement_matches

from torchport.host.run import run_on_host
from torchport.ops.missing.substitute import run_replacement

aten = torch.ops.aten
MILLION = 2**20
SECONDS_PER_TIMING = 0.04
TOLERANCE = 5e-3  # sums of thousands of float32 terms, in another order


def x(*shape):
    return torch.randn(shape, requires_grad=True)


def ints(high, *shape):
    return torch.randint(high, shape)


def out(dtype=torch.float32):
    return torch.empty(0, dtype=dtype)


def feature_map():
    return x(32, 64, 56, 56)


def volume():
    return x(4, 32, 16, 56, 56)


def resize(mode, **options):
    return F.interpolate(x(16, 3, 512, 512), 224, mode=mode, **options)


def enlarge(mode):
    return F.interpolate(x(2, 16, 32, 32, 32), scale_factor=2, mode=mode)


def labels():
    return torch.where(torch.arange(1000) < 8, ints(1000, 256, 1000), -1)


def observe():
    state = torch.tensor([-4.0]), torch.tensor([4.0]), torch.ones(1), torch.zeros(1, dtype=torch.int32)
    return torch.fused_moving_avg_obs_fake_quant(feature_map(), ints(1, 1) + 1, ints(1, 1) + 1, *state, 0.1, 0, 255, 0)


def learned(count):
    return torch.full([count], 0.125, requires_grad=True), torch.full([count], 8.0, requires_grad=True)


def tensors(count=60):
    return [torch.rand(400_000) for _ in range(count)]


def adagrad():
    options = {"lr": 0.1, "lr_decay": 0.0, "weight_decay": 0.0, "eps": 1e-8, "maximize": False}
    aten._fused_adagrad_(tensors(), tensors(), tensors(), [torch.ones(()) for _ in range(60)], **options)


def float8(*shape):
    return torch.randn(shape).to(torch.float8_e4m3fn)


def long_convolutions():
    signal, weight, geometry = torch.randn(1, 32, 1, 240_000), torch.randn(32, 32, 1, 7) / 16, ([1, 1], [1, 1], 1)
    grad, voxels, kernel = torch.randn_like(signal) / 512, torch.randn(2, 64, 16, 16, 16), torch.randn(64, 32, 2, 2, 2)
    return [
        (aten._mps_convolution.default, (signal, weight, None, [0, 3], *geometry), {}),
        (aten.mps_convolution_backward.default, (signal, grad, weight, [0, 3], *geometry, [True] * 3), {}),
        (aten._mps_convolution_transpose.default, (signal, weight, [0, 3], [0, 0], *geometry), {}),
        (
            aten.mps_convolution_transpose_backward.default,
            (signal, grad, weight, [0, 3], [0, 0], *geometry, [True] * 2),
            {},
        ),
        (
            aten._mps_convolution_transpose.default,
            (voxels.half(), kernel.half(), *[[n] * 3 for n in (0, 0, 2, 1)], 1),
            {},
        ),
    ]


# Public calls, from which the ops and their arguments are recorded, backward pass included.
PROGRAMS = {
    "32x64x56x56 to 5x5": lambda: [pool(feature_map(), 5) for pool in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d)],
    "4x32x16x56x56 to 4x5x5": lambda: [
        pool(volume(), (4, 5, 5)) for pool in (F.adaptive_avg_pool3d, F.adaptive_max_pool3d)
    ],
    "32x64x56x56 by 0.7": lambda: F.fractional_max_pool2d(feature_map(), 2, output_ratio=(0.7, 0.7)),
    "4x32x16x56x56 by 0.7": lambda: F.fractional_max_pool3d(volume(), 2, output_ratio=0.7),
    "16x3x512x512 to 224": lambda: [resize("bicubic"), *(resize(m, antialias=True) for m in ("bilinear", "bicubic"))],
    "2x16x32x32x32 by 2": lambda: [enlarge(mode) for mode in ("nearest", "nearest-exact", "trilinear")],
    "8x32x128x128": lambda: F.grid_sample(
        torch.randn(8, 32, 128, 128), torch.randn(8, 128, 128, 2), padding_mode="border", align_corners=False
    ),
    "2048 points of 128": lambda: [F.pdist(x(2048, 128)), torch.cdist(x(1024, 128), torch.randn(2048, 128), 1)],
    "400 steps, 32x80 labels of 1024": lambda: F.ctc_loss(
        x(400, 32, 1024).log_softmax(2), ints(1023, 32, 80) + 1, [400] * 32, [80] * 32
    ),
    "400 steps, 32x80 labels of 32": lambda: F.ctc_loss(
        x(400, 32, 32).log_softmax(2), ints(31, 32, 80) + 1, [400] * 32, [80] * 32
    ),
    "256x1000": lambda: [
        F.multi_margin_loss(x(256, 1000), ints(1000, 256)),
        F.multilabel_margin_loss(x(256, 1000), labels()),
    ],
    "1M of 4M": lambda: x(4 * MILLION).take(ints(4 * MILLION, MILLION)),
    "8192 rows of 50000x256": lambda: F.embedding(ints(50_000, 8192), torch.randn(50_000, 256), max_norm=1.0),
    "1M of 4M, written": lambda: torch.randn(4 * MILLION).put_(torch.arange(MILLION) * 3, torch.randn(MILLION)),
    "1M in 100k": lambda: torch.isin(ints(MILLION, MILLION), ints(MILLION, 100_000)),
    "1024x1024": lambda: ints(20, 1024, 1024).mode(),
    "1M": lambda: [
        torch.logspace(-3, 3, MILLION, out=out()),
        torch.frexp(torch.randn(MILLION), out=(out(), out(torch.int32))),
        torch.randn(MILLION).heaviside(torch.rand(MILLION)),
        torch.rand(MILLION).logit_(1e-3),
        torch.mvlgamma(torch.rand(MILLION) + 2, 3),
        torch.special.legendre_polynomial_p(torch.rand(MILLION), 6),
        torch.special.laguerre_polynomial_l(torch.rand(MILLION), 6),
        torch.vdot(torch.rand(MILLION), torch.rand(MILLION)),
        *(op(torch.rand(MILLION)) for op in (torch.special.log_ndtr, torch.special.entr, torch.sinc, F.hardshrink)),
        *(op(torch.rand(MILLION)) for op in (torch.isneginf, torch.isposinf)),
        *(op(torch.rand(MILLION), out=out()) for op in (torch.max, torch.min)),
        *(op(torch.rand(1024, 1024), 1, out=out()) for op in (torch.std, torch.var)),
        aten.native_dropout_backward(torch.randn(MILLION), ints(2, MILLION).bool(), 2.0),
        aten._convert_indices_from_coo_to_csr(ints(100_000, MILLION).sort().values, 100_000),
        aten._convert_indices_from_csr_to_coo(torch.arange(0, MILLION + 1, 16), ints(9999, MILLION)),
        x(MILLION).unfold(0, 400, 160),
    ],
    "32x64x56x56": lambda: [
        F.channel_shuffle(feature_map(), 4),
        F.rrelu(feature_map()),
        torch.fake_quantize_per_tensor_affine(feature_map(), 0.125, 8, 0, 255),
        torch.fake_quantize_per_tensor_affine(feature_map(), torch.tensor(0.125), torch.tensor(8).int(), 0, 255),
        torch.fake_quantize_per_channel_affine(feature_map(), torch.full([64], 0.125), ints(9, 64).int(), 1, 0, 255),
        aten._fake_quantize_learnable_per_tensor_affine(feature_map(), *learned(1), 0, 255),
        aten._fake_quantize_learnable_per_channel_affine(feature_map(), *learned(64), 1, 0, 255),
        observe(),
    ],
    "24M in 60 tensors": lambda: [
        adagrad(),
        aten._amp_foreach_non_finite_check_and_unscale_(tensors(), torch.zeros(1), torch.ones(1)),
    ],
    "512x2048x2048": lambda: [
        aten._int_mm(ints(99, 512, 2048).char(), ints(99, 2048, 2048).char()),
        aten._addmm_activation(torch.randn(2048), torch.randn(512, 2048), torch.randn(2048, 2048)),
    ],
    "256x1024x1024": lambda: aten._scaled_mm(
        float8(256, 1024), float8(1024, 1024).T, torch.tensor(0.1), torch.tensor(0.1), out_dtype=torch.bfloat16
    ),
    "64 of 64x64": lambda: torch.matrix_exp(torch.randn(64, 64, 64) / 8),
}
# Ops that CUDA lacks or that draw random numbers, given directly.
CALLS = {
    "32x240000 samples; 2x64x16x16x16": long_convolutions,
    "512x512x512": lambda: [(aten.mm.default, (ints(99, 512, 512), ints(99, 512, 512)), {})],
    "1M, random": lambda: [
        (op.default, (torch.empty(MILLION), 0.5), {}) for op in (aten.cauchy_, aten.geometric_, aten.log_normal_)
    ],
    "4x12x512x64": lambda: [
        (aten._scaled_dot_product_attention_math_for_mps.default, tuple(torch.randn(3, 4, 12, 512, 64)), {})
    ],
    "16M float8": lambda: [(aten.copy_.default, (torch.empty(16 * MILLION), float8(16 * MILLION)), {})],
}
if hasattr(aten, "_upsample_lanczos2d_aa"):
    CALLS["16x3x512x512 to 224, lanczos"] = lambda: [
        (aten._upsample_lanczos2d_aa.default, (torch.randn(16, 3, 512, 512), [224, 224], False), {})
    ]


def milliseconds(device, run, *call):
    """The median of at least three calls after a first."""
    times, synchronize = [], torch.get_device_module(device).synchronize
    while len(times) < 4 or sum(times[1:]) < SECONDS_PER_TIMING:
        synchronize()
        start = time.perf_counter()
        run(*call)
        synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def comparison(op, args, kwargs):
    if torch.Tag.nondeterministic_seeded in op.tags and op.name().endswith("_"):
        return "random"
    try:
        return "equal" if replacement_matches(op, args, kwargs, TOLERANCE) else "DECLINED"
    except AssertionError as error:
        return "DIFFERS: " + " ".join(str(error).split())[:200]
    except NotImplementedError:
        return "no kernel"


def measure(device, size, call):
    verdict = comparison(*call)
    ours, round_trip = milliseconds(device, run_replacement, *call), milliseconds(device, run_on_host, *call, device)
    kernel = "" if verdict == "no kernel" else f"{milliseconds(device, native, *call):.2f}"
    cells = f"`{call[0].name()[6:]}`", size, f"{ours:.2f}", f"{round_trip:.2f}", f"{round_trip / ours:.1f}", kernel
    print("|", " | ".join([*cells, verdict]), "|", flush=True)
    return verdict.islower()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("words", nargs="*", help="only the sizes whose label has one of these")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    print(f"torch {torch.__version__}, {torch.get_num_threads()} CPU threads\n")
    print("| Op | Size | Replacement, ms | Round trip, ms | Ratio | Kernel, ms | Against the kernel |")
    print("|---" * 7 + "|")
    results = []
    for size, make in (PROGRAMS | CALLS).items():
        if not options.words or any(word in size for word in options.words):
            torch.manual_seed(0)
            try:
                with options.device:
                    calls = make() if size in CALLS else calls_made_by(make)
                results += [measure(options.device, size, call) for call in calls]
            except RuntimeError as error:
                print(f"| failed | {size} | {' '.join(str(error).split())[:200]} |")
                results.append(False)
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
