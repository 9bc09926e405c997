"""CUDA kernels on the CPU, against the same job in torch's CPU ops with as many threads.

    python benchmarks/cuda_kernels.py [--threads 1 8] [--compiler clang++] [--only KERNEL ...]

Prints the ratio of each kernel's best time to torch's, after checking that their results agree. By default it runs on
one thread, where the times are CPU times, and then on all. `first` is the first launch, with its check of thread
orders, over a later one.
"""

import argparse
import os
import shutil
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import cuda_samples
import torch
import torch.nn.functional as F

from torchport.kernels.cuda_cpp import engine

JOBS = {}  # each returns the grid, the block, the kernel's arguments, its output, and the job in torch ops


def job(function):
    JOBS[function.__name__] = function
    return function


@job
def bias_activation():
    x, bias, y = torch.randn(4, 64, 64, 64), torch.randn(64, 1, 1), torch.empty(4, 64, 64, 64)
    return [4096], [256], [x, bias, y, x.numel(), 4096, 64], y, lambda: F.leaky_relu(x + bias, 0.2) * 1.5


@job
def bilinear_sampling():
    image, where, out = torch.randn(1, 64, 64, 64), torch.rand(1, 1, 8192, 2) * 0.99, torch.empty(1, 64, 1, 8192)
    arguments = [image, where, out, out.numel(), 64, 8192]
    return [512], [1024], arguments, out, lambda: F.grid_sample(image, where * 2 - 1, align_corners=True)


@job
def scatter_add():
    x, rows, out = torch.randn(16384, 32), torch.randint(1000, (16384,)), torch.zeros(1000, 32)
    return [2048], [256], [x, rows, out, x.numel(), 32], out, lambda: torch.zeros(1000, 32).index_add_(0, rows, x)


@job
def chamfer():
    a, b, nearest = torch.rand(2048, 3), torch.rand(2048, 3), torch.empty(2048)
    return [8], [256], [a, b, nearest, 2048], nearest, lambda: torch.cdist(a, b).amin(1).square()


@job
def fir_filter():
    x, taps, y = torch.randn(1, 32, 131, 131), torch.randn(4, 4), torch.empty(1, 32, 128, 128)
    return [8, 8, 32], [16, 16], [x, taps, y, 128], y, lambda: F.conv2d(x, taps.expand(32, 1, 4, 4), groups=32)


@job
def furthest_points():
    cloud, chosen = torch.rand(4, 4096, 3), torch.empty(4, 64, dtype=torch.int64)
    arguments = [cloud, torch.empty(4, 4096), chosen, 4096, 64]
    return [4], [512], arguments, chosen, lambda: cuda_samples.furthest_points_in_torch(cloud)


@job
def recurrence():
    keys, values, out = torch.randn(16, 128, 64), torch.randn(16, 128, 64), torch.empty(16, 128, 64)

    def in_torch():
        state, outs = torch.zeros(16, 64, 64), []
        for key, value in zip(keys.unbind(1), values.unbind(1), strict=True):
            state = state * 0.5 + key[:, :, None] * value[:, None]
            outs.append(key[:, None] @ state)
        return torch.cat(outs, 1)

    return [16], [64], [keys, values, out, 128], out, in_torch


@job
def rms_norm():
    x, y = torch.randn(1024, 1024), torch.empty(1024, 1024)
    return [1024], [256], [x, y, 1024], y, lambda: F.rms_norm(x, [1024], eps=1e-6)


@job
def softmax():
    x, y = torch.randn(4096, 256), torch.empty(4096, 256)
    return [1024], [128], [x, y, 256], y, lambda: x.softmax(1)


@job
def correlation():
    a, b, out = torch.randn(2048, 128), torch.randn(2056, 128), torch.empty(2048, 9)

    def in_torch():
        return torch.stack([(a * b[shift : shift + 2048]).sum(1) for shift in range(9)], 1)

    return [2048], [32], [a, b, out, 128, 9], out, in_torch


@job
def prefix_sum():
    x, y = torch.randn(16384, 32), torch.empty(16384, 32)
    return [2048], [256], [x, y], y, lambda: x.cumsum(1)


def build(compiler, folder, kernels):
    is_clang = "clang" in subprocess.check_output([compiler, "--version"], text=True)
    command = [compiler, *engine.compile_flags(is_clang), "-shared"]
    source = cuda_samples.source() + Path(__file__).with_suffix(".cu").read_text() + engine.exports(kernels)
    (folder / "kernels.cpp").write_text(engine.rewrite(source, is_cuda=True))
    subprocess.run([*command, "-fno-sanitize=all", *engine.RUNTIME_SOURCES, "-o", folder / "runtime.so"], check=True)
    command += [*engine.CUDA_FLAGS, "-ftrivial-auto-var-init=zero", "-include", engine.PRELUDE]
    subprocess.run([*command, folder / "kernels.cpp", "-o", folder / "kernels.so"], check=True)
    return engine.Engine(folder / "runtime.so"), folder / "kernels.so"


def packed(argument):
    """A struct comes as its bytes, followed by the tensors that it points to."""
    if isinstance(argument, tuple):
        return argument[0]
    if torch.is_tensor(argument):
        return struct.pack("P", argument.data_ptr())
    return struct.pack("f" if isinstance(argument, float) else "i", argument)


def measure(running, kernel, make_job, clock):
    """Returns the seconds of the first launch, of the best, and of torch's best."""

    def seconds(work):
        start = clock()
        work()
        return clock() - start

    def best(work):  # not in turns, as torch's idle threads spin for a while
        return min(seconds(work) for _ in range(10))

    def launch():
        kernel.launch(grid, block, as_bytes)

    torch.manual_seed(0)
    grid, block, arguments, out, in_torch = make_job()
    parts = [part for each in arguments for part in (each if isinstance(each, tuple) else [each])]
    tensors, as_bytes = list(filter(torch.is_tensor, parts)), list(map(packed, arguments))
    for tensor in tensors:
        running.add_region(tensor.data_ptr(), tensor.nbytes)
    first = seconds(launch)
    torch.testing.assert_close(out, in_torch(), rtol=1e-3, atol=1e-3)
    ours, torchs = map(min, zip(*[(best(launch), best(in_torch)) for _ in range(3)], strict=True))
    for tensor in tensors:
        running.remove_region(tensor.data_ptr())
    return first, ours, torchs


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, os.cpu_count()}))
    parser.add_argument("--compiler", default=shutil.which("clang++") or "c++")
    parser.add_argument("--only", nargs="+", metavar="KERNEL")
    options = parser.parse_args()
    jobs = {
        name: each
        for name, each in (JOBS | cuda_samples.JOBS).items()
        if each.__name__ in (options.only or [each.__name__])
    }
    with tempfile.TemporaryDirectory() as folder:
        running, library = build(options.compiler, Path(folder), [*jobs, "sample::set_taps"])
        running.kernel(library, "sample::set_taps").launch([1], [16], [])
        for threads in options.threads:
            print(f"{options.compiler}, threads: {threads}")
            torch.set_num_threads(threads)
            running.set_threads(threads)
            clock = time.process_time if threads == 1 else time.perf_counter
            for name, make_job in jobs.items():
                first, ours, torchs = measure(running, running.kernel(library, name), make_job, clock)
                title = make_job.__name__ + " (sample)" * (name not in JOBS)
                line = f"{title:30} {ours * 1e3:7.2f} ms  torch {torchs * 1e3:6.2f} ms  {ours / torchs:6.2f}x"
                print(line + f"  first {first / ours:.1f}x" * (threads == options.threads[0]), flush=True)


if __name__ == "__main__":
    main()
