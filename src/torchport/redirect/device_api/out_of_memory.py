"""CUDA's out-of-memory error, from any op.

mps and the CPU raise a plain RuntimeError, and `except` asks no class whether it matches. Wrapping every op would
slow them all, so the error is recognised as Python constructs it.
"""

from __future__ import annotations

import atexit
import re
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from typing import Any

import torch

from torchport.backends.mps.errors import ERRORS
from torchport.compat.constructors import with_native_constructor, wrap_direct_calls
from torchport.compat.patching import Function, wrap
from torchport.core.ledger import Ledger
from torchport.redirect.context import Redirect

_PREFIX = "CUDA out of memory. The real device said: "  # an error that passes through C++ may keep only its text
# A program's own error keeps its class, also if it quotes one of the device's or starts with the same plain words.
_START = r"(\[enforce fail at alloc_cpu.*Allocator: |(?!can't|Invalid buffer size: (?![\d.]+ [KMGT]i?B$)))"


def install(redirect: Redirect) -> None:
    if not redirect.runtime.translates or redirect.written_for != "cuda":
        return
    hook = Ledger()

    def withdraw_if_unsafe() -> None:
        if len(hook) and (subclass := with_native_constructor(RuntimeError)) is not None:
            hook.undo()
            redirect.events.substitution(
                "CUDA's out-of-memory error from any op",
                f"off, except in factories and moves: an extension's class {subclass.__name__} extends RuntimeError",
                "differs",
                "feature-off",
            ).hit()

    def checking_afterwards(load: Function) -> Function:
        def load_and_check(*args: Any) -> Any:
            try:
                return load(*args)
            finally:
                withdraw_if_unsafe()

        return load_and_check

    redirect.ledger.defer(undo := hook.undo)
    atexit.register(undo)  # the hook needs builtins, which Python clears before the last destructors run
    redirect.ledger.defer(lambda: atexit.unregister(undo))
    wrap_direct_calls(hook, RuntimeError, _recognizing_constructor())
    wrap(redirect.ledger, ExtensionFileLoader, "exec_module", checking_afterwards)
    withdraw_if_unsafe()


def _recognizing_constructor() -> Callable[..., BaseException]:
    pattern = rf"{re.escape(_PREFIX)}|{_START}({ERRORS['out-of-memory'].pattern})"
    match, out_of_memory = re.compile(pattern).match, torch.OutOfMemoryError

    class Rewording(out_of_memory):  # type: ignore[valid-type,misc]
        def __init__(self, said: str) -> None:
            self.__class__, self.args = out_of_memory, (_PREFIX + said.removeprefix(_PREFIX),)  # type: ignore[assignment]

    def construct(cls: type[RuntimeError], /, *args: Any, **kwargs: Any) -> BaseException:
        is_refusal = cls is RuntimeError and len(args) == 1 and type(args[0]) is str and match(args[0])
        return Exception.__new__(Rewording if is_refusal else cls, *args, **kwargs)

    return construct
