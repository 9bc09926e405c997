"""Every private torch name that torchport uses, one file an area.

Nothing outside this package spells one. A name that a torch release lacks raises `MissingInternalError`,
which `Runtime.feature` turns into a warning that switches off just that feature.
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
        for path in self.paths[alias].split():
            module, _, attributes = path.partition(":")
            *parents, name = attributes.split(".")
            try:
                owner = importlib.import_module(module)
                for parent in parents:
                    owner = getattr(owner, parent)
                getattr(owner, name)
            except (ImportError, AttributeError):
                continue
            return owner, name
        import torch

        wanted = self.paths[alias].split()[0].replace(":", ".")
        raise MissingInternalError(f"torch {torch.__version__} has no {wanted}. Upgrade torchport, or use torch 2.13.")
