"""Triton kernels beside the eager op, on the CPU with one thread. Each kernel runs in a process of its own.

    python benchmarks/triton_kernels.py [--interpreter PYTHON] [WORD...]
    python benchmarks/triton_kernels.py --memory [--device sim] [WORD...]

Prints CPU time as a multiple of the eager op's, for a repeated launch and for one with new arguments. PYTHON has real
Triton, whose interpreter is then timed too. `--memory` prints how far three launches raise the process's peak memory,
at the benchmark's size and at ten times that.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

NAMES = ("launch", "add", "softmax", "layer_norm", "matmul", "attention")


def prepare(name, scale, device):
    """Returns the size in words, the launch, the eager op, and the tensor that the launch writes."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests/cases/kernels_triton"))
    import attention_kernels
    import basics
    import layers
    import matmuls
    import reductions
    import torch
    import torch.nn.functional as F

    def random(*shape):
        return torch.randn(*shape, device=device)

    if name in ("launch", "add"):
        n = scale * (1000 if name == "launch" else 4_000_005)
        x, y, out = random(n), random(n), random(n)
        return f"{n}", lambda: basics.add[(-(-n // 1024),)](x, y, out, n, BLOCK=1024), lambda: x + y, out
    if name == "softmax":
        m, n = 2048 * scale, 2000
        x, out = random(m, n), random(m, n)
        return f"{m}x{n}", lambda: reductions.softmax_rows[(m,)](x, out, n, n, BLOCK=2048), lambda: x.softmax(1), out
    if name == "layer_norm":
        m, n = 2048 * scale, 2048
        x, w, b, out = random(m, n), random(n), random(n), random(m, n)
        kernel = layers.layer_norm[(m,)]
        return f"{m}x{n}", lambda: kernel(x, w, b, out, n, n, 1e-5, BLOCK=n), lambda: F.layer_norm(x, (n,), w, b), out
    if name == "matmul":
        m, n = 1024 * scale, 1024
        a, b, out = random(m, n).div_(n**0.5), random(n, n), random(m, n)
        kernel, tiles = matmuls.grouped_matmul[(m * n // 128**2,)], {"BM": 128, "BN": 128, "BK": 64, "GROUP": 8}
        return f"{m}x{n}x{n}", lambda: kernel(a, b, out, m, n, n, n, 1, n, 1, **tiles), lambda: a @ b, out
    heads, t, d = 8 * scale, 1024, 64
    q, k, v, out, lse = *(random(heads, t, d) for _ in range(4)), random(heads, t)
    kernel = attention_kernels.flash_forward[(t // 64, heads)]
    return (
        f"causal {heads}x{t}x{d}",
        lambda: kernel(q, k, v, out, lse, t, d**-0.5, D=d, B=64, CAUSAL=True),
        lambda: F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0],
        out,
    )


def seconds(function, calls):
    start = time.process_time()
    for _ in range(calls):
        function()
    return (time.process_time() - start) / calls


def measure(name, job, scale):
    import torch

    size, kernel, eager, out = prepare(name, scale, "cpu" if job == "interpreter" else "cuda")
    prepare("launch", 1, out.device)[1]()  # the first launch of a process imports modules
    if job == "memory":
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        seconds(kernel, 3)
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        found = {"megabytes": grown / 2 ** (20 if sys.platform == "darwin" else 10)}
    elif job == "interpreter":
        found = {"eager": min(seconds(eager, 3) for _ in range(3)), "kernel": seconds(kernel, 1)}
    else:
        from torchport.kernels.triton import launching

        def anew():
            launching.replays.clear()
            kernel()

        calls, rounds = 300 if name == "launch" else 3, []
        for _ in range(7):  # by turns, so that a busy machine affects all alike
            first = seconds(anew, calls)
            kernel()  # is recorded
            rounds.append((seconds(kernel, calls), first, seconds(eager, calls)))
        found = dict(zip(("kernel", "new", "eager"), map(statistics.median, zip(*rounds, strict=True)), strict=True))
    torch.testing.assert_close(out, eager(), atol=1e-4, rtol=1e-4)
    print(json.dumps({"size": size, **found}))


def child(command, name, job, scale=1, **variables):
    command = [*command, __file__, name, "--job", job, "--scale", str(scale)]
    done = subprocess.run(
        command, env={**os.environ, "OMP_NUM_THREADS": "1", **variables}, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--interpreter", metavar="PYTHON")
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    parser.add_argument("--scale", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        return measure(options.words[0], options.job, options.scale)
    run = [sys.executable, "-m", "torchport", "run", "--device", options.device]
    for name in options.words or NAMES:
        if options.memory:
            results = [child(run, name, "memory", scale) for scale in (1, 10)]
            print(f"{name:11}", *(f"{each['size']:>20} {each['megabytes']:6.0f} MB" for each in results), flush=True)
            continue
        ours = child(run, name, "time")
        line = f"{name:11}{ours['size']:18} eager {1e3 * ours['eager']:7.3f} ms"
        for title, key in (("repeated", "kernel"), ("new arguments", "new")):
            line += f"  {title} {1e3 * ours[key]:7.3f} ms {ours[key] / ours['eager']:5.1f}x"
        if options.interpreter:
            theirs = child([options.interpreter], name, "interpreter", TRITON_INTERPRET="1")
            line += (
                f"  Triton's interpreter {1e3 * theirs['kernel']:7.0f} ms {theirs['kernel'] / theirs['eager']:5.0f}x"
            )
        print(line, flush=True)


if __name__ == "__main__":
    main()
