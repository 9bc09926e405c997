"""Covering a child that is started with an environment of the program's own making."""

import os
import subprocess
from collections.abc import Callable
from typing import Any

from torchport.compat.patching import wrap
from torchport.core.runtime import Runtime
from torchport.launch.environment import INTERNAL_PREFIX, add_boot_folder

_ARGUMENTS_BEFORE_ENV = 10


def install(runtime: Runtime) -> None:
    def covering(initialize: Callable[..., None]) -> Callable[..., None]:
        def cover(self: Any, *args: Any, **kwargs: Any) -> None:
            ours = {name: value for name, value in os.environ.items() if name.startswith(INTERNAL_PREFIX)}
            if ours and len(args) <= _ARGUMENTS_BEFORE_ENV:
                given = os.environ if kwargs.get("env") is None else kwargs["env"]
                kwargs["env"] = {**ours, **{os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}}
                add_boot_folder(kwargs["env"])
            initialize(self, *args, **kwargs)

        return cover

    wrap(runtime.ledger, subprocess.Popen, "__init__", covering)
