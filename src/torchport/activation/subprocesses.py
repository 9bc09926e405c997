"""Editing the environment of each child that the program starts with `subprocess`."""

import os
import subprocess
from collections.abc import Callable
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime
from torchport.launch.environment import INTERNAL_PREFIX, add_boot_folder
from torchport.standins.nvml.monitoring import NvidiaSmi

_ARGUMENTS_BEFORE_ENV = 10


def install(runtime: Runtime) -> None:
    # Each is passed the child's command, and changes its environment in place.
    edits: list[Callable[[object, dict[str, str]], None]] = [_keep_under_torchport]
    if runtime.translates and runtime.written_for == "cuda" and os.name == "posix":
        nvidia_smi = NvidiaSmi(runtime)
        nvidia_smi.install()
        edits.append(nvidia_smi.edit_environment)

    def editing(original: Function) -> Function:
        def initialize(self: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
            if len(args) <= _ARGUMENTS_BEFORE_ENV:
                given = os.environ if kwargs.get("env") is None else kwargs["env"]
                kwargs["env"] = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
                for edit in edits:
                    edit(args[0] if args else kwargs.get("args"), kwargs["env"])
            original(self, *args, **kwargs)

        return initialize

    wrap(runtime.ledger, subprocess.Popen, "__init__", editing)


def _keep_under_torchport(command: object, environment: dict[str, str]) -> None:
    """An environment of the program's own making lacks our variables."""
    if ours := {name: value for name, value in os.environ.items() if name.startswith(INTERNAL_PREFIX)}:
        environment.update({**ours, **environment})
        add_boot_folder(environment)
