"""Peak memory under verification: over a million steps, and beside tensors that are too large to copy.

torchport sim python benchmarks/verify_memory.py [--device mps] [--steps 1000000] [--gib 2]
"""

import argparse
import resource
import sys

import torch

import torchport


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="mps")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--gib", type=float, default=2)
    parser.add_argument("--all", action="store_true")
    options = parser.parse_args()

    weight = torch.ones(8, device=options.device, requires_grad=True)
    with torchport.verify(all=options.all) as verification:
        for step in range(options.steps):
            if step == options.steps // 10:
                early = peak_mib()
            (weight * (1 + step / 7)).sum()
    coverage = verification.coverage
    print(f"{options.steps:,} steps: the peak grew by {peak_mib() - early:.1f} MiB after the first tenth", end="; ")
    print(f"{coverage['windows']} windows, {coverage['share_watched']:.0%} of the time watched")

    large = torch.ones(int(options.gib * 2**28) // 1024, 1024, device=options.device)
    before = peak_mib()
    with torchport.verify(all=True, quiet=True) as verification:
        large.normal_().mul_(2).add_(large[0].clone()).sum()
        large @ large[:4].T
    coverage = verification.coverage
    print(f"a {options.gib:g} GiB tensor: the peak grew by {peak_mib() - before:.0f} MiB", end="; ")
    print(f"{coverage['checked_in_part']} calls checked in part, {len(coverage['unchecked'])} unchecked")


if __name__ == "__main__":
    main()
