"""Hints to torch.compile that no result depends on."""

from __future__ import annotations

from typing import Any

from torchport.compat.private_attributes import never_compile
from torchport.core.errors import MissingInternalError


def rather_not_compile(function: Any) -> Any:
    """`never_compile` where this torch allows it, for a function that the compiler can only slow down."""
    try:
        return never_compile(function)
    except MissingInternalError:
        return function
