"""Triton's exceptions, for the programs that catch them."""

from torchport.core.errors import TorchportError as TritonError
from torchport.kernels.triton.engine.errors import CompilationError, CompileTimeAssertionFailure

__all__ = [
    "AutotunerError",
    "CompilationError",
    "CompileTimeAssertionFailure",
    "InterpreterError",
    "OutOfResources",
    "PTXASError",
    "TritonError",
]


class AutotunerError(TritonError):
    """No configuration is left to launch with."""


class InterpreterError(TritonError):
    """Never raised here."""


class OutOfResources(TritonError):
    """Never raised here: no block is too large for shared memory."""


class PTXASError(TritonError):
    """Never raised here."""
