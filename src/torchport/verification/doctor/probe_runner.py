"""Running the probes in a child process, which is started again if a kernel crashes or hangs it. Needs no torch."""

from __future__ import annotations

import collections
import contextlib
import json
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from torchport.core.errors import TorchportError, UsageError
from torchport.report.findings import combined
from torchport.verification.explaining.known_bugs import KNOWN_BUGS

VERSION = 1
MAX_SECONDS = 52.0
MAX_PROBE_SECONDS = 25.0
MAX_START_SECONDS = 900.0  # a first start may have to compile something
# Without the working folder on its path, where a file of the user's could stand in for a module.
WORKER = (
    "import sys; sys.path[:] = filter(None, sys.path); from torchport.verification.doctor.worker import main; main()"
)


class ProbeRunner:
    def __init__(self, device: str, heal: bool, environment: dict[str, str]) -> None:
        self._device, self._heal, self._environment = device, heal, environment
        self._header: dict[str, Any] = {}
        self._outcomes: list[dict[str, Any]] = []

    def run(self, progress: Callable[[int, int], None]) -> dict[str, Any]:
        started = time.monotonic()
        self._deadline = started + MAX_SECONDS
        while not self._header or (self._has_more and time.monotonic() < self._deadline):
            with self._worker() as next_message:
                self._read_header(next_message)
                self._read_outcomes(next_message, progress)
        return {**self._report(), "seconds": round(time.monotonic() - started, 1)}

    @property
    def _has_more(self) -> bool:
        return len(self._outcomes) < len(self._header["probes"])

    @contextlib.contextmanager
    def _worker(self) -> Iterator[Callable[[float], Any]]:
        """Yields a function that waits for the next message: a dict, "ended" or "silent"."""
        command = [sys.executable, "-c", WORKER, self._device, str(len(self._outcomes)), "heal" if self._heal else "-"]
        messages: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def listen(lines: Any) -> None:
            for line in lines:
                with contextlib.suppress(ValueError):  # a driver may print too
                    if isinstance(message := json.loads(line), dict):
                        messages.put(message)
            messages.put("ended")

        def next_message(seconds: float) -> Any:
            try:
                return messages.get(timeout=max(seconds, 0))
            except queue.Empty:
                return "silent"

        with subprocess.Popen(command, stdout=subprocess.PIPE, env=self._environment) as process:
            listener = threading.Thread(target=listen, args=(process.stdout,), daemon=True)
            listener.start()
            try:
                yield next_message
            finally:
                process.kill()
                listener.join(1)

    def _read_header(self, next_message: Callable[[float], Any]) -> None:
        header = next_message(MAX_START_SECONDS)
        if not isinstance(header, dict):
            raise TorchportError("the device could not be started; see the error above. Try `--device cpu`.")
        if "usage_error" in header:
            raise UsageError(header["usage_error"])
        if not self._header:  # a slow start must still leave time to examine something
            self._deadline = max(self._deadline, time.monotonic() + MAX_SECONDS / 2)
        self._header = header

    def _read_outcomes(self, next_message: Callable[[float], Any], progress: Callable[[int, int], None]) -> None:
        while self._has_more:
            progress(len(self._outcomes), len(self._header["probes"]))
            left = self._deadline - time.monotonic()
            message = next_message(min(left, MAX_PROBE_SECONDS))
            if isinstance(message, dict):
                self._outcomes.append(message["outcome"])
                continue
            if message == "ended" or left > MAX_PROBE_SECONDS:
                status = "crashed" if message == "ended" else "hung"
                self._outcomes.append({"status": status, "error": f"the process {status}", "findings": []})
            return

    def _report(self) -> dict[str, Any]:
        skipped: dict[str, Any] = {"status": "skipped", "error": None, "findings": []}
        outcomes = [*self._outcomes, *[skipped] * len(self._header["probes"])]
        groups: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
        findings: dict[Any, dict[str, Any]] = {}
        for (group, name), outcome in zip(self._header["probes"], outcomes, strict=False):
            groups[group].append({"name": name, "status": outcome["status"], "error": outcome["error"]})
            if group == "assumption":
                claim = self._header["claims"][name]
                groups[group][-1].update(claim=claim, expected=outcome.get("expected"), seen=outcome.get("seen"))
            for each in outcome["findings"]:
                key = each["op"], (each["known_bug"] or {}).get("id") or (each["kind"], each["trigger"])
                if findings.setdefault(key, each) is not each:
                    findings[key]["count"] += each["count"]
        links = {bug.id: bug.link for bug in KNOWN_BUGS}
        return {
            "version": VERSION,
            "device": self._header["machine"]["device"],
            "machine": self._header["machine"],
            "lacks": [each for each in groups["ability"] if each["status"] not in ("right", "wrong", "skipped")],
            "missing_ops": self._header["missing_ops"],
            "assumptions": groups["assumption"],
            "known_bugs": [{**each, "link": links[each["name"]]} for each in groups["known bug"]],
            "common_ops": groups["common op"],
            "substitutions": [],
            "findings": list(findings.values()),
            "verification": [_merged([each["coverage"] for each in self._outcomes if "coverage" in each])],
        }


def _merged(coverages: list[dict[str, Any]]) -> dict[str, Any]:
    """All probes as one run, with each probe's worst check as its point."""
    total, points, checks = combined(coverages), [], 0
    for coverage in coverages:
        if coverage["points"]:
            number, op, ratio = max(coverage["points"], key=lambda point: point[2])
            points.append([checks + number, op, ratio])
        checks += coverage["checked"]
    unchecked = [{"op": op, "reason": reason, "count": count} for (op, reason), count in total["unchecked"]]
    return {**total, "unchecked": unchecked, "points": points, "checks_per_point": checks // max(len(points), 1)}
