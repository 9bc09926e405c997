"""Connecting `nvidia-smi`, and a pynvml that is installed without its driver, to this process's memory figures."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torchport.core.runtime import Runtime
from torchport.launch import commands

_POPEN_ENV_POSITION = 9  # among the arguments after the command


def install(runtime: Runtime) -> None:
    runtime.on_import("pynvml", functools.partial(_back_real_pynvml, runtime))
    if os.name != "posix":
        return
    real_start, real_system, real_which = subprocess.Popen.__init__, os.system, shutil.which
    command = _Command(runtime)

    @functools.wraps(real_start)
    def start(self: Any, args: Any, *more: Any, **options: Any) -> None:
        words = args if isinstance(args, list | tuple) else [args]
        if len(more) <= _POPEN_ENV_POSITION and any(commands.COMMAND in str(word) for word in words):
            environment = os.environ if options.get("env") is None else options["env"]
            options["env"] = {**environment, **command.variables(environment.get("PATH", os.defpath))}
        real_start(self, args, *more, **options)

    @functools.wraps(real_system)
    def system(command_line: Any) -> int:
        if commands.COMMAND in str(command_line):
            variables = command.variables(os.environ.get("PATH", os.defpath))
            exports = "".join(f"export {name}={commands.quoted(value)}; " for name, value in variables.items())
            command_line = exports + os.fsdecode(command_line)
        return real_system(command_line)

    @functools.wraps(real_which)
    def which(*args: Any, **kwargs: Any) -> Any:
        # Installers and loggers take the command's presence to mean NVIDIA's driver and libraries.
        found = real_which(*args, **kwargs)
        return None if found and commands.is_ours(found) else found

    runtime.ledger.set(subprocess.Popen, "__init__", start)
    runtime.ledger.set(os, "system", system)
    runtime.ledger.set(shutil, "which", which)


class _Command:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def variables(self, path: str) -> dict[str, str]:
        """What a child needs in order to find the stand-in, and to report our memory: mps counts it by process."""
        import json

        from torchport.standins.nvml.readings import measure

        found = commands.find(path)
        if found and not commands.is_ours(found):
            return {}
        variables = {"PATH": path, commands.FIGURES_VARIABLE: json.dumps(measure())}
        if not found:  # as under `enable()`, where no launcher has made one
            commands.add_to_path(variables, self._folder)
        self._runtime.events.substitution(commands.COMMAND, "the real device's memory figures", "differs").hit()
        return variables

    @functools.cached_property
    def _folder(self) -> str:
        import tempfile

        folder = tempfile.TemporaryDirectory(prefix="torchport-")
        self._runtime.ledger.defer(folder.cleanup)
        return folder.name


def _back_real_pynvml(runtime: Runtime, real: ModuleType) -> None:
    """pynvml is pure Python, so it installs on a Mac too; what is absent there is the library that it loads."""
    if not hasattr(real, "NVMLError_LibraryNotFound"):
        return
    from torchport.core import optional_imports
    from torchport.standins.nvml import pynvml

    standing_in = False

    def initializer(original: Callable[..., Any]) -> Callable[..., Any]:
        def initialize(*args: Any) -> Any:
            nonlocal standing_in
            try:
                return original(*args)
            except real.NVMLError_LibraryNotFound:
                if optional_imports.is_guarded(sys._getframe(1), frozenset({"NVMLError", "NVMLError_LibraryNotFound"})):
                    raise
                standing_in = True

        return initialize

    def query(original: Callable[..., Any]) -> Callable[..., Any]:
        def answer(*args: Any, **kwargs: Any) -> Any:
            if not standing_in:
                return original(*args, **kwargs)
            try:
                return getattr(pynvml, original.__name__)(*args, **kwargs)
            except pynvml.NVMLError as error:
                raise real.NVMLError(error.value) from error

        return answer

    for name in pynvml.__all__:
        if name.startswith("nvml") and (original := getattr(real, name, None)):
            make = initializer if name.startswith("nvmlInit") else query
            runtime.ledger.set(real, name, functools.wraps(original)(make(original)))
