"""Count the clean exits of simulated processes that end right after `backward()`.

    torchport sim python tools/sim_exits.py [RUNS]

Each is forked once torch is imported, which saves most of the time, and shuts Python down in the ordinary way.
"""

import os
import sys
import tempfile

import torch


def train_and_exit(log):
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)
    output = torch.nn.Linear(8, 8, device="mps")(torch.ones(8, device="mps"))
    output.register_hook(lambda grad: grad)  # a Python object for autograd's device thread to drop
    sys.setswitchinterval(100)  # keeps that thread waiting for the GIL, the worst case
    output.sum().backward()
    sys.exit()


def main():
    runs, clean = int(sys.argv[1]) if sys.argv[1:] else 200, 0
    for _ in range(runs):
        with tempfile.TemporaryFile() as log:
            if (child := os.fork()) == 0:
                train_and_exit(log)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            log.seek(0)
            output = log.read().decode()
        if status or output:
            print(f"status {status}: {output}", flush=True)
        else:
            clean += 1
    print(f"{clean} of {runs} exits were clean and silent")
    return clean != runs


if __name__ == "__main__":
    sys.exit(main())
