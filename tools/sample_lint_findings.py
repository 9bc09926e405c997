"""Draw findings at random, to be labelled. docs/data/lint_labels.tsv holds the labelled draws.

python tools/sample_lint_findings.py [--size N] [--seed N] PACKAGE_FOLDER...
"""

import argparse
import os
import random
import sys

from torchport.lint.engine import lint


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=os.path.abspath)
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rows = sorted(
        (os.path.relpath(finding.file, os.path.dirname(folder)), finding.place.line, finding.column, finding.code)
        for folder in options.folders
        for finding in lint([folder], "2.13").findings
    )
    drawn = random.Random(options.seed).sample(rows, min(options.size, len(rows)))
    print(f"{len(drawn)} of {len(rows)} findings", file=sys.stderr)
    for row in sorted(drawn):
        print(*row, sep="\t")


if __name__ == "__main__":
    main()
