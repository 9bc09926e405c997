"""CPU versions of ops that the CPU lacks, or computes from saved values that only its own forward pass gives.

A CPU version is called as the op is. It returns None for a result that has no meaning on the host.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torchport.host.mps_ops import cpu_version
from torchport.verification.checking.calls import Call, Op
from torchport.verification.checking.cpu_versions import attention, layers, recurrent
from torchport.verification.checking.cpu_versions.gradients import in_fresh_thread

_BY_CALL = {**attention.CPU_VERSIONS, **layers.CPU_VERSIONS, **recurrent.CPU_VERSIONS}
_USING_AUTOGRAD = ("lstm_mps_backward", "_scaled_dot_product_efficient_attention_backward")


def cpu_version_of(op: Op) -> Callable[..., Any] | None:
    own, shared = _BY_CALL.get(op.full_name), cpu_version(op.overload)
    if shared and op.family in _USING_AUTOGRAD:
        shared = functools.partial(in_fresh_thread, shared)
    if own is None:
        return shared

    def on_cpu(*args: Any, **kwargs: Any) -> Any:
        call = Call.bind(op, args, kwargs)
        if shared and op.full_name in attention.CPU_VERSIONS and not attention.has_cudas_shapes(call):
            return shared(*args, **kwargs)
        return own(call)

    return on_cpu
