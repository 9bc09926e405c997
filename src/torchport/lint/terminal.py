"""What `lint` and `fix` share on the command line."""

from __future__ import annotations

import argparse
import os
import sys
from collections import Counter

from torchport.core.errors import UsageError
from torchport.core.messages import say
from torchport.lint.engine import Outcome
from torchport.lint.formats import printable


def parse_with_paths(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="Python files, notebooks or folders")
    return parser.parse_args(argv) if "--" in argv else parser.parse_intermixed_args(argv)


def write_out(content: str | bytes) -> None:
    if isinstance(content, str):
        content = content.encode(sys.stdout.encoding or "utf-8", "backslashreplace")
    try:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries again as it exits
        if not isinstance(error, BrokenPipeError):
            raise UsageError(f"cannot write the output: {error.strerror}.") from None


def say_skipped(outcome: Outcome) -> None:
    for path, reason in outcome.skipped:
        say(printable(f"skipped {path}: {reason}."))


def left_to_run(outcome: Outcome) -> str:
    """A sentence on how many of the findings need no change to the source."""
    verdicts = Counter(finding.under_run.verdict for finding in outcome.findings)
    if not verdicts:
        return ""
    partly = f", and {verdicts['partly']} more in part" if verdicts["partly"] else ""
    return f" `torchport run` handles {verdicts['handled']} of them{partly}."


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
