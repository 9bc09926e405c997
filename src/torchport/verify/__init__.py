"""Checking a device's results against the CPU."""

import sys
from types import ModuleType
from typing import Any

from torchport.core.runtime import Runtime
from torchport.verify.healing import store


def install(runtime: Runtime) -> None:
    settings = runtime.settings
    if runtime.device.type == "cpu":
        if settings.verify != "off" or settings.heal:
            runtime.events.sections["verification"] = lambda: {"blind_spots": []}
        return
    # `verify` without --heal reports on the device as it is, not as cured.
    if (settings.verify == "off" or settings.heal) and store.may_exist():
        from torchport.verify.healing import kernels

        kernels.install(runtime)
    if settings.verify != "off" or settings.heal:
        from torchport.verify.verifier import Verifier

        verifier = Verifier(runtime.events, check_all=settings.verify == "all", heal=settings.heal)
        verifier.start(runtime.ledger)
        runtime.events.sections["verification"] = verifier.summary


class _CallablePackage(ModuleType):
    """`torchport.verify` is both this package and the public context manager."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        from torchport.verify.session import verify

        return verify(*args, **kwargs)


sys.modules[__name__].__class__ = _CallablePackage
