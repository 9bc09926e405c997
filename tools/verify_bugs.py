"""For each bug that the simulator replays: does `verify` name the op and line, and does `--heal` mend the program?

    python tools/verify_bugs.py [ID...]

The columns: found by `verify --all`, found by default sampling, matched to its known bug, the program passes under
`run --heal`, and then under a plain `run`.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from bug_programs import CULPRITS, line_of, program_of

TORCHPORT = [sys.executable, "-m", "torchport"]
OPTIONS = ["--device", "mps", "--written-for", "mps", "--quiet"]


def examine(bug, folder):
    program, report = program_of(bug, folder), folder / "report.json"

    def simulate(*command):
        environment = {**os.environ, "XDG_DATA_HOME": str(folder)}
        words = [*TORCHPORT, "sim", "--bug", bug, *map(str, command)]
        return subprocess.run(words, env=environment, capture_output=True)

    def first_finding(*flags):
        status = simulate(*TORCHPORT, "verify", *flags, *OPTIONS, "--report", report, program).returncode
        finding = next(iter(json.loads(report.read_text())["findings"]), {})
        found = finding.get("op"), finding.get("file"), finding.get("line")
        return finding if status == 3 and found == (CULPRITS[bug][0], str(program), line_of(bug, program)) else {}

    finding = first_finding("--all")
    return finding.get("trigger"), {
        "all": bool(finding),
        "sampled": bool(first_finding()),
        "matched": (finding.get("known_bug") or {}).get("id") == bug,
        "healed": simulate(*TORCHPORT, "run", "--heal", *OPTIONS, program).returncode == 0,
        "remembered": simulate(*TORCHPORT, "run", *OPTIONS, program).returncode == 0,
    }


def main():
    listed = subprocess.check_output([*TORCHPORT, "sim", "--list-bugs"], text=True)
    failures = 0
    for bug in sys.argv[1:] or [line.split()[0] for line in listed.splitlines()]:
        with tempfile.TemporaryDirectory() as folder:
            trigger, results = examine(bug, Path(folder))
        failures += not all(results.values())
        marks = " ".join(name if passed else f"NOT-{name}" for name, passed in results.items())
        print(f"{bug:<34}{marks}  [{trigger}]", flush=True)
    print(f"{failures} bugs fall short")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
