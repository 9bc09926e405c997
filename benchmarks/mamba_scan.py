"""Mamba's selective scan, forward and backward, against a loop over time, at the size of a layer of mamba-130m.

    python benchmarks/mamba_scan.py [--device cpu] [--length 2048]

Prints the ratios of the loop's time, op count and memory kept for the backward pass to the stand-in's.
"""

import argparse
import time

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchport.standins.mamba.selective_scan import selective_scan_fn

CHANNELS, STATE = 1536, 16


def loop(u, delta, A, B, C):
    state, outs = 0, []
    for u_t, delta_t, B_t, C_t in zip(*(each.unbind(-1) for each in (u, delta, B, C)), strict=True):
        state = (delta_t[..., None] * A).exp() * state + (delta_t * u_t)[..., None] * B_t[:, None]
        outs.append((state * C_t[:, None]).sum(-1))
    return torch.stack(outs, -1)


class Counter(TorchDispatchMode):
    ops = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.ops += not op.is_view
        return op(*args, **(kwargs or {}))


def measure(scan, inputs):
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with Counter() as counter:
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            out = scan(*inputs)
        torch.autograd.grad(out.sum(), inputs)
    clock = time.process_time if out.is_cpu else time.perf_counter
    start = clock()
    torch.autograd.grad(scan(*inputs).sum(), inputs)[0].cpu()
    return clock() - start, counter.ops, sum(kept.values()) / 2**20


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--length", type=int, default=2048)
    options = parser.parse_args()
    u, delta = torch.rand(2, 1, CHANNELS, options.length)
    B, C = torch.randn(2, 1, STATE, options.length)
    inputs = [
        each.to(options.device, copy=True).requires_grad_()
        for each in (u, delta / 10, -torch.rand(CHANNELS, STATE), B, C)
    ]
    for name, theirs, ours in zip(
        ("seconds", "ops", "MiB kept"), measure(loop, inputs), measure(selective_scan_fn, inputs), strict=True
    ):
        print(f"{name}: loop {theirs:.5g}, stand-in {ours:.5g}, ratio {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
