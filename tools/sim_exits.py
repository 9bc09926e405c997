"""Count the clean exits of simulated processes right after `backward()`: `python tools/sim_exits.py [RUNS]`."""

import subprocess
import sys

# The worst case: autograd's device thread still waits for the GIL when Python shuts down.
PROGRAM = """
import sys, torch
loss = (torch.ones(8, device="mps", requires_grad=True) * 2).sum()
sys.setswitchinterval(100)
loss.backward()
"""


def main():
    runs, clean = int(sys.argv[1]) if sys.argv[1:] else 200, 0
    command = [sys.executable, "-m", "torchport", "sim", sys.executable, "-c", PROGRAM]
    subprocess.run(command, check=True)  # may compile
    for _ in range(runs):
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode or result.stdout or result.stderr:
            print(f"status {result.returncode}: {result.stdout}{result.stderr}", flush=True)
        else:
            clean += 1
    print(f"{clean} of {runs} exits were clean and silent")
    return clean != runs


if __name__ == "__main__":
    sys.exit(main())
