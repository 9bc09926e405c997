"""Runs the probes from a given one on, and prints a line of JSON for the machine and then for each."""

from __future__ import annotations

import json
import os
import platform
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

from torchport import __version__
from torchport.compat.devices import resolve_device
from torchport.compat.kernels import missing_on
from torchport.compat.schemas import find_op
from torchport.core.errors import TorchportError
from torchport.verification.checking.calls import op_of
from torchport.verification.doctor import assumptions, bug_probes, op_probes
from torchport.verification.explaining.known_bugs import KNOWN_BUGS
from torchport.verification.healing import store
from torchport.verification.session import verify

# What only the CPU's own kernels call.
_CPU_INTERNALS = re.compile(r"for_cpu|mkldnn|slow_conv|_fused_sdp_choice|nnpack|thnn_conv")
_PATH = re.compile(r"(?:[A-Za-z]:)?[/\\][^\s'\"]*[/\\][^\s'\"]*")

Probe = tuple[str, str, Callable[[], dict[str, Any]]]  # group, name, and what gives its outcome


def tell(**message: Any) -> None:
    print(json.dumps(message), flush=True)


def without_paths(text: str) -> str:
    return _PATH.sub("<path>", text.replace(os.path.expanduser("~") + os.sep, os.sep * 2))


def describe_machine(device: str) -> dict[str, Any]:
    machine = store.this_machine(device)._asdict()
    if device == "cpu":
        machine["chip"] = platform.machine()
    if hasattr(os, "sysconf"):
        machine["memory_gib"] = round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30)
    return {**machine, "python": platform.python_version(), "torchport": __version__}


def missing_ops(device: str) -> list[str]:
    names = missing_on(torch.device(device))
    return sorted(name for name in names if name.startswith("aten::") and not _CPU_INTERNALS.search(name))


def probes(device: str, heal: bool) -> list[Probe]:
    def verified(group: str, programs: Iterable[tuple[str, Callable[[str], Any]]]) -> list[Probe]:
        return [(group, name, partial(run_probe, group, name, program, device, heal)) for name, program in programs]

    assumed: list[Probe] = [("assumption", name, partial(judge, name)) for name in assumptions.names_for(device)]
    if device == "cpu":
        return assumed
    # On CUDA an index out of range is a loud error, after which the process can compute nothing more.
    bugs = [bug.id for bug in KNOWN_BUGS if device == "mps" or "missing-error" not in bug.signs]
    bugs.sort(key=lambda bug: bug in bug_probes.SLOW)
    return [
        *assumed,
        *verified("ability", op_probes.ABILITIES.items()),
        *verified("known bug", ((name, bug_probes.probe_for(name)) for name in bugs)),
        *verified("common op", op_probes.common_ops()),
    ]


def describe_error(error: Exception) -> str:
    return without_paths(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")[:160]


def judge(name: str) -> dict[str, Any]:
    """Not under verification, whose own copies would wait for the device."""
    try:
        return {**assumptions.judge(assumptions.ASSUMPTIONS[name]), "error": None, "findings": []}
    except Exception as error:
        return {"status": "refused", "error": describe_error(error), "findings": []}


def run_probe(group: str, name: str, program: Callable[[str], Any], device: str, heal: bool) -> dict[str, Any]:
    torch.manual_seed(0)
    error = None
    with verify(all=True, heal=heal, real_inputs=False, quiet=True) as verification:
        try:
            program(device)
        except Exception as raised:
            error = describe_error(raised)
    findings = [{**each, "file": None, "line": None, "source": None, "probe": name} for each in verification.findings]
    culprits = {op_of(find_op(each.overload)).family for each in verification.findings}
    if group == "known bug":  # a probe may also trip over another bug
        culprits &= set(next(bug for bug in KNOWN_BUGS if bug.id == name).families.split())
    coverage = verification.coverage
    for each in coverage["unchecked"]:
        each["reason"] = without_paths(each["reason"])
    status = "wrong" if culprits else "refused" if error else "right"
    return {"status": status, "error": error, "findings": findings, "coverage": coverage}


def main() -> None:
    wanted, first, heal = sys.argv[1:]
    warnings.simplefilter("ignore")
    try:
        device = resolve_device(wanted).type
    except TorchportError as error:
        tell(usage_error=str(error))
        return
    listed = probes(device, heal == "heal")
    names = [[group, name] for group, name, _ in listed]
    claims = {name: each.claim for name, each in assumptions.ASSUMPTIONS.items()}
    tell(machine=describe_machine(device), missing_ops=missing_ops(device), probes=names, claims=claims)
    for _, _, probe in listed[int(first) :]:
        tell(outcome=probe())
