"""Collectives on a device that gloo cannot reach: each runs on host copies of its tensors."""

from __future__ import annotations

import threading
from typing import Any

import torch
import torch.distributed as dist

from torchport.compat.kernels import Kernels, dispatch_key, registered
from torchport.compat.patching import Function
from torchport.compat.private_attributes import schema_of
from torchport.compat.private_names import _create_work_from_future
from torchport.compat.schemas import find_op, map_tensors, tensors_in
from torchport.core.events import Events
from torchport.core.runtime import Runtime
from torchport.host import RoundTrip

_RECEIVES = ("c10d::recv_", "c10d::recv_any_source_")


def install(runtime: Runtime) -> None:
    key, kernels = dispatch_key(runtime.device), Kernels(runtime.ledger)
    for name in sorted(registered("CPU") - registered(key)):
        if name.startswith("c10d::"):
            kernels.add(name, key, _through_host(runtime.events, name))


def _through_host(events: Events, name: str) -> Function:
    op, row = find_op(name), events.substitution(name, "gloo, through host memory", "slower", "collective")
    returns_work = any("Work" in str(each.type) for each in schema_of(op).returns)

    def kernel(*args: Any) -> Any:
        # The inputs get copies of their own: gloo would overwrite one that is also the output while it is being sent.
        trip = RoundTrip(_to_host)
        result = op(trip.down(args[0]), *map_tensors(_to_host, args[1:]))
        if name == "c10d::send" or not returns_work:  # waiting would deadlock two ranks that both send first
            trip.record(row)
            return result
        work = dist.Work.unbox(result[-1] if isinstance(result, tuple) else result)
        done: Any = torch.futures.Future()
        outputs = list(tensors_in(args[0]))  # every collective writes its first argument

        def finish() -> None:
            work.wait()
            with torch.inference_mode():
                trip.write_back(outputs)
            done.set_result(outputs)

        if name in _RECEIVES:
            threading.Thread(target=_reporting_to, args=(done, finish), daemon=True).start()
        else:
            finish()
        trip.record(row)
        finished = _create_work_from_future(done).boxed()
        return (args[0], finished) if isinstance(result, tuple) else finished

    return kernel


def _to_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu().contiguous()


def _reporting_to(done: torch.futures.Future[Any], finish: Function) -> None:
    try:
        finish()
    except Exception as error:
        done.set_exception(error)
