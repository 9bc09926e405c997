"""Run PyTorch's OpInfo samples on the simulated Mac and compare them with the CPU, forward and backward.

    python tools/opinfo_run.py                                   # float32: bare device, fallback variable, run
    python tools/opinfo_run.py --dtype float64 --modes run --samples 3
    python tools/opinfo_run.py --modes run --retry               # again, only the entries that failed
    python tools/opinfo_run.py --modes run --torch 2.4 --only 'linalg|pool'

An entry passes if each of its samples that runs on the CPU gives the same values, dtypes, shapes and gradients on the
device. Where the CPU's result is random or uninitialised, values are not compared. Each entry runs in a fork, and its
result is appended to a file in --results, so a stopped sweep goes on where it was.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import warnings
from pathlib import Path

MODES = ("bare", "fallback", "run")
SECONDS_PER_ENTRY = 300
TOLERANCES = {"float64": 1e-7, "complex128": 1e-7, "float16": 1e-2, "bfloat16": 5e-2}  # others: 1e-4


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--samples", type=int, default=0, help="at most this many an entry, evenly spread; 0 is all")
    parser.add_argument("--only", default="", help="a regular expression for the entries to run again")
    parser.add_argument("--retry", action="store_true", help="run the entries that failed again")
    parser.add_argument("--torch", help="the simulator's profile")
    parser.add_argument("--macos")
    parser.add_argument("--written-for", choices=("cuda", "mps"), default="cuda")
    parser.add_argument("--results", type=Path, default=Path("build/opinfo"), help="delete it to start afresh")
    parser.add_argument("--worker", choices=MODES, help=argparse.SUPPRESS)
    return parser.parse_args()


def results_file(options: argparse.Namespace, mode: str) -> Path:
    parts = [mode, options.dtype, options.torch, options.macos, f"{options.samples or 'all'}samples"]
    return options.results / ("-".join(filter(None, parts)) + ".v1.jsonl")


def read_results(path: Path) -> dict[str, dict]:
    lines = path.read_text().splitlines() if path.exists() else []
    return {record["entry"]: record for record in map(json.loads, lines)}


class Comparison:
    """One OpInfo entry on the CPU and on the device."""

    def __init__(self, entry, options: argparse.Namespace) -> None:
        import torch

        self.entry, self.limit = entry, options.samples
        self.dtype, self.tolerance = getattr(torch, options.dtype), TOLERANCES.get(options.dtype, 1e-4)
        self.device = options.written_for if options.worker == "run" else "mps"
        self.differentiable = entry.supports_autograd and self.dtype in entry.supported_backward_dtypes("cpu")

    def run(self) -> dict:
        import torch

        torch.manual_seed(0)
        samples = list(self.entry.sample_inputs("cpu", self.dtype, requires_grad=self.differentiable, set_seed=False))
        if 0 < self.limit < len(samples):
            samples = [samples[index * (len(samples) - 1) // max(self.limit - 1, 1)] for index in range(self.limit)]
        compared = 0
        for sample in samples:
            try:
                with watch_randomness() as watcher:
                    self.forward(sample, "cpu")
                outputs, leaves = self.forward(sample, "cpu")
            except Exception:
                continue
            try:
                gradients = self.backward(sample, outputs, leaves, "cpu")
            except Exception:
                gradients = None
            values = not (watcher.drew or self.entry.has_nondeterministic_output or "empty" in self.entry.name)
            stage = "forward"
            try:
                actual, actual_leaves = self.forward(sample, self.device)
                self.compare(actual, outputs, values)
                stage = "backward"
                if gradients is not None:
                    self.compare(self.backward(sample, actual, actual_leaves, self.device), gradients, values)
            except Exception as error:
                reason = f"{stage}: {type(error).__name__}: {' '.join(str(error).split())[:240]}"
                return {"status": "failed", "reason": reason, "sample": sample.summary()[:300]}
            compared += 1
        return {"status": "passed" if compared else "not on the CPU", "samples": compared}

    def forward(self, sample, device: str):
        import torch

        leaves = []

        def place(value):
            if isinstance(value, torch.Tensor):
                copy = copy_to(value.detach(), device)
                if value.requires_grad:
                    leaves.append(copy.requires_grad_())
                return copy
            if type(value) in (list, tuple):
                return type(value)(map(place, value))
            return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value

        args = [place(sample.input), *map(place, sample.args)]
        if self.entry.name == "tensor_split" and isinstance(args[1], torch.Tensor):  # on the CPU for every device
            args[1] = sample.args[0]
        return self.entry(*args, **{name: place(value) for name, value in sample.kwargs.items()}), leaves

    def backward(self, sample, outputs, leaves, device: str):
        import torch

        outputs = [each for each in flatten(sample.output_process_fn_grad(outputs)) if torch.is_tensor(each)]
        outputs = [each.to_dense() for each in outputs if each.requires_grad]
        if not (outputs and leaves):
            return None
        generator = torch.Generator().manual_seed(1)
        weights = [torch.randn(each.shape, generator=generator).to(each.dtype).to(each.device) for each in outputs]
        return torch.autograd.grad(outputs, leaves, weights, allow_unused=True)

    def compare(self, actual, expected, values: bool) -> None:
        import torch

        for got, wanted in zip(flatten(actual), flatten(expected), strict=True):
            if torch.is_tensor(wanted):
                form = (got.shape, got.dtype, got.layout)
                assert form == (wanted.shape, wanted.dtype, wanted.layout), f"{form} is not the CPU's"
                got, wanted = got.detach().cpu().to_dense(), wanted.detach().cpu().to_dense()
            elif not isinstance(wanted, int | float | complex):
                assert got == wanted, f"{got!r} is not {wanted!r}"
                continue
            if values:
                exact = torch.is_tensor(wanted) and not (wanted.is_floating_point() or wanted.is_complex())
                tolerance = 0 if exact else self.tolerance
                torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)


def flatten(value) -> list:
    return [leaf for item in value for leaf in flatten(item)] if isinstance(value, list | tuple) else [value]


def copy_to(tensor, device: str):
    """A copy with the same strides and offset, which `as_strided` and its relatives depend on."""
    import torch

    if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg() or not tensor.numel():
        return tensor.clone().to(device)
    whole = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)
    return whole.clone().to(device).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def watch_randomness():
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watcher(TorchDispatchMode):
        drew = False

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            before = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in op.tags else None
            result = op(*args, **(kwargs or {}))
            self.drew |= before is not None and not torch.equal(before, torch.get_rng_state())
            return result

    return Watcher()


def substitutions() -> list[list[str]]:
    from torchport.core.runtime import Runtime

    made = Runtime.active.events.as_json()["substitutions"] if Runtime.active else []
    return [[each["what"], each["replacement"]] for each in made if each["what"].startswith("aten::")]


def work(options: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    import torch
    import torch._dynamo  # once here, rather than in each fork
    from torch.testing._internal.common_methods_invocations import op_db

    torch.set_num_threads(1)
    path = results_file(options, options.worker)
    known = read_results(path)

    def record(name: str, result: dict) -> None:
        with path.open("a") as file:
            file.write(json.dumps({"entry": name, **result}) + "\n")

    for entry in op_db:
        name = entry.full_name
        if not entry.supports_dtype(getattr(torch, options.dtype), "cpu") or not re.search(options.only, name):
            continue
        if name in known and not options.only and not (options.retry and known[name]["status"] == "failed"):
            continue
        if child := os.fork():
            if status := os.waitpid(child, 0)[1]:
                record(name, {"status": "failed", "reason": f"the process ended with wait status {status}"})
            continue
        try:
            signal.alarm(SECONDS_PER_ENTRY)
            record(name, {**Comparison(entry, options).run(), "substitutions": substitutions()})
        except Exception as error:
            record(name, {"status": "failed", "reason": f"making samples: {error!r}"[:240]})
        finally:
            os._exit(0)


def sweep(options: argparse.Namespace, mode: str) -> None:
    torchport = [sys.executable, "-m", "torchport"]
    command = [*torchport, "sim"]
    command += [f"--{name}={value}" for name in ("torch", "macos") if (value := getattr(options, name))]
    run = [*torchport, "run", "--quiet", "--device", "mps", "--written-for", options.written_for]
    command += [*(run if mode == "run" else [sys.executable]), __file__, *sys.argv[1:], "--worker", mode]
    environment = {**os.environ, "PYTORCH_ENABLE_MPS_FALLBACK": str(int(mode == "fallback")), "OMP_NUM_THREADS": "1"}
    subprocess.run(command, env=environment, check=True)


def summarize(options: argparse.Namespace, mode: str) -> None:
    records = [
        each for each in read_results(results_file(options, mode)).values() if each["status"] != "not on the CPU"
    ]
    failed = [each for each in records if each["status"] == "failed"]
    passed = len(records) - len(failed)
    print(f"{mode}, {options.dtype}: {passed} of {len(records)} entries ({passed / max(len(records), 1):.1%})")
    if mode != "run":
        return
    for each in failed:
        print(f"  {each['entry']}: {each['reason']}")
    used = {tuple(pair) for each in records for pair in each.get("substitutions", [])}
    on_device = {what for what, replacement in used if "CPU" not in replacement}
    if on_host := {what for what, _ in used} - on_device:
        total = len(on_device) + len(on_host)
        print(f"served on the device: {len(on_device)} of the {total} gaps met ({len(on_device) / total:.0%})")
        print("only on the CPU:", ", ".join(sorted(what.removeprefix("aten::") for what in on_host)))


def main() -> None:
    options = parse_options()
    if options.worker:
        return work(options)
    options.results.mkdir(parents=True, exist_ok=True)
    for mode in options.modes:
        sweep(options, mode)
        summarize(options, mode)


if __name__ == "__main__":
    main()
