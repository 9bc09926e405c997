"""torchport's exceptions. A message says what happened, where, and the next step."""

from torchport.core.callers import user_line
from torchport.core.releases import how_to_get_a_supported_torch


class TorchportError(RuntimeError):
    """Base of every error that torchport raises itself."""


class UsageError(TorchportError, ValueError):
    """Bad options, settings or paths. The command line prints it and exits with 2."""


class DeviceError(UsageError):
    """A device that is unknown, or that this machine lacks."""


class NotPortableError(TorchportError, NotImplementedError):
    """The program needs something that the real device cannot give."""


class MissingInternalError(TorchportError):
    """This torch release lacks a name that one feature relies on."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.problem}, which torchport needs here. {how_to_get_a_supported_torch()}"


class LostFeatureError(TorchportError):
    """A feature that results depend on could not be installed."""


def not_portable(problem: str, next_step: str) -> NotPortableError:
    """An error that names the user's line."""
    file, line = user_line()
    where = f" (at {file}:{line})" if file else ""
    return NotPortableError(f"torchport: {problem}{where}. {next_step}")
