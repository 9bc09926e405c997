"""The `platform` module's answers on a Mac, for the code that asks in order to choose mps.

Code that asks in order to pick a wheel, a compiler's flags or a library to load must still hear that this is Linux.
"""

from __future__ import annotations

import functools
import platform
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from torchport.core.callers import ModuleSet
from torchport.core.ledger import Ledger
from torchport.sim.machine import Machine
from torchport.sim.switch import while_on

# Remembered cures are filed under the system's name, which must not change with a hazard.
_ALWAYS_LINUX = ModuleSet(
    ("torch", "platform", "pip", "packaging", "setuptools", "distutils", "torchport.verification.healing")
)
_CHOOSES_MPS = re.compile(rb"(?<![a-z])mps(?![a-z])|apple.?silicon", re.IGNORECASE)
_BUILDS_OR_LOADS = re.compile(rb"\b(setuptools|distutils|cpp_extension|CDLL|LoadLibrary|dlopen|load_library)\b")


def _patch(machine: Machine, ledger: Ledger) -> None:
    def version() -> str:
        return "{}.{}".format(*machine.profile.macos)

    uname = platform.uname

    def uname_of_mac() -> Any:
        answer = platform.uname_result("Darwin", uname().node, uname().release, uname().version, "arm64")
        vars(answer)["processor"] = "arm"  # a cached property
        return answer

    answers: dict[str, Callable[[], Any]] = {
        "system": lambda: "Darwin",
        "machine": lambda: "arm64",
        "processor": lambda: "arm",
        "mac_ver": lambda: (version(), ("", "", ""), "arm64"),
        "platform": lambda: f"macOS-{version()}-arm64-arm-64bit",
        "uname": uname_of_mac,
    }
    for name, answer in answers.items():
        ledger.set(platform, name, _by_caller(getattr(platform, name), answer))


configure = while_on("platform", _patch)


def _by_caller(original: Callable[..., Any], answer: Callable[[], Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def ask(*args: Any, **kwargs: Any) -> Any:
        return answer() if _sees_a_mac(sys._getframe(1)) else original(*args, **kwargs)

    return ask


def _sees_a_mac(caller: FrameType) -> bool:
    module = caller.f_globals.get("__name__")
    return module not in _ALWAYS_LINUX and _is_about_mps(caller.f_code.co_filename, module == "__main__")


@functools.cache
def _is_about_mps(file: str, is_main: bool) -> bool:
    try:
        with open(file, "rb") as stream:
            source = stream.read()
    except OSError:  # -c, or a notebook's cell
        return is_main
    return (is_main or _CHOOSES_MPS.search(source) is not None) and _BUILDS_OR_LOADS.search(source) is None
