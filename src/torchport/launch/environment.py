"""The variables that make every Python process below this one call our hooks when it imports torch."""

import os
from collections.abc import MutableMapping

BOOT_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
HOOKS_VARIABLE = "_TORCHPORT_HOOKS"  # boot/sitecustomize.py spells it too
INTERNAL_PREFIX = "_TORCHPORT_"


def add_hook(environment: MutableMapping[str, str], hook: str, *, first: bool = False) -> None:
    """Have "module:function" called without arguments right after each `import torch`.

    A hook keeps its own settings in variables that start with `INTERNAL_PREFIX`.
    """
    hooks = [other for other in environment.get(HOOKS_VARIABLE, "").split() if other != hook]
    environment[HOOKS_VARIABLE] = " ".join([hook, *hooks] if first else [*hooks, hook])
    add_boot_folder(environment)


def add_boot_folder(environment: MutableMapping[str, str]) -> None:
    path = environment["PYTHONPATH"].split(os.pathsep) if environment.get("PYTHONPATH") else []
    environment["PYTHONPATH"] = os.pathsep.join([BOOT_FOLDER, *(entry for entry in path if entry != BOOT_FOLDER)])
