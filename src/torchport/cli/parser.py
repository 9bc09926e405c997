"""Argument parsing that the commands share."""

import argparse
from typing import NoReturn

from torchport.core.errors import UsageError


def _formatter(prog: str) -> argparse.HelpFormatter:
    return argparse.HelpFormatter(prog, width=100)


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, usage: str | None = None) -> None:
        super().__init__(f"torchport {command}", usage, description, formatter_class=_formatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def parse_until_program(self, argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
        """Parse our options. The first other word, `-m` or `-c` starts the program's own arguments."""
        end = 0
        while end < len(argv) and argv[end].startswith("-") and argv[end] not in ("-", "--"):
            if argv[end][:2] in ("-m", "-c"):
                break
            action = self._option_string_actions.get(argv[end])
            end += 2 if action is not None and action.nargs != 0 else 1
        program = argv[end:]
        return self.parse_args(argv[:end]), program[1:] if program[:1] == ["--"] else program
