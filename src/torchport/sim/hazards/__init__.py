"""What a Mac does to a program that CUDA does not. Each is named in data/hazards.json, and can be switched off.

A module here holds rules, which ask `profile.hazards`. It may also have `install(machine)`, which is called once, and
`configure(machine)`, which is called whenever the options change. Listing the hazards imports no torch.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from types import ModuleType

from torchport.sim.tables import hazard_catalog


def listing() -> str:
    hazards = hazard_catalog()
    width = max(map(len, hazards))
    rows = (
        f"{name:<{width}}  {'on ' if each['default'] else 'off'}  {each['effect']} {each['link']}".rstrip()
        for name, each in hazards.items()
    )
    return "\n".join(rows)


def modules() -> list[ModuleType]:
    return [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]


def steps(name: str) -> list[Callable[..., None]]:
    return [getattr(module, name) for module in modules() if hasattr(module, name)]
