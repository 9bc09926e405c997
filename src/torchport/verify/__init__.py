"""Checking a device's results against the CPU."""

import sys
from types import ModuleType
from typing import Any

from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    pass


class _CallablePackage(ModuleType):
    """`torchport.verify` is both this package and the public context manager."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        from torchport.verify.session import verify

        return verify(*args, **kwargs)


sys.modules[__name__].__class__ = _CallablePackage
