"""Other projects' own tests under plain python and under `torchport run`. Prints each test whose outcome differs."""

import argparse
import os
import subprocess
import sys
import tarfile
import xml.etree.ElementTree as ElementTree
from pathlib import Path

WORK = Path(__file__).parents[1] / "build" / "invisibility"
PIP = [sys.executable, "-m", "pip", "-q"]
# Name -> (release, what its tests also import, pytest's arguments, variables).
PROJECTS = {
    "einops": ("0.8.2", [], ["einops/tests"], {"EINOPS_TEST_BACKENDS": "numpy,torch"}),
    "skorch": (
        "1.2.0",
        ["flaky", "tabulate", "fire", "termcolor"],
        # The files left out test other libraries' integrations, and need a model hub or those libraries.
        ["skorch/tests", *(f"--ignore=skorch/tests/{name}" for name in ("llm", "test_hf.py", "test_probabilistic.py"))],
        {},
    ),
}


def fetch(name, release, helpers):
    folder = WORK / f"{name}-{release}"
    if not folder.exists():
        subprocess.run(
            [*PIP, "download", "--no-deps", "--no-binary", name, "-d", WORK, f"{name}=={release}"], check=True
        )
        with tarfile.open(f"{folder}.tar.gz") as archive:
            archive.extractall(WORK, filter="data")
        if helpers:
            subprocess.run([*PIP, "install", "--no-deps", "--target", WORK / "helpers", *helpers], check=True)
    return folder


def outcomes(folder, label, launcher, arguments, variables):
    results = folder / f"{label}.xml"
    options = ["-q", "-c", os.devnull, f"--rootdir={folder}", "-p", "no:cacheprovider", f"--junitxml={results}"]
    environment = {**os.environ, **variables, "PYTHONPATH": str(WORK / "helpers")}
    with open(folder / f"{label}.log", "w") as log:
        command = [*launcher, "-m", "pytest", "--continue-on-collection-errors", *options, *arguments]
        subprocess.run(command, cwd=folder, env=environment, stdout=log, stderr=subprocess.STDOUT)
    return {
        f"{case.get('classname')}::{case.get('name')}": next((part.tag for part in case), "passed")
        for case in ElementTree.parse(results).iter("testcase")
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="sim")
    parser.add_argument("projects", nargs="*", default=list(PROJECTS))
    options = parser.parse_args()
    broken = 0
    for name in options.projects:
        release, helpers, *how = PROJECTS[name]
        folder = fetch(name, release, helpers)
        plain = outcomes(folder, "plain", [sys.executable], *how)
        ported = outcomes(
            folder, "ported", [sys.executable, "-m", "torchport", "run", "--device", options.device], *how
        )
        changed = {test: outcome for test, outcome in ported.items() if plain.get(test, "absent") != outcome}
        for test, outcome in changed.items():
            print(f"{plain.get(test, 'absent')} -> {outcome}: {test}")
        passed = [test for test, outcome in plain.items() if outcome == "passed"]
        kept = sum(ported.get(test) == "passed" for test in passed)
        print(
            f"{name} {release}: {kept} of the {len(passed)} tests that pass under python pass under torchport",
            flush=True,
        )
        broken += len(passed) - kept if passed else 1
    return int(broken > 0)


if __name__ == "__main__":
    sys.exit(main())
