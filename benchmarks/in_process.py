"""The measurements of bench.py that happen inside one process: `in_process.py GROUP DEVICE` prints JSON."""

import contextlib
import importlib.util
import json
import os
import resource
import sys
import time
import warnings

import torch
from pairs import compare, row
from torch import nn

import torchport

GROUP, DEVICE = sys.argv[1:]
ROUNDS = 21 if os.environ["BENCH_DEVICE"] == "cuda" else 61
BY_HAND = "the program ported by hand"


def gpt2(device):
    """124M parameters."""
    from transformers import GPT2Config, GPT2LMHeadModel

    tokens = torch.randint(50_000, (4, 256) if on_gpu() else (1, 64))
    return training(GPT2LMHeadModel(GPT2Config()).to(device), tokens, lambda net, x: net(x, labels=x).loss)


def resnet(device):
    """ResNet-18."""
    from transformers import ResNetConfig, ResNetModel

    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    images = torch.randn(32 if on_gpu() else 2, 3, 224, 224)
    return training(ResNetModel(config).to(device).train(), images, lambda net, x: net(x).pooler_output.mean())


def mlp(device):
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)).to(device)
    return training(model, torch.randn(8, 16, device="cpu"), lambda net, x: net(x).square().mean())


def on_gpu():
    return os.environ["BENCH_DEVICE"] == "cuda"


def training(model, batch, loss_of):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step(device, count):
        for _ in range(count):
            loss_of(model, batch.to(device)).backward()
            optimizer.step()
            optimizer.zero_grad()

    return step


def additions(tensor):
    def add(device, count):
        for _ in range(count):
            tensor + tensor

    return add


def zeros(device, count):
    for _ in range(count):
        torch.zeros(4, device=device)


def uploads(tensor):
    def upload(device, count):
        for _ in range(count):
            tensor.to(device)

    return upload


def timed(work, device, count, setting=contextlib.nullcontext):
    wait = torch.cuda.synchronize if on_gpu() else lambda: None

    def burst():
        wait()
        start = time.perf_counter()
        work(device, count)
        wait()
        return (time.perf_counter() - start) / count

    def measure():
        # The best of a few: the first lets the interpreter adapt to the patches, and other programs only add time.
        with setting():
            return min(burst() for _ in range(7 if count > 10 else 2))

    return measure


def against_by_hand(label, target, work, count, rounds):
    shown = "mps" if DEVICE == "cuda" else "cuda"
    ported = timed(work, shown, count, lambda: torchport.enable(DEVICE, written_for=shown, quiet=True))
    return row(f"`run`: {label}", BY_HAND, target, compare(timed(work, DEVICE, count), ported, rounds))


def steps():
    count, rounds = (5, 41) if on_gpu() else (1, 15)
    yield against_by_hand("GPT-2 training step", 1.02, gpt2(DEVICE), count, rounds)
    yield against_by_hand("ResNet-18 training step", 1.02, resnet(DEVICE), count, 41)


def calls():
    yield against_by_hand("tiny MLP step", 1.05, mlp(DEVICE), 20, ROUNDS)
    yield against_by_hand("`a + b`", 1.02, additions(torch.ones(4, device=DEVICE)), 1000, ROUNDS)
    yield against_by_hand("`zeros(4, device=...)`", 1.3, zeros, 1000, ROUNDS)
    yield against_by_hand("`.to(...)`", 1.8, uploads(torch.ones(4)), 1000, ROUNDS)


def default():
    train = mlp(DEVICE)

    def with_factory(device, count):
        for _ in range(count):
            torch.zeros(8, 16, device=device)
            train(DEVICE, 1)

    explicit = timed(with_factory, DEVICE, 20)
    for whose, target, block in (("torchport", 1.05, torchport.default_device), ("torch", None, torch.device)):
        pairs = compare(explicit, timed(with_factory, None, 20, lambda block=block: block(DEVICE)), ROUNDS)
        yield row(f"{whose}'s default device: tiny MLP step", "explicit `device=`", target, pairs)


def peer():
    if importlib.util.find_spec("mpsify") is None:
        print("mpsify is not installed, so its rows are left out", file=sys.stderr)
        return
    patched = (torch, "zeros"), (torch.Tensor, "to")
    originals = [getattr(*place) for place in patched]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it would rather be imported before torch, for a variable not used here
        importlib.import_module("mpsify")
    theirs = [getattr(*place) for place in patched]

    def using(functions):
        for place, function in zip(patched, functions, strict=True):
            setattr(*place, function)
        return contextlib.nullcontext()

    for label, work in (("`zeros(4, device=...)`", zeros), ("`.to(...)`", uploads(torch.ones(4)))):
        sides = timed(work, DEVICE, 1000, lambda: using(originals)), timed(work, "cuda", 1000, lambda: using(theirs))
        yield row(f"mpsify: {label}", BY_HAND, None, compare(*sides, ROUNDS))


def sim():
    for label, target, make, count, rounds in (
        ("GPT-2 training step", 1.10, gpt2, 1, 11),
        ("`a + b`", 1.8, lambda device: additions(torch.ones(4, device=device)), 1000, ROUNDS),
    ):
        sides = [timed(make(device), device, count) for device in ("cpu", DEVICE)]
        yield row(f"`sim`: {label}", "the CPU", target, compare(*sides, rounds))


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def peak():
    torch.manual_seed(0)
    resnet(DEVICE)(DEVICE, 5)
    return peak_mib()


def growth():
    step = mlp(DEVICE)
    step(DEVICE, 1000)
    early = peak_mib()
    step(DEVICE, 99_000)
    return early, peak_mib()


if __name__ == "__main__":
    result = globals()[GROUP]()
    print(json.dumps(result if GROUP in ("peak", "growth") else list(result)))
