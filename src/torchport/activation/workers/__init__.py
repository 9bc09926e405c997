"""Worker processes of a program that was written for Linux, on a system that spawns them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    # A spawned worker may import this package before torch, whose import then calls this function.
    from torchport.activation.workers import after_fork, context, linux_os, queue_size

    if not hasattr(os, "fork"):
        return
    if runtime.device.type == "mps":
        with runtime.feature("refusing the device in a forked process"):
            after_fork.refuse_started_device(runtime)
    if runtime.written_for == "cuda" and runtime.translates:
        linux_os.install(runtime)
        queue_size.install(runtime)
        context.install(runtime)
