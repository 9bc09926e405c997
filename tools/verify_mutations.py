"""Break float32 kernels in ways drawn at random, and count how many default verification catches.

    torchport sim python tools/verify_mutations.py [--seed 0] [--ops 100]

The ops and their inputs come from PyTorch's OpInfo samples. A mutant counts once it has changed a result, however
slightly. Exits 1 if under 98% are caught.
"""

import argparse
import contextlib
import itertools
import random
import sys
import warnings
from collections import Counter
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

import torchport

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from broken_kernels import kernel, on_host

WAYS = ("0.1% scale", "dropped stride", "skipped write", "one wrong element")
# The mutants themselves move their data with these.
PLUMBING = ("aten::_to_copy", "aten::copy_", "aten::clone", "aten::_unsafe_view")


class Recorder(TorchDispatchMode):
    """Lists the ops that give a float32 result on the device which follows from their arguments."""

    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, tuple) else result
        is_float = isinstance(first, torch.Tensor) and first.is_mps and first.dtype == torch.float32
        is_other = op.is_view or "empty" in op.name() or op._schema.name in PLUMBING or "out" in (kwargs or {})
        is_other |= bool({torch.Tag.nondeterministic_seeded, torch.Tag.inplace_view} & set(op.tags))
        if is_float and first.layout == torch.strided and not is_other:
            self.ops.append(op)
        return result


class Mutant:
    def __init__(self, op, way, draw):
        self.op, self.way, self.draw, self.has_struck = op, way, draw, False

    def misread(self, value):
        if not isinstance(value, torch.Tensor) or not value.is_floating_point() or 0 in value.stride():
            return on_host(value)
        return value.as_strided(value.shape, torch.empty(value.shape).stride()).cpu().nan_to_num()

    def __call__(self, *args, **kwargs):
        def compute(read):
            return self.op(*tree_map(read, args), **tree_map(on_host, kwargs))

        right = compute(on_host)
        first, *rest = right if isinstance(right, tuple) else (right,)
        is_in_place, wrong = self.op._schema.name.endswith("_"), first.clone()
        if self.way == "0.1% scale":
            wrong *= 1.001
        elif self.way == "dropped stride":
            misread = compute(self.misread)
            wrong = misread[0] if isinstance(misread, tuple) else misread
        elif self.way == "skipped write":
            wrong = args[0].cpu() if is_in_place else wrong.zero_()
        elif wrong.numel():
            wrong[tuple(self.draw.randrange(size) for size in wrong.shape)] = self.draw.uniform(-1, 1)
        self.has_struck |= wrong.shape != first.shape or not torch.equal(wrong.nan_to_num(), first.nan_to_num())
        moved = args[0].copy_(wrong) if is_in_place else wrong.to("mps")
        rest = [each.to("mps") if isinstance(each, torch.Tensor) else each for each in rest]
        return (moved, *rest) if isinstance(right, tuple) else moved


def exercise(function, samples):
    for sample in samples:
        with contextlib.suppress(Exception):
            first = sample.input.clone() if function.__name__.endswith("_") else sample.input
            result = function(first, *sample.args, **sample.kwargs)
            if isinstance(result, torch.Tensor) and result.requires_grad:
                torch.autograd.grad(result, sample.input, torch.randn(result.shape).to(result))


def trials(draw):
    """Each op once, with a function and samples that reach it."""
    seen = set()
    for info in draw.sample(op_db, len(op_db)):
        function = info.inplace_variant if info.inplace_variant and draw.random() < 0.3 else info.op
        try:
            made = info.sample_inputs("mps", torch.float32, requires_grad=info.supports_autograd)
            samples = [each.noncontiguous() for each in itertools.islice(made, 6)]
        except Exception:
            continue
        with Recorder() as recorder:
            exercise(function, samples)
        if fresh := [op for op in dict.fromkeys(recorder.ops) if op._schema.name not in seen]:
            op = draw.choice(fresh)
            seen.add(op._schema.name)
            yield op, function, samples


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ops", type=int, default=100)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    draw, broken, caught = random.Random(options.seed), Counter(), Counter()
    for op, function, samples in trials(draw):
        mutant = Mutant(op, draw.choice(WAYS), draw)
        with kernel(op, mutant.__call__), torchport.verify(quiet=True) as verification:
            exercise(function, samples)
        if mutant.has_struck:
            is_caught = any(finding.overload == op.name() for finding in verification.findings)
            broken[mutant.way] += 1
            caught[mutant.way] += is_caught
            if not is_caught:
                blamed = [finding.overload for finding in verification.findings]
                print(f"missed: {op.name()} with {mutant.way}; found instead: {blamed}", flush=True)
        if broken.total() == options.ops:
            break
    print(*(f"{way}: {caught[way]} of {broken[way]}" for way in WAYS), sep="\n")
    print(f"caught {caught.total()} of {broken.total()}")
    return int(caught.total() < 0.98 * options.ops)


if __name__ == "__main__":
    sys.exit(main())
