"""The dispatcher's CUDA key, for code that gets past the Python entry points."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.devices import device_count
from torchport.compat.kernels import overriding_kernels
from torchport.compat.patching import wrap
from torchport.compat.private_names import _destroy, _dispatch_has_kernel_for_dispatch_key
from torchport.redirect.context import Redirect

Function = Callable[..., Any]


def install(redirect: Redirect) -> None:
    if redirect.real == "cuda" or redirect.written_for != "cuda":
        return
    _allocate_on_the_real_device(redirect)
    wrap(redirect.ledger, torch.library.Library, "impl", lambda register: _also_for_real_device(redirect, register))


def _allocate_on_the_real_device(redirect: Redirect) -> None:
    """Every factory ends in one of these two, also when called through `torch.ops` or from C++."""
    if device_count("cuda"):
        return  # torch's own code may be using that GPU
    library = torch.library.Library("aten", "IMPL")
    redirect.ledger.defer(lambda: _destroy(library))

    def allocating(op: Any) -> Function:
        def allocate(*args: Any, device: torch.device, **kwargs: Any) -> torch.Tensor:
            made = op(*args, device=redirect.names[device], **kwargs)
            return made if redirect.sides is None else redirect.sides.mark(made, True)

        return allocate

    for op in (torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default):
        with overriding_kernels():
            library.impl(op, allocating(op), "CUDA", allow_override=True)


def _also_for_real_device(redirect: Redirect, register: Function) -> Function:
    """A custom op's Python kernel for CUDA serves the real device, unless the op has or gets one for that."""
    real_key = redirect.real.upper()
    borrowed: dict[str, torch.library.Library] = {}

    def impl(self: Any, op_name: Any, fn: Function, dispatch_key: str = "", **options: Any) -> None:
        name = op_name if isinstance(op_name, str) else op_name.name()
        name, key = name if "::" in name else f"{self.ns}::{name}", dispatch_key or self.dispatch_key
        if key in (real_key, "CUDA") and name in borrowed:
            _destroy(borrowed.pop(name))
        register(self, op_name, fn, dispatch_key, **options)
        if (
            key == "CUDA"
            and not name.startswith("aten::")
            and not _dispatch_has_kernel_for_dispatch_key(name, real_key)
        ):
            borrowed[name] = torch.library.Library(name.partition("::")[0], "IMPL")
            register(borrowed[name], op_name, fn, real_key, **options)

    redirect.ledger.defer(lambda: [_destroy(library) for library in borrowed.values()])
    return impl
