"""Each torchvision model family's `model_urls`, as an attribute of this module named after the family."""

from __future__ import annotations

import functools
import importlib

_OLD_KEYS = {"inception_v3": "inception_v3_google"}


@functools.cache  # programs change entries, and read them later
def _urls_of(family: str) -> dict[str, str]:
    """The old tables held the weights that are now called IMAGENET1K_V1."""
    module = importlib.import_module(f"torchvision.models.{family}")
    names = [name for name in module.__all__ if name.endswith("_Weights")]
    tables = {name.removesuffix("_Weights").lower(): getattr(module, name) for name in names}
    return {
        _OLD_KEYS.get(model, model): table.IMAGENET1K_V1.url
        for model, table in tables.items()
        if hasattr(table, "IMAGENET1K_V1")
    }


def __getattr__(family: str) -> dict[str, str]:
    if family.startswith("_"):
        raise AttributeError(family)
    return _urls_of(family)
