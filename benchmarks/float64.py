"""What float64 support costs, as ratios of CPU time from one run.

    torchport sim python benchmarks/float64.py      # or plain `python` on a Mac

The first table is float32 work with the support installed, against without. The second is float64 work on the device,
against the same work on plain CPU tensors.
"""

import statistics
import time
from functools import partial

import torch
from torch import nn

from torchport.core.runtime import Runtime
from torchport.core.settings import Settings
from torchport.ops.dtypes import float64

ROUNDS = 41


def seconds(work, repeats):
    for _ in range(repeats // 4 + 1):  # also lets the interpreter specialise again after patching
        work()
    start = time.process_time()
    for _ in range(repeats):
        work()
    torch.mps.synchronize()
    return (time.process_time() - start) / repeats


def training_step(width, **place):
    model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1)).to(**place)
    optimizer, x = torch.optim.SGD(model.parameters(), lr=1e-3), torch.ones(width, width, **place)

    def step():
        optimizer.zero_grad()
        (model(x) * 0.5).mean().backward()
        optimizer.step()

    return step


def supported(measure, prepare=lambda: None):
    runtime = Runtime(Settings(), torch.device("mps"), "mps")
    float64.install(runtime)
    try:
        prepare()
        return measure()
    finally:
        runtime.ledger.undo()


def ratio(measure, baseline):
    return statistics.median(measure() / baseline() for _ in range(ROUNDS))


def single_precision():
    x, step = torch.ones(4, device="mps"), training_step(32, device="mps")
    works = {"x + x": (lambda: x + x, 2000), "x.sum()": (lambda: x.sum(), 2000), "small step": (step, 40)}
    histories = {
        "no double so far": lambda: None,
        "a device double has died": lambda: torch.ones(1, dtype=torch.float64, requires_grad=True).to(x).double().sum(),
        "a 0-d host double was made": lambda: torch.tensor(1, dtype=torch.float64),
    }
    print(f"{'float32':28}" + "".join(f"{name:>12}" for name in works))
    noise = [ratio(partial(seconds, *work), partial(seconds, *work)) for work in works.values()]
    print(f"{'control: nothing installed':28}" + "".join(f"{each:12.2f}" for each in noise))
    for history, prepare in histories.items():
        row = [
            ratio(partial(supported, partial(seconds, *work), prepare), partial(seconds, *work))
            for work in works.values()
        ]
        print(f"{history:28}" + "".join(f"{each:12.2f}" for each in row))


def double_precision():
    def on_device(*shape):
        return torch.ones(shape, device="mps").double()

    def sums(x):
        return lambda: x + x

    def products(x):
        return lambda: x @ x

    print("\nfloat64 on the device, against the CPU")
    for name, make, shape, repeats in (
        ("x + x, 4 elements", sums, (4,), 500),
        ("x + x, 1,000,000 elements", sums, (10**6,), 10),
        ("x @ x, 512 x 512", products, (512, 512), 3),
    ):
        device, host = make(on_device(*shape)), make(torch.ones(shape, dtype=torch.float64))
        slowdown = ratio(partial(seconds, device, repeats), partial(seconds, host, repeats))
        print(f"{name:28}{slowdown:12.2f}")


if __name__ == "__main__":
    single_precision()
    supported(double_precision)
