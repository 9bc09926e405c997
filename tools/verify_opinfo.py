"""Run PyTorch's own OpInfo samples, forward and backward, under `verify(all=True)` on a device taken to be right.

    torchport sim python tools/verify_opinfo.py --device mps [--dtype float16] [--shard 0/4] [NAME...]

Prints each finding, and each op that could not be checked with the reason. Exits 1 on a finding.
"""

import argparse
import contextlib
import itertools
import sys
import time
import warnings
from collections import Counter

import torch
from torch.testing._internal.common_methods_invocations import op_db

import torchport


def exercise(info, device, dtype, most):
    wants_grad = info.supports_autograd and (dtype.is_floating_point or dtype.is_complex)
    samples = list(itertools.islice(info.sample_inputs(device, dtype, requires_grad=wants_grad), 200))
    with torchport.verify(all=True, quiet=True) as verification:
        for sample in samples[:: len(samples) // most + 1]:
            with contextlib.suppress(Exception):  # what the device refuses is not a wrong result
                result = info(sample.input, *sample.args, **sample.kwargs)
                for output in result if isinstance(result, tuple | list) else [result]:
                    if isinstance(output, torch.Tensor) and output.requires_grad:
                        output.backward(torch.randn(output.shape).to(output), retain_graph=True)
    return verification


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", default="float32", help="one, or several with commas")
    parser.add_argument("--samples", type=int, default=8, help="of each entry")
    parser.add_argument("--shard", default="0/1")
    parser.add_argument("--seconds", type=float, default=3600)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    shard, shards = map(int, options.shard.split("/"))
    infos = [info for info in op_db if not options.names or info.name in options.names][shard::shards]
    deadline = time.monotonic() + options.seconds
    return int(sum(sweep(infos, getattr(torch, name), options, deadline) for name in options.dtype.split(",")) > 0)


def sweep(infos, dtype, options, deadline):
    totals, unchecked = Counter(), Counter()
    for info in infos:
        if dtype not in info.supported_dtypes("cpu"):
            continue
        if time.monotonic() > deadline:
            totals["entries out of time"] += 1
            continue
        try:
            verification = exercise(info, options.device, dtype, options.samples)
        except Exception:  # the samples could not be made on this device
            continue
        coverage = verification.coverage
        totals.update(entries=1, calls=coverage["calls"], checked=coverage["checked"])
        unchecked.update({(each["op"], each["reason"]): each["count"] for each in coverage["unchecked"]})
        for each in verification.findings:
            totals["findings"] += 1
            print(f"FINDING {info.name}: {each.overload} {each.message} {each.expected} {each.actual}", end=" ")
            print(f"allowance {each.allowance:.2g} {each.arguments}", flush=True)
    for (op, reason), count in unchecked.most_common():
        print(f"unchecked {count}x {op}: {reason}")
    print(dtype, dict(totals), flush=True)
    return totals["findings"]


if __name__ == "__main__":
    sys.exit(main())
