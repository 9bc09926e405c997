"""Dispatch modes that choose by the op or the device: a program's own, selective checkpointing and the FLOP counter."""

from __future__ import annotations

import functools
import threading
from types import MethodType, ModuleType
from typing import Any

import torch

from torchport.compat.kernels import Kernels, dispatch_key, registered
from torchport.compat.patching import Function, wrap
from torchport.compat.private_attributes import plain_mode_base, run_kernel
from torchport.compat.private_names import (
    DispatchKey,
    TorchDispatchMode,
    _get_dispatch_stack_at,
    _len_torch_dispatch_stack,
)
from torchport.compat.schemas import Op, find_op
from torchport.redirect.context import Redirect

_CHECKPOINTS, _FLOP_COUNTER = "torch.utils.checkpoint", "torch.utils.flop_counter"
# CUDA computes these from other ops, and so does the CPU. mps has kernels for them.
_COMPOSITES = ("aten::linear", "aten::max_pool2d")


def install(redirect: Redirect) -> None:
    if redirect.runtime.translates and redirect.written_for == "cuda":
        wrap(redirect.ledger, TorchDispatchMode, "__enter__", _Modes(redirect).entering)
        redirect.runtime.on_import(_FLOP_COUNTER, functools.partial(_count_attention, redirect))


class _Modes:
    def __init__(self, redirect: Redirect) -> None:
        self._redirect, self._truthful = redirect, redirect.runtime.truthful
        self._has_kernels, self._installing = False, threading.Lock()
        self._row = redirect.events.substitution(
            "the ops that a dispatch mode sees", f"those of {redirect.real}, not of cuda", "differs", "dispatch-mode"
        )

    def _expects_cuda(self, mode: Any) -> bool:
        return type(mode).__module__ in (_CHECKPOINTS, _FLOP_COUNTER) or self._is_programs(mode)

    def _is_programs(self, mode: Any) -> bool:
        """torch's sharding is shown CUDA too, but its modes are written for any device."""
        home = type(mode).__module__
        return not home.startswith("torch.") and not self._truthful[home]

    def entering(self, enter: Function) -> Function:
        def enter_mode(mode: Any) -> Any:
            if self._expects_cuda(mode):
                self._decompose()
                if type(mode).__module__ != _CHECKPOINTS:  # its results are the same whichever ops it saves
                    self._row.hit()
                if self._is_programs(mode) and not self._redirect.backend.is_host:
                    self._name_the_gpu(mode)
            return enter(mode)

        return enter_mode

    def _decompose(self) -> None:
        with self._installing:
            if not self._has_kernels:
                self._has_kernels = True
                kernels, key = Kernels(self._redirect.ledger), dispatch_key(self._redirect.runtime.device)
                for name in registered(key).intersection(_COMPOSITES):
                    kernels.put_in_front(name, f"Autograd{key}", functools.partial(self._decomposing, find_op(name)))

    def _decomposing(self, op: Op, present: Function) -> Function:
        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            depth = _len_torch_dispatch_stack()
            if depth and any(self._expects_cuda(_get_dispatch_stack_at(place)) for place in range(depth)):
                return run_kernel(op, DispatchKey.CompositeImplicitAutograd, args, kwargs)
            return present(keys, *args, **kwargs)

        return kernel

    def _name_the_gpu(self, mode: Any) -> None:
        """An op's `device` must equal the `.device` of the tensors there. The ops that the mode calls get it back."""
        handle, redirect = type(mode).__torch_dispatch__, self._redirect
        if isinstance(handle, MethodType) or "__torch_dispatch__" in vars(mode):
            return

        def dispatch(self: Any, op: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if not kwargs or getattr(kwargs.get("device"), "type", None) != redirect.real or redirect.names.retired:
                return handle(self, op, types, args, kwargs)
            with _translating_mode()(redirect):
                return handle(self, op, types, args, {**kwargs, "device": redirect.locations.gpu})

        vars(mode)["__torch_dispatch__"] = MethodType(dispatch, mode)


@functools.cache
def _translating_mode() -> Any:
    class Translating(plain_mode_base()):  # type: ignore[misc]
        def __init__(self, redirect: Redirect) -> None:
            super().__init__()
            self._names = redirect.names

        def __torch_dispatch__(self, op: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if kwargs and (real := self._names[kwargs.get("device")]) is not None:
                kwargs = {**kwargs, "device": torch.device(real.type, 0)}
            return op(*args, **(kwargs or {}))

    return Translating


def _count_attention(redirect: Redirect, counter: ModuleType) -> None:
    """The counter knows only CUDA's fused attention, and counts nothing for an op that it does not know."""
    aten, formulas = torch.ops.aten, counter.flop_registry

    def forward(query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> int:
        return 2 * query.shape[:-1].numel() * key.size(-2) * (query.size(-1) + value.size(-1))

    def backward(grad: Any, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> int:
        return 2 * query.shape[:-1].numel() * key.size(-2) * (3 * query.size(-1) + 2 * value.size(-1))

    for op, formula in {
        aten._scaled_dot_product_attention_math_for_mps: forward,
        aten._scaled_dot_product_flash_attention_for_cpu: forward,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: backward,
    }.items():
        if op not in formulas:
            redirect.ledger.set_item(formulas, op, formula)
