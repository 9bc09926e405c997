"""`torchport sim`: run a command on a simulated Mac."""

import os
import signal

from torchport.cli.parser import Parser
from torchport.core.errors import UsageError
from torchport.sim import bugs, environment, hazards
from torchport.sim.options import TORCH_PROFILES, Options


def _parser() -> Parser:
    parser = Parser(
        "sim",
        "Run a command on a simulated Mac: every Python process in it gets an mps device, with a Mac's gaps.",
        "%(prog)s [options] COMMAND [ARG...]\n       %(prog)s --list-bugs | --list-hazards",
    )
    profiles = ", ".join(TORCH_PROFILES)
    parser.add_argument(
        "--torch", metavar="X.Y", help=f"have the gaps of this release: {profiles} (default: installed)"
    )
    parser.add_argument("--macos", metavar="X.Y", help=f"have the limits of this macOS (default: {Options().macos})")
    parser.add_argument("--memory", metavar="SIZE", help="device memory, such as 8GB or 512MB (default: 16GB)")
    parser.add_argument(
        "--bug", metavar="ID", action="append", default=[], help="replay a real bug, or all; repeatable"
    )
    parser.add_argument("--list-bugs", action="store_true", help="list the bugs that can be replayed")
    parser.add_argument("--hazard", metavar="NAME", action="append", default=[], help="switch a hazard on; repeatable")
    parser.add_argument(
        "--no-hazard", metavar="NAME", action="append", default=[], help="switch a hazard off, or all; repeatable"
    )
    parser.add_argument("--list-hazards", action="store_true", help="list the hazards, and which are on by default")
    return parser


def main(argv: list[str]) -> int:
    parser = _parser()
    given, command = parser.parse_until_program(argv)
    options = Options.read(os.environ).updated(
        torch=given.torch,
        macos=given.macos,
        memory=given.memory,
        bugs=given.bug,
        hazards=given.hazard,
        no_hazards=given.no_hazard,
    )
    if given.list_bugs or given.list_hazards:
        print((bugs if given.list_bugs else hazards).listing())
        return 0
    if not command or not command[0]:
        parser.error("give a command to run, as in `torchport sim python train.py`")
    environment.enter(os.environ, options)
    for ignored_by_python in ("SIGPIPE", "SIGXFSZ"):  # the command would inherit that
        signal.signal(getattr(signal, ignored_by_python), signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        is_python = command[0].endswith(".py") or command[0][:2] in ("-m", "-c")
        next_step = f"Use `torchport sim python {command[0]} ...`" if is_python else "Check the name and your PATH"
        raise UsageError(f"cannot run {command[0]!r}: {error.strerror}. {next_step}.") from None
