"""The kernels that C++ libraries register for CUDA's autocast and autograd. They have no CUDA code themselves."""

from __future__ import annotations

import ctypes
import importlib.machinery
import os
from typing import Any

import torch

from torchport.compat.kernels import registered
from torchport.compat.patching import Function, wrap
from torchport.core.imports import resolve
from torchport.redirect.context import Redirect
from torchport.redirect.registrations.borrowing import Borrowing, Registration

_NO_LIBRARY = 0  # C++ libraries are never unloaded


def install(redirect: Redirect, borrowing: Borrowing) -> None:
    may_have_more = True

    def look() -> None:
        nonlocal may_have_more
        may_have_more = False
        for key in ("AutocastCUDA", "AutogradCUDA"):
            for name in (each for each in registered(key) if not each.startswith("aten::")):
                known = borrowing.registrations.setdefault(name, [])
                if all(each.key != key for each in known):
                    known.append(Registration(key, _kernel(redirect, name, key), _NO_LIBRARY))
                    borrowing.borrow(name)

    def loading(load: Function, at_once: Function) -> Function:
        def load_and_note(*args: Any, **kwargs: Any) -> Any:
            nonlocal may_have_more
            loaded, may_have_more = load(*args, **kwargs), True
            if at_once(*args, **kwargs) or torch.is_autocast_enabled("cuda"):
                look()
            return loaded

        return load_and_note

    def entering(enter: Function) -> Function:
        def look_and_enter(block: Any) -> Any:
            if may_have_more and block.device == "cuda":
                look()
            return enter(block)

        return look_and_enter

    def watching_modules(create: Function) -> Function:
        """Programs import hundreds of extension modules, so looking after each would slow their start."""
        return loading(create, lambda loader, spec: links_torch(loader.path))

    wrap(redirect.ledger, type(torch.ops), "load_library", lambda load: loading(load, lambda *_, **__: True))
    wrap(redirect.ledger, importlib.machinery.ExtensionFileLoader, "create_module", watching_modules)
    wrap(redirect.ledger, torch.autocast, "__enter__", entering)


def links_torch(path: str) -> bool:
    """Of a library that is loaded. A symbol is looked up in those that it needs, too."""
    try:
        return hasattr(ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_LOCAL), "aoti_torch_device_type_cpu")
    except OSError:
        return False


def _kernel(redirect: Redirect, name: str, key: str) -> Function:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        native = torch.library.get_kernel(name, key).call_boxed
        if key == "AutogradCUDA":
            return native(keys, *args, **kwargs)
        return resolve(f"{__package__}.carriers:call_as_on_cuda")(redirect, native, args, kwargs)

    return kernel
