"""The dispatcher's CUDA key, for code that gets past the Python entry points."""

from __future__ import annotations

from typing import Any

import torch

from torchport.compat.devices import device_count
from torchport.compat.kernels import Kernels
from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import _dispatch_has_kernel_for_dispatch_key, current
from torchport.compat.schemas import Op, find_op
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if not redirect.emulates_cuda or redirect.written_for != "cuda":
        return
    _allocate_on_the_real_device(redirect)
    wrap(redirect.ledger, torch.library.Library, "impl", lambda register: _also_for_real_device(redirect, register))


def _allocate_on_the_real_device(redirect: Redirect) -> None:
    """Every factory ends in one of these two, also when called through `torch.ops` or from C++."""
    if device_count("cuda"):
        return  # torch's own code may be using that GPU
    kernels, locations = Kernels(redirect.ledger), redirect.locations

    def allocating(op: Op) -> Function:
        def allocate(*args: Any, device: torch.device, **kwargs: Any) -> torch.Tensor:
            return locations.mark(op(*args, device=redirect.names[device], **kwargs), locations.index)

        return allocate

    for name in ("aten::empty.memory_format", "aten::empty_strided"):
        kernels.replace(name, "CUDA", allocating(find_op(name)))


def _also_for_real_device(redirect: Redirect, register: Function) -> Function:
    """A custom op's Python kernels for CUDA serve the real device, unless the op has or gets its own for that."""
    real_keys = {f"{stage}CUDA": stage + redirect.real.upper() for stage in ("", "Autograd", "Autocast")}
    borrowed: dict[tuple[str, str], Kernels] = {}

    def impl(
        self: torch.library.Library, op_name: str | Op, fn: Function, dispatch_key: str = "", **options: Any
    ) -> None:
        name = op_name if isinstance(op_name, str) else op_name.name()
        name, key = name if "::" in name else f"{self.ns}::{name}", dispatch_key or self.dispatch_key
        real_key = real_keys.get(key, key)
        if (name, real_key) in borrowed:
            borrowed.pop((name, real_key)).close()
        register(self, op_name, fn, dispatch_key, **options)
        if (
            key in real_keys
            and not name.startswith("aten::")
            and not _dispatch_has_kernel_for_dispatch_key(name, real_key)
        ):
            with_keyset = options.get("with_keyset", False)
            if key == "AutocastCUDA":
                fn = _under_cuda_autocast(name, real_key, fn, with_keyset)
            borrowed[name, real_key] = Kernels(None)
            borrowed[name, real_key].add(name, real_key, fn, with_keyset=with_keyset)

    def give_back() -> None:
        while borrowed:
            borrowed.popitem()[1].close()

    redirect.ledger.defer(give_back)
    return impl


def _under_cuda_autocast(name: str, real_key: str, cast_and_call: Function, with_keyset: bool) -> Function:
    """The kernel switches CUDA's autocast off before it calls the op again, so the real device's must be off too."""

    def kernel(*args: Any, **kwargs: Any) -> Any:
        applies, keys = torch.is_autocast_enabled("cuda"), current("DispatchKeySet")
        with current("_ExcludeDispatchKeyGuard")(keys(getattr(current("DispatchKey"), real_key))):
            return cast_and_call(*args, **kwargs) if applies else find_op(name)(*args[with_keyset:], **kwargs)

    return kernel
