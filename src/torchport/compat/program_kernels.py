"""The Python kernels that a program has registered for CUDA, for the code that runs an op without the dispatcher."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# By "namespace::name.overload". Each takes the op's arguments. Filled, and emptied, by redirect/registrations.
PROGRAM_KERNELS: dict[str, Callable[..., Any]] = {}
