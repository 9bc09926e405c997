"""Deciding, for one op, between the device, the host, single precision and an error."""

from __future__ import annotations

import functools
from typing import Any

import torch

from torchport.backends.mps.errors import is_error
from torchport.compat.private_attributes import run_kernel
from torchport.compat.private_names import (
    DisableTorchFunction,
    DispatchKey,
    OpOverload,
    _dispatch_has_kernel_for_dispatch_key,
    _dispatch_tls_local_exclude_set,
    _dispatch_tls_local_include_set,
    _ForceDispatchKeyGuard,
    _RestorePythonTLSSnapshot,
)
from torchport.compat.program_kernels import PROGRAM_KERNELS
from torchport.compat.schemas import Op, map_tensors, signature_of, tensors_in
from torchport.core.errors import not_portable
from torchport.core.events import Substitution
from torchport.host import HOST
from torchport.host.mps_ops import cpu_version
from torchport.ops.dtypes.float64.doubles import SINGLE_OF
from torchport.ops.dtypes.float64.host_call import HostCalls
from torchport.ops.dtypes.float64.mode import Mode
from torchport.ops.dtypes.float64.tensor import is_familiar

aten = torch.ops.aten
_KEYS = DispatchKey


class Dispatcher:
    def __init__(self, device: torch.device, policy: str, record: Substitution, host_calls: HostCalls) -> None:
        self._kind, self._policy, self._record, self._host_calls = device.type, policy, record, host_calls
        # To other modes, such as verify's, an exact op is the device's own work, and a demoted one is a float32 op.
        self.mode = Mode(self.dispatch, beneath_others=policy == "exact")

    def dispatch(self, op: Op, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A handler starts with lazy conjugation and negation off, and kernels that use them inside would be wrong.
        excluded = (
            _dispatch_tls_local_exclude_set().remove(_KEYS.Conjugate).remove(_KEYS.Negative).remove(_KEYS.ZeroTensor)
        )
        with _ForceDispatchKeyGuard(_dispatch_tls_local_include_set(), excluded):
            if not isinstance(op, OpOverload) or not all(map(is_familiar, types)):
                return op(*args, **kwargs)
            with DisableTorchFunction():
                return self._choose(op, any(kind is not torch.Tensor for kind in types), args, kwargs)

    def _choose(self, op: Op, has_doubles: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if has_doubles and op is aten.linalg_svd.default and torch.is_grad_enabled():
            # Where mps has a kernel for this composite, autograd lets it pass unrecorded. Its parts must be recorded.
            with _RestorePythonTLSSnapshot():
                return self.mode.call(run_kernel, (op, _KEYS.CompositeImplicitAutograd, args, kwargs), {})
        if has_doubles and (kernel := PROGRAM_KERNELS.get(op.name())) is not None:
            return self.mode.call(kernel, args, kwargs)
        if (key := _composite_key(op)) is not None and (has_doubles or self._asks_for_double(op, args, kwargs)):
            return self.mode.call(run_kernel, (op, key, args, kwargs), {})
        if has_doubles:
            return self._host_calls.run(op, args, kwargs)
        if not self._asks_for_double(op, args, kwargs):
            try:
                return op(*args, **kwargs)
            except (TypeError, RuntimeError) as error:  # by promotion, or by the default dtype
                if not is_error(error, "float64"):
                    raise
            if key is not None:
                return self.mode.call(run_kernel, (op, key, args, kwargs), {})
        return self._serve_refused(op, args, kwargs)

    def _asks_for_double(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if kwargs.get("dtype") not in SINGLE_OF:
            return False
        if (device := kwargs.get("device")) is not None and device.type == self._kind:
            return True
        return any(tensor.device.type == self._kind for tensor in tensors_in(args))

    def _serve_refused(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        device = kwargs.get("device")
        stays_off_device = device.type != self._kind if device is not None else _writes_to_host(op, args)
        if self._policy == "exact" or stays_off_device:
            return self._host_calls.run(op, args, kwargs)
        if self._policy == "error":
            raise not_portable(
                f"{self._kind} has no float64 or complex128, and {signature_of(op).name} needs one",
                "Use float32 there, or run with --float64 exact (on the CPU) or --float64 demote (as float32).",
            )
        return self._demoted(op, args, kwargs)

    def _demoted(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._record.hit_line()
        narrowed = {name: _narrow(value) for name, value in kwargs.items()}
        try:
            return op(*map(_narrow, args), **narrowed)
        except (TypeError, RuntimeError) as error:  # no argument decides the dtype
            if not is_error(error, "float64"):
                raise
        return self._host_calls.run(op, args, kwargs, demote=True)


def _narrow(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return SINGLE_OF.get(value, value)
    return map_tensors(lambda each: each.to(SINGLE_OF.get(each.dtype, each.dtype)), value)


def _writes_to_host(op: Op, args: tuple[Any, ...]) -> bool:
    return op is aten.copy_.default and args[0].device == HOST


@functools.cache
def _composite_key(op: Op) -> Any:
    """The key of a kernel made of other ops, if those should be seen one by one rather than the op as a whole."""
    name = op.name()
    if cpu_version(op) is not None:
        return None
    if _dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd"):  # it arrives whole in inference mode
        return _KEYS.CompositeImplicitAutograd
    # `randn` and its like take no generator, but the ops that they call do.
    takes_no_generator = torch.Tag.nondeterministic_seeded in op.tags and "generator" not in signature_of(op).arguments
    if takes_no_generator and _dispatch_has_kernel_for_dispatch_key(name, "CompositeExplicitAutograd"):
        return _KEYS.CompositeExplicitAutograd
    return None
