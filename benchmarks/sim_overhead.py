"""What the simulated Mac costs, as ratios to the CPU in the same run: `python benchmarks/sim_overhead.py`."""

import copy
import os
import resource
import statistics
import subprocess
import sys
import time

SIM = [sys.executable, "-m", "torchport", "sim"]


def ratio(measure, first, second, rounds):
    """Interleaved, so that drift in the machine's speed hits both sides."""
    measure(first), measure(second)
    pairs = [(measure(first), measure(second)) for _ in range(rounds)]
    return statistics.median(b / a for a, b in pairs), statistics.median(a for a, _ in pairs)


def cpu_seconds(action):
    start = time.process_time()
    action()
    return time.process_time() - start


def child_seconds(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_ops():
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    def additions(device):
        tensor = torch.ones(4, device=device)

        def run():
            for _ in range(10_000):
                tensor + tensor

        return run

    def training(model, device):
        model, tokens = copy.deepcopy(model).to(device), torch.randint(50_000, (2, 64)).to(device)
        optimizer = torch.optim.AdamW(model.parameters())

        def run():
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        return run

    times, base = ratio(cpu_seconds, additions("cpu"), additions("mps"), 41)
    print(f"tiny op: {times:.2f}x of {base * 100:.2f} us")
    model = GPT2LMHeadModel(GPT2Config())
    times, base = ratio(cpu_seconds, training(model, "cpu"), training(model, "mps"), 5)
    print(f"GPT-2 training step (124M parameters, 2 x 64 tokens): {times:.2f}x of {base:.2f} s")


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    subprocess.run([*SIM, sys.executable, __file__, "--ops"], check=True)
    program = [sys.executable, "-c", "import torch"]
    times, base = ratio(child_seconds, program, [*SIM, *program], 7)
    print(f"warm start-up: {times:.2f}x of {base:.2f} s")


if __name__ == "__main__":
    measure_ops() if sys.argv[1:] == ["--ops"] else main()
