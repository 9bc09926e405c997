"""More jobs for cuda_kernels.py: the kernels of the programs in tests/cases/kernels_cuda, as they stand there."""

import re
import struct
from pathlib import Path

import torch
import torch.nn.functional as F

CASES = Path(__file__).parent.parent / "tests/cases/kernels_cuda"
FILES = [
    "sources/bias_activation/params.h",
    "sources/bias_activation/kernel.cu",
    "sources/sampler_package/csrc/kernels.cuh",
    "sources/recurrence/kernel.cu",
    "chamfer.py",
    "fir_resample.py",
    "point_sampling.py",
    "registered_norm.py",
]
PREAMBLE = """
#include <cooperative_groups.h>
#define HEAD 64
#define gpuAtomicAdd atomicAdd
namespace sample {
"""
ENDING = "\n__global__ void set_taps() { taps[threadIdx.x] = threadIdx.x / 16.f; }\n}\n"
JOBS = {}  # by kernel; as in cuda_kernels.py


def source():
    """Each file's paragraphs that do not need torch."""
    texts = [(CASES / file).read_text() for file in FILES]
    texts = [text.split('"""')[1] if 'SOURCE = r"""' in text else text for text in texts]
    paragraphs = re.sub(r"(?m)^(#include|#pragma once|typedef at::).*", "", "\n\n".join(texts)).split("\n\n")
    kept = [each for each in paragraphs if not re.search(r"Tensor|<<<|c10::|TORCH_LIBRARY", each)]
    return PREAMBLE + "\n\n".join(kept) + ENDING


def job(kernel):
    return lambda function: JOBS.setdefault(f"sample::{kernel}", function)


@job("activate<float, 0>")
def bias_activation():
    x, bias, y = torch.randn(4, 64, 64, 64), torch.randn(64, 1, 1), torch.empty(4, 64, 64, 64)
    packed = struct.pack("3P4i2f", x.data_ptr(), bias.data_ptr(), y.data_ptr(), x.numel(), 64, 4096, 4, 0.2, 1.5)
    return [2048], [128], [(packed, x, bias, y)], y, lambda: F.leaky_relu(x + bias, 0.2) * 1.5


@job("ball_kernel")
def ball_query():
    cloud, found = torch.randint(64, (4, 2048, 3)) / 64, torch.empty(4, 256, 16, dtype=torch.int32)
    centres = cloud[:, :256].clone()

    def in_torch():
        outside = (centres[:, :, None] - cloud[:, None]).square().sum(-1) >= 0.3**2
        return torch.arange(2048).masked_fill(outside, 2048).topk(16, largest=False).values.int()

    return [4, 4], [64], [cloud, centres, found, 2048, 256, 16, 0.3], found, in_torch


def deformable_inputs():
    return torch.randn(32, 32, 32), torch.rand(2048, 16, 2), torch.rand(2048, 16)


def deformable_in_torch(value, where, weight):
    sampled = F.grid_sample(value.permute(2, 0, 1)[None], where[None] * 2 - 1, align_corners=False)[0]
    return (sampled * weight).sum(-1).T


@job("gather<float>")
def deformable_attention():
    inputs, out = deformable_inputs(), torch.empty(2048, 32)
    return [256], [256], [out.numel(), *inputs, 32, 32, 32, 16, out], out, lambda: deformable_in_torch(*inputs)


@job("spread<float>")
def deformable_backward():
    inputs, grad = [each.requires_grad_() for each in deformable_inputs()], torch.randn(2048, 32)
    out, grads = deformable_in_torch(*inputs), [torch.zeros_like(each) for each in inputs]
    arguments = [grad.numel(), *inputs, grad, 32, 32, 32, 16, *grads]
    return [256], [256], arguments, grads[0], lambda: torch.autograd.grad(out, inputs, grad, retain_graph=True)[0]


@job("nearest_kernel")
def chamfer():
    a, b, distance, index = torch.rand(2048, 3), torch.rand(2048, 3), torch.empty(2048), torch.empty(2048).int()
    return [16], [128], [2048, a, 2048, b, distance, index], distance, lambda: torch.cdist(a, b).min(1).values.square()


@job("step_through<float>")
def recurrence():
    (r, k, v), decay, y = torch.randn(3, 2, 128, 8, 64), torch.rand(8, 64), torch.empty(2, 128, 8, 64)

    def in_torch():
        state, keep, outs = torch.zeros(2, 8, 64, 64), torch.exp(-decay)[:, None], []
        for step in range(128):
            state = state * keep + v[:, step, :, :, None] * k[:, step, :, None]
            outs.append((state @ r[:, step, :, :, None])[..., 0])
        return torch.stack(outs, 1)

    return [16], [64], [128, 512, torch.zeros(2, 8, 64, 64), r, k, v, decay, y], y, in_torch


@job("resample_tile<float, 2, 1>")
def upsampling_filter():
    x, y, taps = torch.randn(1, 32, 64, 64), torch.empty(1, 32, 129, 129), torch.arange(16.0).view(4, 4) / 16

    def in_torch():
        spread = torch.zeros(1, 32, 128, 128)
        spread[..., ::2, ::2] = x
        return F.conv2d(spread, taps.expand(32, 1, 4, 4), padding=2, groups=32)

    return [9, 9, 32], [16, 16], [x, y, 64, 64, 129, 129, 2], y, in_torch


@job("furthest_kernel<256>")
def furthest_points():
    cloud, chosen = torch.rand(4, 4096, 3), torch.empty(4, 64, dtype=torch.int32)
    arguments = [cloud, torch.full((4, 4096), 1e9), chosen, 4096, 64]
    return [4], [256], arguments, chosen, lambda: furthest_points_in_torch(cloud).int()


def furthest_points_in_torch(cloud):
    nearest, picks = torch.full((4, 4096), 1e9), [torch.zeros(4, dtype=torch.int64)]
    while len(picks) < 64:
        nearest = nearest.minimum((cloud - cloud[range(4), picks[-1], None]).square().sum(-1))
        picks.append(nearest.argmax(1))
    return torch.stack(picks, 1)


@job("norm_kernel")
def rms_norm():
    x, y = torch.randn(1024, 1024), torch.empty(1024, 1024)
    return [1024], [128], [x, y, 1024, 1e-6], y, lambda: F.rms_norm(x, [1024], eps=1e-6)
