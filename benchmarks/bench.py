"""torchport's overhead, in one table: `python benchmarks/bench.py [--device sim|cpu|cuda] [WORD...]`.

Each figure is the median ratio of interleaved pairs, with the quartiles as its spread. On `sim` and `cpu` the
program is written for CUDA; on `cuda` it is written for mps. Words choose groups of rows.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pairs import compare, row

import torchport

HERE = Path(__file__).parent
GROUPS = ("steps", "calls", "default", "peer", "sim", "start", "memory", "verify")
TORCHPORT = [sys.executable, "-m", "torchport"]


def seconds_of(command, environment):
    def measure():
        start = time.perf_counter()
        subprocess.run(command, env=environment, check=True)
        return time.perf_counter() - start

    return measure


def worker(group, real, environment, launcher=(sys.executable,)):
    command = [*launcher, HERE / "in_process.py", group, real]
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def start_up(real, shown, environment):
    plain = [sys.executable, "-c", "import torch"]
    run = [*TORCHPORT, "run", "--quiet", "--device", real, "--written-for", shown, *plain[1:]]
    pairs = compare(seconds_of(plain, environment), seconds_of(run, environment), 21 if real == "mps" else 9)
    yield row("`run`: start-up of a script that imports torch", "plain python", 1.05, pairs)
    if real == "mps":
        pairs = compare(seconds_of(plain, os.environ), seconds_of([*TORCHPORT, "sim", *plain], os.environ), 21)
        yield row("`sim`: warm start-up", "the CPU", 1.15, pairs)


def memory(real, shown, environment):
    run = [*TORCHPORT, "run", "--quiet", "--device", real, "--written-for", shown]

    def peak(*how):
        return lambda: worker("peak", *how)

    pairs = compare(peak(real, environment), peak(shown, environment, run), 3, warm_up=False)
    yield row("`run`: peak memory of ResNet training", "the program ported by hand", 1.02, pairs, unit="MiB")
    early, late = worker("growth", shown, environment, run)
    yield row("`run`: memory after 100,000 steps", "after 1,000 steps", 1.02, [(early, late)], unit="MiB")


def verification(device):
    import verify_cost

    sizes = (
        {"seconds": 30, "batch": 4, "length": 256} if device == "cuda" else {"seconds": 120, "batch": 1, "length": 32}
    )
    options = argparse.Namespace(device=device, clock="wall", model="gpt2", **sizes)
    with tempfile.TemporaryDirectory() as folder:
        sides = [lambda c=c: verify_cost.measure(c, options, Path(folder, "r.json"))[1] for c in ("run", "verify")]
        yield row("`verify`: GPT-2 step, after the first ten", "`run`", 1.10, compare(*sides, 2, warm_up=False))


def rows(group, device):
    environment = {"OMP_NUM_THREADS": "1", **os.environ, "BENCH_DEVICE": device}
    real, shown = {"sim": ("mps", "cuda"), "cpu": ("cpu", "cuda"), "cuda": ("cuda", "mps")}[device]
    if device == "sim":
        from torchport.sim.environment import enter

        enter(environment)
    if group in ("start", "memory"):
        return {"start": start_up, "memory": memory}[group](real, shown, environment)
    if group == "verify":
        return verification(device)
    return [] if device != "sim" and group in ("peer", "sim") else worker(group, real, environment)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("sim", "cpu", "cuda"), default="sim")
    parser.add_argument("groups", nargs="*", metavar="WORD", help=", ".join(GROUPS))
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"unknown group {unknown.pop()}; choose from {', '.join(GROUPS)}")
    compileall.compile_dir(Path(torchport.__file__).parent, quiet=1)  # as an installed wheel is
    print("| Work | Against | Baseline | Ratio | Quartiles | Target |\n|---|---|---|---|---|---|", flush=True)
    for group in options.groups or GROUPS:
        for line in rows(group, options.device):
            print(line, flush=True)


if __name__ == "__main__":
    main()
