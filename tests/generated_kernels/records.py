"""Recording what real Triton gives, and comparing with such a record."""

import dataclasses
import json
import lzma
import os
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from generated_kernels.case import Case

FORMAT = 1
SECONDS_PER_CASE = 30
H100 = Path(__file__).with_name("h100.jsonl.xz")  # Triton 3.6
# The cases of that record in which torchport is known to give another result, and why.
KNOWN = {
    "elementwise_400": "-x overflows an int16, and the GPU computes it in 32 bits",
    "elementwise_1152": "-x overflows an int16, and the GPU computes it in 32 bits",
    "probe_109_i32": "a loop's variable has no value after the loop",
    "probe_9_e5m2": "the GPU turns this infinity into 65536 in bfloat16",
    "probe_36_fp16": "the GPU's % of floats is approximate, and torchport's is exact",
    "probe_36_fp32": "the GPU's % of floats is approximate, and torchport's is exact",
    "probe_46_fp16": "the sign of minimum(0.0, -0.0)",
    "probe_46_fp32": "the sign of minimum(0.0, -0.0)",
    "probe_73_fp32": "Triton does not define clamp of NaN",
    "probe_181_fp32": "libdevice flushes subnormal numbers to zero",
}


def record(cases, folder, jobs, seconds):
    """One file of lines for each worker. A worker whose kernel faults has lost its GPU, and is started again."""
    deadline, running = time.time() + seconds, {}

    def start(job):
        file = Path(folder, f"{job}.jsonl")
        file.touch()
        begun = {json.loads(line)["case"]["name"] for line in file.read_text().splitlines()}
        if (left := [case for case in cases[job::jobs] if case.name not in begun]) and time.time() < deadline:
            if not (pid := os.fork()):
                try:
                    _work(left, file, deadline)
                finally:
                    os._exit(0)
            running[pid] = job

    for job in range(jobs):
        start(job)
    while running:
        start(running.pop(os.wait()[0]))


def _work(cases, file, deadline):
    with tempfile.TemporaryDirectory() as folder, file.open("a", buffering=1) as stream:
        for case in cases:
            if time.time() > deadline:
                return
            print(json.dumps({"case": {"name": case.name}}), file=stream)
            entry = {"format": FORMAT, "case": dataclasses.asdict(case)}
            signal.alarm(SECONDS_PER_CASE)
            try:
                entry["outputs"] = case.run(case.load(folder))
            except Exception as error:
                entry["refusal"] = f"{type(error).__name__}: {str(error)[-300:]}"
            print(json.dumps(entry), file=stream)
            if "CUDA" in entry.get("refusal", ""):
                return


def pack(folder, file):
    lines = (line for each in sorted(Path(folder).glob("*.jsonl")) for line in each.read_text().splitlines())
    Path(file).write_bytes(lzma.compress("\n".join(line for line in lines if '"format"' in line).encode()))


def read(file):
    entries = [json.loads(line) for line in lzma.decompress(Path(file).read_bytes()).splitlines()]
    assert all(entry["format"] == FORMAT for entry in entries)
    return {entry["case"]["name"]: {**entry, "case": Case(**entry["case"])} for entry in entries}


def verdict(entry, folder):
    """One word, and its reason. A kernel runs three times, because torchport replays a launch that it has seen."""
    case = entry["case"]
    try:
        kernel = case.load(folder)
        runs = [case.run(kernel) for _ in range(3)]
    except Exception as error:
        return "both-refuse" if "refusal" in entry else "stops", f"{type(error).__name__}: {error}"
    if "refusal" in entry:
        return "accepts", entry["refusal"]
    difference = next(filter(None, (case.difference(outputs, entry["outputs"]) for outputs in runs)), "")
    if not difference:
        return "same", ""
    return "known" if case.name in KNOWN else "differs" if case.defined else "undefined", difference


def compare(file, words):
    """Prints all that disagrees, and the counts. Returns whether no result is wrong."""
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for name, entry in read(file).items():
            if not words or any(word in name for word in words):
                word, reason = verdict(entry, folder)
                counts["probes" if name.startswith("probe") else "generated", word] += 1
                if word not in ("same", "both-refuse"):
                    print(f"{word} {name}: {reason[-250:]!r}", flush=True)
                    print(entry["case"].kernel if words else "", end="")
    for (kind, word), count in sorted(counts.items()):
        print(f"{kind}: {count} {word}")
    return bool(counts) and not any(word == "differs" for _, word in counts)
