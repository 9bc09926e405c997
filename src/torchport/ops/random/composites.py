"""Ops whose code chooses by the device how to draw: dropout, attention and recurrent layers."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from torchport.compat.kernel_order import beneath_foremost
from torchport.compat.kernels import Kernels, dispatch_key, own_kernel
from torchport.compat.patching import Function
from torchport.compat.private_attributes import never_compile
from torchport.compat.private_names import DisableTorchFunction
from torchport.compat.schemas import find_op, signature_of
from torchport.core.runtime import Runtime
from torchport.ops.random.attention import attend
from torchport.ops.random.kernels import native_seed
from torchport.ops.random.source import DIVERGED, Source
from torchport.ops.split_attention.passes import is_traced

_RECURRENT = [f"aten::{cell}.{form}" for cell in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")]
_COMPOSITE = "CompositeImplicitAutograd"
_TRANSFORMS = "FuncTorchDynamicLayerFrontMode"  # torch.func has a `dropout` of its own


def install(runtime: Runtime, source: Source) -> None:
    kernels = Kernels(runtime.ledger)
    # Inference mode skips autograd's keys.
    keys = [f"{prefix}{key}" for key in {"CPU", dispatch_key(runtime.device)} for prefix in ("Autograd", "")]
    wanted = [("aten::dropout", key, _dropout) for key in (_COMPOSITE, _TRANSFORMS)]
    wanted += [("aten::scaled_dot_product_attention", key, _attention) for key in keys]
    wanted += [(name, key, functools.partial(_recurrent, name)) for name in _RECURRENT for key in keys]
    with beneath_foremost():
        # All are looked up first, because a kernel for a device hides the composite from that device's autograd key.
        present = [_present(name, key) for name, key, _ in wanted]
        for (name, key, make), kernel in zip(wanted, present, strict=True):
            kernels.replace(name, key, make(source, kernel), with_keyset=True)


def _present(name: str, key: str) -> Function:
    return own_kernel(name, key) or torch.library.get_kernel(name, "CPU" if key == _COMPOSITE else key).call_boxed


def _is_for_gpu(source: Source, tensor: Tensor) -> bool:
    with DisableTorchFunction():
        return source.streams.lent.generator is not None or source.is_on_gpu(tensor)


def _dropout(source: Source, present: Function) -> Function:
    @never_compile
    def kernel(keys: Any, tensor: Tensor, p: float, train: bool) -> Any:
        if train and 0 < p < 1 and _is_for_gpu(source, tensor):
            if not tensor.is_nested and tensor.layout == torch.strided:
                with DisableTorchFunction():
                    return torch.native_dropout(tensor, p, train)[0]
            source.unmatched("dropout of a nested or sparse tensor")
        return present(keys, tensor, p, train)

    return kernel


def _attention(source: Source, present: Function) -> Function:
    @never_compile
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 4 and args[4] > 0 and _is_for_gpu(source, args[0]):
            with DisableTorchFunction():
                if (result := attend(source, *args, **kwargs)) is not NotImplemented:
                    return result
            _leave_to_device(source, args[0], "dropout inside fused attention")
        return present(keys, *args, **kwargs)

    return kernel


def _recurrent(name: str, source: Source, present: Function) -> Function:
    signature = signature_of(find_op(name))

    @never_compile
    def kernel(keys: Any, /, *args: Any) -> Any:
        named = signature.bind(args, {})
        if named["train"] and named["dropout"] and named["num_layers"] > 1 and _is_for_gpu(source, args[0]):
            _leave_to_device(source, args[0], "dropout inside cuDNN's recurrent layers")
        return present(keys, *args)

    return kernel


def _leave_to_device(source: Source, tensor: Tensor, what: str) -> None:
    """The device's kernel may use its own generator. Seeded from CUDA's state, it repeats when that is restored."""
    source.unmatched(what, DIVERGED)
    if source.streams.real.type != "cpu" and not is_traced(tensor):
        source.streams.native().manual_seed(native_seed(source.streams.default.stream.take(4)))
