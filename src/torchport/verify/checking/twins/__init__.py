"""Host twins of ops that the CPU lacks, or computes from saved values that only its own forward pass gives.

A twin is called as the op is. It returns None for a result that has no meaning on the host.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torchport.core.twins import host_twin
from torchport.verify.checking.calls import Call, Op
from torchport.verify.checking.twins import attention, layers, recurrent
from torchport.verify.checking.twins.gradients import in_fresh_thread

_BY_CALL = {**attention.TWINS, **layers.TWINS, **recurrent.TWINS}


def twin_of(op: Op) -> Callable[..., Any] | None:
    if own := _BY_CALL.get(op.full_name):
        return lambda *args, **kwargs: own(Call.bind(op, args, kwargs))
    shared = host_twin(op.overload)
    return functools.partial(in_fresh_thread, shared) if shared and op.family == "lstm_mps_backward" else shared
