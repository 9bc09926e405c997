"""Connecting the `nvidia-smi` that a program starts to this process's memory figures."""

from __future__ import annotations

import functools
import json
import os
import shlex
import shutil
import tempfile
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime
from torchport.launch import commands


class NvidiaSmi:
    def __init__(self, runtime: Runtime) -> None:
        self._ledger, self._events = runtime.ledger, runtime.events

    def install(self) -> None:
        wrap(self._ledger, os, "system", self._exporting_variables)
        wrap(self._ledger, shutil, "which", _hiding_the_command)

    def edit_environment(self, command: object, environment: dict[str, str]) -> None:
        """For a child that `subprocess` starts."""
        words = command if isinstance(command, list | tuple) else [command]
        if any(commands.COMMAND in str(word) for word in words):
            environment.update(self._variables(environment.get("PATH", os.defpath)))

    def _exporting_variables(self, original: Function) -> Function:
        def system(command: Any) -> int:
            if commands.COMMAND in str(command):
                variables = self._variables(os.environ.get("PATH", os.defpath))
                exports = "".join(f"export {name}={shlex.quote(value)}; " for name, value in variables.items())
                command = exports + os.fsdecode(command)
            return original(command)

        return system

    def _variables(self, path: str) -> dict[str, str]:
        """What a child needs in order to find the stand-in, and to report our memory: mps counts it by process."""
        from torchport.standins.nvml.readings import measure

        found = commands.which(commands.COMMAND, path=path)
        if found and not commands.is_ours(found):
            return {}
        variables = {"PATH": path, commands.FIGURES_VARIABLE: json.dumps(measure())}
        if not found:  # as under `enable()`, where no launcher has made one
            commands.add_to_path(variables, self._folder)
        self._events.substitution(commands.COMMAND, "the real device's memory figures", "differs", "stand-in").hit()
        return variables

    @functools.cached_property
    def _folder(self) -> str:
        folder = tempfile.TemporaryDirectory(prefix="torchport-")
        self._ledger.defer(folder.cleanup)
        return folder.name


def _hiding_the_command(original: Function) -> Function:
    """Installers and loggers take the command's presence to mean NVIDIA's driver and libraries."""

    def which(*args: Any, **kwargs: Any) -> Any:
        found = original(*args, **kwargs)
        return None if found and commands.is_ours(found) else found

    return which
