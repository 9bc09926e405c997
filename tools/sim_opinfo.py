"""Run PyTorch's OpInfo samples on mps, forward and backward, and compare with the CPU and with torch's own lists.

    torchport sim python tools/sim_opinfo.py [--dtype float32] [--samples N] [NAME...]

Each entry must equal the CPU or raise one of a Mac's errors; otherwise the exit status is 1.
A crash is reported, and the sweep goes on.
"""

import argparse
import ast
import collections
import itertools
import multiprocessing
import re
import sys
import warnings
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from torchport.sim.mac_errors import messages

UNINITIALIZED = re.compile(r"(new_)?empty|resize_")
STAYS_ON_HOST = {"tensor_split"}  # their later tensor arguments must be on the CPU, on every device
SEVERITY = ["equal", "refused", "different", "error", "crash"]


class RandomnessDetector(TorchDispatchMode):
    """The device has its own generator, so only the shapes of random results can be compared."""

    found = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.found |= torch.Tag.nondeterministic_seeded in op.tags and "attention" not in op.name()
        return op(*args, **kwargs or {})


def to_device(value):
    if isinstance(value, (str, torch.device)) and str(value) == "cpu":
        return "mps"
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided or value.is_conj():
        return value.detach().to("mps").requires_grad_(value.requires_grad)
    whole = value.new_empty(0).set_(value.untyped_storage()).to("mps")  # some samples reach outside their view
    return whole.as_strided(value.shape, value.stride(), value.storage_offset()).requires_grad_(value.requires_grad)


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def forward(entry, arguments):
    first, args, kwargs = arguments
    return entry.op(first, *args, **kwargs)


def backward(arguments, result):
    outputs = [output.to_dense() for output in tensors(result) if output.requires_grad]
    inputs = [tensor for tensor in tensors(arguments) if tensor.requires_grad]
    if not outputs or not inputs:
        return []
    # Squares, because the factors of a decomposition are fixed only up to sign or phase.
    weights = [torch.linspace(0.5, 1.5, out.numel()).view(out.shape).to(out.device) for out in outputs]
    loss = sum(
        ((out.abs() ** 2 if out.is_complex() else out) * w).sum() for out, w in zip(outputs, weights, strict=True)
    )
    return torch.autograd.grad(loss, inputs, allow_unused=True)


def judge(compute, expected, shapes_only, dtype):
    """The verdict, its detail, and the device's result."""
    try:
        actual = compute()
    except Exception as error:
        for key, (kind, text) in messages().items():
            pattern = "(.*)".join(map(re.escape, re.split(r"\{\w+\}", text)))
            match = re.match(pattern, str(error)) if type(error).__name__ == kind else None
            if match and not key.startswith(("mixed", "placeholder")):
                return "refused", match[1] if key.startswith("op_not") else key, None
        if match := re.match(r"Could not run '(\S+)' with arguments from the '(Sparse\w*MPS)'", str(error)):
            return "refused", f"{match[1]} for {match[2]}", None
        return "error", f"{type(error).__name__}: {str(error)[:200]}", None
    tolerance = 1e-4 if dtype.itemsize >= 4 else 5e-2
    try:
        for got, want in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
            if not isinstance(want, torch.Tensor):
                assert got == want or (got != got and want != want), f"{got} is not {want}"
            elif got is None:
                raise AssertionError("no gradient")
            elif shapes_only:
                assert got.dtype == want.dtype and got.shape == want.shape, "wrong shape or dtype"
            else:
                torch.testing.assert_close(got.cpu(), want.cpu(), atol=tolerance, rtol=tolerance, equal_nan=True)
    except (AssertionError, ValueError) as error:
        return "different", " ".join(str(error).split())[:200], None
    return "equal", "", actual


def check_sample(entry, sample, dtype):
    """Yields (direction, verdict, detail)."""
    on_host = sample.input, sample.args, sample.kwargs
    try:
        on_device = tree_map(to_device, on_host)
    except (TypeError, NotImplementedError):
        yield "forward", "refused", "the sample cannot be put on mps"
        return
    if entry.name in STAYS_ON_HOST:
        on_device = on_device[0], *on_host[1:]
    try:
        with RandomnessDetector() as randomness:
            forward(entry, tree_map(lambda x: x.detach().clone() if torch.is_tensor(x) else x, on_host))
    except Exception:  # a sample that reaches outside its view
        pass
    shapes_only = randomness.found or bool(UNINITIALIZED.match(entry.name))
    try:
        expected = forward(entry, on_host)
    except (AssertionError, RuntimeError):  # not for the CPU, as with CUDA's jiterator
        return
    verdict, detail, actual = judge(lambda: forward(entry, on_device), expected, shapes_only, dtype)
    yield "forward", verdict, detail
    if verdict == "equal":
        try:
            expected_grads = backward(on_host, expected)
        except RuntimeError:  # no derivative on any device
            return
        if expected_grads:
            yield "backward", *judge(lambda: backward(on_device, actual), expected_grads, shapes_only, dtype)[:2]


def check_entries(entries, dtype, limit, pipe):
    warnings.simplefilter("ignore")
    for entry in entries:
        results = []
        has_grad = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
        # Some ops take another path when no gradient is needed.
        for requires_grad in (False, True) if has_grad else (False,):
            for sample in itertools.islice(entry.sample_inputs("cpu", dtype, requires_grad=requires_grad), limit):
                results += check_sample(entry, sample, dtype)
        pipe.send(results)


def sweep(entries, dtype, limit):
    """The results for each entry. A worker that dies is replaced."""
    outcomes = []
    while len(outcomes) < len(entries):
        receiver, sender = multiprocessing.Pipe(duplex=False)
        work = entries[len(outcomes) :], dtype, limit, sender
        worker = multiprocessing.get_context("fork").Process(target=check_entries, args=work)
        worker.start()
        sender.close()
        try:
            while len(outcomes) < len(entries):
                outcomes.append(receiver.recv())
        except EOFError:
            outcomes.append([("forward", "crash", "the process died")])
        worker.join()
    return outcomes


def listed_by_torch(list_name, dtype):
    """The entries that one list of common_mps.py has for a dtype. The lists exist only on a Mac, hence the parsing."""
    source = Path(torch.__file__).parent / "testing" / "_internal" / "common_mps.py"
    assignments = (n for n in ast.walk(ast.parse(source.read_text())) if isinstance(n, (ast.Assign, ast.AnnAssign)))
    table = next(node.value for node in assignments if re.match(rf"{list_name}\b", ast.unparse(node)))
    pairs = zip(table.keys, map(ast.unparse, table.values), strict=True)
    return {key.value for key, dtypes in pairs if dtypes == "None" or re.search(rf"{dtype}\b", dtypes)}


def report(outcomes, dtype):
    for direction, list_name in (("forward", "UNIMPLEMENTED_XFAILLIST"), ("backward", "XFAILLIST_GRAD")):
        rows = {name: [row[1:] for row in all_ if row[0] == direction] for name, all_ in outcomes.items()}
        worst = {name: max(own, key=lambda row: SEVERITY.index(row[0])) for name, own in rows.items() if own}
        counts = collections.Counter(verdict for verdict, _ in worst.values())
        print(f"\n{direction}: {len(worst)} entries, {sum(map(len, rows.values()))} samples: {dict(counts)}")
        for name, (verdict, detail) in worst.items():
            if verdict not in ("equal", "refused"):
                print(f"  {verdict.upper()} {name}: {detail}")
        refused = {name for name, (verdict, _) in worst.items() if verdict == "refused"}
        listed = listed_by_torch(list_name, dtype) & set(worst)
        print(f"  against {list_name}: {len(worst) - len(refused ^ listed)} agree, {len(refused & listed)} in refusing")
        for name in sorted(refused - listed):
            print(f"  refused, not listed: {name} ({', '.join(sorted({d for v, d in rows[name] if v == 'refused'}))})")
        print(f"  listed, not refused: {', '.join(sorted(listed - refused))}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, help="at most this many an entry")
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    entries = [entry for entry in op_db if dtype in entry.supported_dtypes("cpu")]
    entries = [entry for entry in entries if not options.names or entry.name in options.names]
    names = [entry.name + entry.variant_test_name for entry in entries]
    outcomes = dict(zip(names, sweep(entries, dtype, options.samples), strict=True))
    report(outcomes, dtype)
    return any(verdict not in ("equal", "refused") for rows in outcomes.values() for _, verdict, _ in rows)


if __name__ == "__main__":
    sys.exit(main())
