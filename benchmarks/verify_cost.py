"""The mean training step under `torchport verify`, after the first ten, against `torchport run`.

    python benchmarks/verify_cost.py --device cuda
    python benchmarks/verify_cost.py --device cuda --model tiny
    python benchmarks/verify_cost.py --device sim --seconds 300 --batch 1 --length 64 --clock cpu

Each side of a pair trains for a minute after its first ten steps. GPT-2 needs transformers. The tiny model is all
overhead, which is the worst case. The runs alternate. `--clock cpu` counts processor time, for a busy machine.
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
import sys, time, torch
seconds, batch, length = map(int, sys.argv[1:4])
clock = time.process_time if sys.argv[4] == "cpu" else time.perf_counter
if sys.argv[5] == "gpt2":
    import transformers
    with torch.device("mps"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).train()
    words, loss_of = 50257, lambda tokens: model(tokens, labels=tokens).loss
else:
    layers = torch.nn.Embedding(16, 16), torch.nn.Linear(16, 16), torch.nn.GELU(), torch.nn.Linear(16, 16)
    model = torch.nn.Sequential(*layers).to("mps")
    words, loss_of = 16, lambda tokens: torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
marks = [clock()]
while len(marks) < 12 or marks[-1] - marks[10] < seconds:
    loss = loss_of(torch.randint(words, (batch, length)).to("mps"))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
    marks.append(clock())
print(marks[10] - marks[0], (marks[-1] - marks[10]) / (len(marks) - 11), len(marks) - 11)
"""


def measure(command, options, report):
    flags = ["--device", options.device, "--written-for", "mps", "--quiet", "--report", report]
    sizes = [options.seconds, options.batch, options.length, options.clock, options.model]
    words = [sys.executable, "-m", "torchport", command, *flags, "-c", PROGRAM, *sizes]
    return [float(word) for word in subprocess.check_output(list(map(str, words)), text=True).split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="sim")
    parser.add_argument("--model", choices=("gpt2", "tiny"), default="gpt2")
    parser.add_argument("--seconds", type=int, default=60, help="of training, on each side")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--pairs", type=int, default=1)
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall")
    options = parser.parse_args()
    if options.seconds < 1 or options.pairs < 1:
        parser.error("--seconds and --pairs must be at least 1")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for pair in range(options.pairs):
            order = ("run", "verify")[:: -1 if pair % 2 else 1]
            times = {command: measure(command, options, Path(folder, f"{command}.json")) for command in order}
            coverage = json.loads(Path(folder, "verify.json").read_text())["verification"][0]
            ratios.append(times["verify"][1] / times["run"][1])
            for command, (first_ten, step, steps) in sorted(times.items()):
                print(f"{command:<7} first ten steps {first_ten:7.1f} s, then {steps:,.0f} of {step * 1000:.3f} ms")
            totals = {command: first + step * times["run"][2] for command, (first, step, _) in times.items()}
            share, whole = coverage["share_watched"], totals["verify"] / totals["run"]
            print(f"        {coverage['windows']} windows, {coverage['checked']} checks, watched {share:.0%}")
            print(f"        with the first ten steps: {whole:.3f}x of {totals['run']:.0f} s", flush=True)
    ratio = statistics.median(ratios)
    print(f"verify / run: {ratio:.3f}x ({min(ratios):.3f} to {max(ratios):.3f}); the target is {TARGET:.2f}x")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
