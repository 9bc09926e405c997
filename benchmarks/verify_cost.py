"""The mean GPT-2 training step under `torchport verify`, after the first ten, against `torchport run`.

    python benchmarks/verify_cost.py --device sim --steps 120 --batch 1 --length 64 --clock cpu
    python benchmarks/verify_cost.py --device cuda --steps 1000

The runs alternate. `--clock cpu` counts processor time, for a machine that others are using.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TARGET = 1.10
PROGRAM = """
import sys, time, torch, transformers
steps, batch, length = map(int, sys.argv[1:4])
clock = time.process_time if sys.argv[4] == "cpu" else time.perf_counter
with torch.device("mps"):
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
marks = [clock()]
for step in range(steps):
    tokens = torch.randint(50257, (batch, length)).to("mps")
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
    marks.append(clock())
print(marks[10] - marks[0], (marks[-1] - marks[10]) / (steps - 10))
"""


def measure(command, options, report):
    flags = ["--device", options.device, "--written-for", "mps", "--quiet", "--report", report]
    sizes = [options.steps, options.batch, options.length, options.clock]
    words = [sys.executable, "-m", "torchport", command, *flags, "-c", PROGRAM, *sizes]
    return [float(word) for word in subprocess.check_output(list(map(str, words)), text=True).split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="sim")
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--pairs", type=int, default=1)
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall")
    options = parser.parse_args()
    if options.steps <= 10:
        parser.error("--steps must be above 10")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for pair in range(options.pairs):
            order = ("run", "verify")[:: -1 if pair % 2 else 1]
            times = {command: measure(command, options, Path(folder, f"{command}.json")) for command in order}
            coverage = json.loads(Path(folder, "verify.json").read_text())["verification"][0]
            ratios.append(times["verify"][1] / times["run"][1])
            for command, (first_ten, step) in sorted(times.items()):
                print(f"{command:<7} first ten steps {first_ten:7.1f} s, then {step * 1000:8.1f} ms a step")
            print(f"        {coverage['windows']} windows, {coverage['checked']} checks", flush=True)
    ratio = statistics.median(ratios)
    print(f"verify / run: {ratio:.3f}x ({min(ratios):.3f} to {max(ratios):.3f}); the target is {TARGET:.2f}x")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
