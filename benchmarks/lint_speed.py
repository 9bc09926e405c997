"""CPU time of `torchport lint` over a package, against `ast.parse` alone on the same files.

    python benchmarks/lint_speed.py [--rounds N] [PACKAGE_OR_FOLDER]

Both run as fresh processes, in turns. The target is a ratio of at most 2; the exit status is 1 above it.
"""

import argparse
import importlib.util
import pathlib
import resource
import statistics
import subprocess
import sys

PARSE = """
import ast, gc, pathlib, sys
if sys.argv[2] == "off":
    gc.disable()
for path in pathlib.Path(sys.argv[1]).rglob("*.py"):
    ast.parse(path.read_bytes())
"""


def cpu_seconds(*arguments):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if result.returncode > 1 or "Traceback" in result.stderr or "skipped" in result.stderr:
        sys.exit(result.stderr)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", nargs="?", default="transformers")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    folder = options.package
    if not pathlib.Path(folder).is_dir():
        (folder,) = importlib.util.find_spec(options.package).submodule_search_locations
    lines = sum(path.read_bytes().count(b"\n") for path in pathlib.Path(folder).rglob("*.py"))
    commands = {
        "ast.parse": ("-c", PARSE, folder, "on"),
        "ast.parse, collector off": ("-c", PARSE, folder, "off"),
        "torchport lint": ("-m", "torchport", "lint", folder),
    }
    rounds = [{name: cpu_seconds(*command) for name, command in commands.items()} for _ in range(options.rounds)]
    seconds = {name: statistics.median(times[name] for times in rounds) for name in commands}
    print(f"{options.package}: {lines:,} lines")
    for name, median in seconds.items():
        print(f"{name:<26}{median:6.1f} s   lint takes {seconds['torchport lint'] / median:.2f}x")
    return seconds["torchport lint"] > 2 * seconds["ast.parse"]


if __name__ == "__main__":
    sys.exit(main())
