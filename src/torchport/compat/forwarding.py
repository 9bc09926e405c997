"""Passing a Python kernel's arguments on to the next kernel, unchanged."""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch

from torchport.compat.lasting_kernels import LastingKernels
from torchport.compat.patching import Function
from torchport.compat.private_attributes import never_compile, run_kernel
from torchport.compat.private_names import DisableTorchFunction, DispatchKey
from torchport.compat.schemas import Op, signature_of


def forwarding(op: Op, kernel: Function) -> Function:
    """`kernel`, which takes the dispatch key set first, made to accept all that a Python kernel of `op` is given.

    Such a kernel gets the 2 of `x * 2` as a number. A tensor made from it would promote and round differently.
    """
    signature, tensor, allowing_numbers = signature_of(op), torch.Tensor, _NumberScope.instance().call
    positions = [position for position, name in enumerate(signature.arguments) if name in signature.tensors]

    @never_compile
    def forward(keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for position in positions:
            if position < len(args) and not isinstance(args[position], tensor):
                return allowing_numbers(functools.partial(kernel, keys, *args, **kwargs))
        return kernel(keys, *args, **kwargs)

    return forward


class _NumberScope:
    """torch takes numbers for tensors throughout a call of any op of `prims`, so this is such an op."""

    def __init__(self) -> None:
        self._thread, self._kernels = threading.local(), LastingKernels()
        self._kernels.define("prims::_torchport_allow_numbers", "() -> ()", self._run)
        self._op = torch.ops.prims._torchport_allow_numbers.default

    @classmethod
    def instance(cls) -> _NumberScope:
        """One for the process, because a thread may be inside it at `disable`."""
        with _DEFINING:
            return _the_scope()

    def call(self, function: Function) -> Any:
        self._thread.slot = function
        with DisableTorchFunction():
            run_kernel(self._op, DispatchKey.CompositeImplicitAutograd, (), {})
        return vars(self._thread).pop("slot")

    def _run(self) -> None:
        self._thread.slot = vars(self._thread).pop("slot")()


_DEFINING, _the_scope = threading.Lock(), functools.cache(_NumberScope)
