"""A part of torchport that is installed as a unit, and what happens when this torch does not allow it."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple, NoReturn

from torchport.core.errors import LostFeatureError, MissingInternalError
from torchport.core.imports import locate
from torchport.core.ledger import Ledger
from torchport.core.releases import how_to_get_a_supported_torch


class Feature(NamedTuple):
    """Without a feature, programs go on only if the worst that can follow is an error or a slower route."""

    name: str
    required: bool = False  # any program could get a wrong result without it
    required_by: tuple[str, ...] = ()  # only programs that call one of these "module:function" could


def describe_failure(error: Exception) -> str:
    if isinstance(error, MissingInternalError):
        return error.problem
    version = sys.modules["torch"].__version__
    return f"with torch {version} it failed with {type(error).__name__}: {error}".partition("\n")[0]


def lost(feature: str, reason: str) -> LostFeatureError:
    return LostFeatureError(
        f"stopping, because results depend on {feature}, which is off: {reason}. {how_to_get_a_supported_torch()}"
    )


def stop_where_required(ledger: Ledger, feature: Feature, reason: str) -> None:
    """Raise now, or have the functions that need the lost feature raise."""

    def stop(*args: Any, **kwargs: Any) -> NoReturn:
        raise lost(feature.name, reason)

    if feature.required:
        stop()
    for path in feature.required_by:
        owner, name = locate(path) or stop()
        ledger.set(owner, name, stop)
