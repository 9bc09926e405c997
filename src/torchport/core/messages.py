"""torchport speaks on stderr only: stdout belongs to the program."""

import sys


def say(text: str) -> None:
    if sys.stderr is None:
        return
    try:
        print(f"torchport: {text}", file=sys.stderr, flush=True)
    except (OSError, ValueError):  # a closed or full stderr must not end the user's run
        return
