"""Asking for Metal's devices in a process of its own, because the asking starts Metal."""

from __future__ import annotations

import functools
import os
import platform
import subprocess
import sys

from torchport.core.releases import release_of

FRAMEWORKS = "/System/Library/Frameworks"
FOUND_VARIABLE = "_TORCHPORT_FOUND_METAL"  # by a parent, so that its workers need not each ask again
_SECONDS = 10
# torch finds its device with the same call. Importing torch would take a second.
_PROBE = """
import ctypes, sys
metal, foundation = map(ctypes.CDLL, sys.argv[1:])
metal.MTLCopyAllDevices.restype, foundation.CFArrayGetCount.restype = ctypes.c_void_p, ctypes.c_long
devices = metal.MTLCopyAllDevices()
sys.exit(0 if devices and foundation.CFArrayGetCount(ctypes.c_void_p(devices)) else 1)
"""


@functools.cache
def finds_metal(torch_version: str) -> bool:
    """True if there is a Metal device, on a macOS that this torch supports. False may also mean "cannot tell"."""
    libraries = [f"{FRAMEWORKS}/{name}.framework/{name}" for name in ("Metal", "CoreFoundation")]
    if not os.path.isdir(os.path.dirname(libraries[0])):
        return False
    oldest = (15, 0) if release_of(torch_version) >= (2, 15) else (14, 0)
    if release_of(platform.mac_ver()[0] or "0.0") < oldest:
        return False
    if FOUND_VARIABLE in os.environ:
        return True
    if not sys.executable or getattr(sys, "frozen", False):  # that would start the application again
        return False
    command = [sys.executable, "-I", "-S", "-c", _PROBE, *libraries]
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False
