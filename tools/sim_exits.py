"""Count the clean exits of a simulated process that ends right after `backward()`.

python tools/sim_exits.py [RUNS]
"""

import subprocess
import sys

# The hook and the saved context give autograd's device thread Python objects to drop while Python shuts down.
PROGRAM = """
import torch
layer = torch.nn.Linear(8, 8, device="mps")
output = layer(torch.ones(8, device="mps"))
output.register_hook(lambda grad: grad)
output.sum().backward()
"""


def main():
    runs = int(sys.argv[1]) if sys.argv[1:] else 200
    command = [sys.executable, "-m", "torchport", "sim", sys.executable, "-c", PROGRAM]
    subprocess.run(command, check=True)  # may compile
    clean = 0
    for _ in range(runs):
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        if (result.returncode, result.stdout, result.stderr) == (0, "", ""):
            clean += 1
        else:
            print(f"status {result.returncode}: {result.stdout}{result.stderr}", flush=True)
    print(f"{clean} of {runs} exits were clean and silent")
    return clean != runs


if __name__ == "__main__":
    sys.exit(main())
