"""Ops written in terms of other ops, so that they stay on the device."""

from typing import Any


def find_replacement(op: Any) -> Any:
    return None
