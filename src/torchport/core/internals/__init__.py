"""Every private torch name that torchport uses, one file an area.

Nothing outside this package spells one. A name that a torch release lacks raises `MissingInternalError`,
which costs only the feature that needs the name; see `Runtime.feature`.
"""

from __future__ import annotations

import importlib
from typing import Any

from torchport.core.errors import MissingInternalError


class Internals:
    """Private names by alias, each given as "module:attribute.path" and looked up on first use.

    Several paths for one alias, separated by spaces, are tried in turn.
    """

    def __init__(self, **paths: str) -> None:
        self.paths = paths

    def __getattr__(self, alias: str) -> Any:
        if alias not in self.paths:
            raise AttributeError(alias)
        value = self.current(alias)
        setattr(self, alias, value)
        return value

    def current(self, alias: str) -> Any:
        """The value now. Attribute access keeps the first value seen, which is wrong for a name that is patched."""
        return getattr(*self.place(alias))

    def place(self, alias: str) -> tuple[Any, str]:
        """The owner and the attribute's name, for patching."""
        paths = self.paths[alias].split()
        for path in paths:
            if (found := locate(path)) is not None:
                return found
        raise missing_name(paths[0].replace(":", "."))


def locate(path: str) -> tuple[Any, str] | None:
    """The owner and the attribute's name for "module:attribute.path", if this release has it."""
    module, _, attributes = path.partition(":")
    *parents, name = attributes.split(".")
    try:
        owner = importlib.import_module(module)
        for parent in parents:
            owner = getattr(owner, parent)
        getattr(owner, name)
    except (ImportError, AttributeError):
        return None
    return owner, name


def missing_name(name: str) -> MissingInternalError:
    import torch

    return MissingInternalError(f"torch {torch.__version__} has no {name}")
