"""The `nvidia-smi` command: memory figures and names. Any other reading is "[N/A]", as on a card that lacks it."""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from typing import NoReturn

from torchport.launch.commands import COMMAND, FIGURES_VARIABLE
from torchport.standins.nvml.readings import Figures, measure, uuid

_NOT_FOUND, _BAD_ARGUMENT, _NO_DRIVER = 6, 2, 9  # the real command's exit codes
_COVERED = "--query-gpu, --query-compute-apps, -q -d MEMORY, -L and -i"
# The real command's other fields, by their first word.
_UNREAD = """accounting clocks clocks_event_reasons clocks_throttle_reasons compute_cap compute_mode display_active
display_mode driver_model driver_version ecc encoder enforced fan gom gpu_bus_id gpu_serial inforom mig pci pcie
persistence_mode power pstate retired_pages serial temperature utilization vbios_version"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _stop(f"{message}. The stand-in for {COMMAND} covers {_COVERED}.", _BAD_ARGUMENT)


def main() -> None:
    print(answer(sys.argv[1:], _figures()))


def answer(arguments: list[str], now: Figures) -> str:
    parser = _Parser(prog=COMMAND, description=f"torchport's stand-in for {COMMAND}", allow_abbrev=False)
    parser.add_argument("--query-gpu")
    parser.add_argument("--query-compute-apps")
    parser.add_argument("--format", default="csv")
    parser.add_argument("-i", "--id")
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-q", "--query", action="store_true")
    parser.add_argument("-d", "--display", type=str.upper, choices=["MEMORY"])
    options = parser.parse_args(arguments)
    chosen = [index for index in range(now.gpus) if options.id in (None, str(index), uuid(index))]
    if not chosen:
        _stop(f"there is no GPU {options.id}. Use -i 0, or show more GPUs with --gpus.", _NOT_FOUND)
    style = {word.strip() for word in options.format.split(",")}
    if "csv" not in style or style - {"csv", "noheader", "nounits"}:
        parser.error(f"--format={options.format} is not csv with noheader or nounits")
    if options.query_gpu:
        return _table(options.query_gpu, [_gpu_fields(now, index) for index in chosen], style)
    if options.query_compute_apps:
        return _table(options.query_compute_apps, [_process_fields(now)], style)
    if options.list_gpus:
        return "\n".join(f"GPU {index}: {now.name} (UUID: {uuid(index)})" for index in chosen)
    if options.query:
        sizes = {"Total": now.total, "Reserved": 0, "Used": now.used, "Free": now.free}
        lines = [f"{'':8}{label:34}: {size >> 20} MiB" for label, size in sizes.items()]
        blocks = (line for index in chosen for line in (f"GPU {index}", "    FB Memory Usage", *lines))
        return "\n".join([f"{'Attached GPUs':42}: {now.gpus}", *blocks])
    return _overview(now, chosen)


def _overview(now: Figures, chosen: list[int]) -> str:
    """Programs find the memory figures by line and column, so those are the real command's."""

    def row(left: str, middle: str, right: str) -> str:
        return f"| {left:29.29} | {middle:>22} | {right:>20} |"

    rule = f"+{'-' * 79}+"
    lines = [
        time.asctime(),
        rule,
        f"| {'NVIDIA-SMI (torchport stand-in)':31}   Driver Version: N/A    CUDA Version: {now.cuda_version:6} |",
        rule,
        row("GPU  Name", "Bus-Id", "Volatile Uncorr. ECC"),
        row("Fan  Temp  Perf Pwr:Usage/Cap", "Memory-Usage", "GPU-Util  Compute M."),
        row("", "", "MIG M."),
        f"|{'=' * 79}|",
    ]
    for index in chosen:
        lines += [
            row(f"{index:3}  {now.name}", "N/A", "N/A"),
            row("N/A  N/A   N/A   N/A / N/A", f"{now.used >> 20}MiB / {now.total >> 20}MiB", "N/A         N/A"),
            row("", "", "N/A"),
            rule,
        ]
    return "\n".join(lines)


def _gpu_fields(now: Figures, index: int) -> dict[str, str | int]:
    """Sizes are numbers of bytes; the rest is text."""
    return {
        "index": str(index),
        "count": str(now.gpus),
        "timestamp": time.strftime("%Y/%m/%d %H:%M:%S.000"),
        **dict.fromkeys(["name", "gpu_name"], now.name),
        **dict.fromkeys(["uuid", "gpu_uuid"], uuid(index)),
        **{"memory.total": now.total, "memory.used": now.used, "memory.free": now.free, "memory.reserved": 0},
    }


def _process_fields(now: Figures) -> dict[str, str | int]:
    return {
        "pid": str(now.pid),
        "gpu_name": now.name,
        "gpu_uuid": uuid(now.own_gpu),
        **dict.fromkeys(["name", "process_name"], sys.executable),
        **dict.fromkeys(["used_memory", "used_gpu_memory"], now.own),
    }


def _table(query: str, records: list[dict[str, str | int]], style: set[str]) -> str:
    fields, unit = [each.strip() for each in query.split(",")], "" if "nounits" in style else " MiB"
    for field in fields:
        if field not in records[0] and field.partition(".")[0] not in _UNREAD.split():
            _stop(f'Field "{field}" is not a valid field to query.', _BAD_ARGUMENT)
    header = [f"{field} [MiB]" if isinstance(records[0].get(field), int) else field for field in fields]
    values = [[record.get(field, "[N/A]") for field in fields] for record in records]
    rows = [[value if isinstance(value, str) else f"{value >> 20}{unit}" for value in row] for row in values]
    return "\n".join(", ".join(line) for line in (rows if "noheader" in style else [header, *rows]))


def _figures() -> Figures:
    if passed := os.environ.get(FIGURES_VARIABLE):
        return Figures(*json.loads(passed))
    import torch  # noqa: F401  (starts torchport, as in any other process of the run)

    from torchport.core.runtime import Runtime

    if Runtime.active is None or Runtime.active.written_for != "cuda":
        _stop("there is no NVIDIA GPU here, and this process does not see one.", _NO_DRIVER)
    return measure()


def _stop(message: str, status: int) -> NoReturn:
    print(f"torchport: {message}", file=sys.stderr)
    raise SystemExit(status)
