"""The command line. Each command is a module here with `main(argv) -> exit status`."""

import importlib
import sys

from torchport import __version__
from torchport.core.errors import TorchportError, UsageError
from torchport.core.messages import say

COMMANDS = {
    "install": "install a CUDA project's requirements on this machine",
    "run": "run a program written for CUDA (or mps) on the device that this machine has",
    "verify": "run a program and check the device's results against the CPU",
    "doctor": "check this machine for missing ops and known bugs",
    "cures": "list or clear the cures that --heal remembered",
    "sim": "run a command on a simulated Mac",
    "lint": "find code that only works on one device",
    "fix": "rewrite such code in portable PyTorch",
}


def _usage() -> str:
    rows = "".join(f"  {name:<9}{purpose}\n" for name, purpose in COMMANDS.items())
    return f"usage: torchport COMMAND ...\n\n{rows}\n`torchport COMMAND --help` lists a command's options."


def main(argv: list[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if argv is None else argv) or [""]
    if command in ("-h", "--help", "--version"):
        print(f"torchport {__version__}" if command == "--version" else _usage())
        return 0
    try:
        if command not in COMMANDS:
            raise UsageError(f"unknown command {command!r}.\n{_usage()}" if command else _usage())
        return importlib.import_module(f"torchport.cli.{command}").main(rest)
    except TorchportError as error:
        say(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
