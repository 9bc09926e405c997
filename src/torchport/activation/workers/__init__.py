"""Worker processes of a program that was written for Linux, on a system that spawns them."""

from __future__ import annotations

import os

from torchport.activation.workers import after_fork, context, linux_os
from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    if not hasattr(os, "fork"):
        return
    if runtime.device.type == "mps":
        with runtime.feature("refusing the device in a forked process"):
            after_fork.refuse_started_device(runtime)
    if runtime.written_for == "cuda" and runtime.translates:
        linux_os.install(runtime)
        context.install(runtime)
