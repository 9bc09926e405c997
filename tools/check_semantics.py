"""Run the cases on semantics on each device named. Exits 1 unless exactly the cases that the manual lists fail."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests/cases"


def listed(device):
    manual = (ROOT / "docs/differences.md").read_text().partition("## Cases that fail")[2]
    rows = re.findall(r"^\| (`.+?`) \| ([\w, ]+) \|", manual, re.MULTILINE)
    return {name for names, devices in rows if device in devices.split(", ") for name in re.findall(r"`(\w+)`", names)}


def failing(device, folder):
    command = [sys.executable, "-m", "torchport", "run", "--device", device, CASES / "run_cases.py", CASES / folder]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
    print(output, end="")
    if not re.search(r"^\d+ of [1-9]\d*$", output, re.MULTILINE):
        raise SystemExit(f"{folder} did not run to its end on {device}")
    return set(re.findall(r"^FAIL \w+\.case_(\w+):", output, re.MULTILINE))


def main():
    folders = ["semantics", "more_semantics"]
    if importlib.util.find_spec("torchvision"):
        folders.append("with_torchvision")
    status = 0
    for device in sys.argv[1:]:
        found, expected = set().union(*(failing(device, folder) for folder in folders)), listed(device)
        for name in sorted(found ^ expected):
            print(f"{device}: {name} {'fails and is not listed' if name in found else 'is listed and passes'}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
