"""Collectives on a device that gloo cannot reach: each runs on host copies of its tensors."""

from __future__ import annotations

import threading
import time
from typing import Any

import torch
import torch.distributed as dist

from torchport.compat.private_attributes import schema_of
from torchport.compat.private_names import (
    _create_work_from_future,
    _destroy,
    _dispatch_get_registrations_for_dispatch_key,
    tree_map_only,
)
from torchport.redirect.context import Redirect
from torchport.redirect.trees import tensors_in

_RECEIVES = ("recv_", "recv_any_source_")


def install(redirect: Redirect) -> None:
    key = redirect.real.upper()
    missing = set(_dispatch_get_registrations_for_dispatch_key("CPU")) - set(
        _dispatch_get_registrations_for_dispatch_key(key)
    )
    library = torch.library.Library("c10d", "IMPL")
    redirect.ledger.defer(lambda: _destroy(library))
    for name in sorted(name.removeprefix("c10d::") for name in missing if name.startswith("c10d::")):
        library.impl(name, _through_host(redirect, name), key)


def _through_host(redirect: Redirect, name: str) -> Any:
    op = getattr(torch.ops.c10d, name).default
    trip = redirect.substitution(f"c10d::{name}", "gloo, through host memory", "slower")
    returns_work = any("Work" in str(each.type) for each in schema_of(op).returns)

    def kernel(*args: Any) -> Any:
        started = time.perf_counter()
        host_args = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cpu().contiguous(), args)
        result = op(*host_args)
        if name == "send" or not returns_work:  # waiting for a send would deadlock two ranks that both send first
            trip.hit_line(time.perf_counter() - started)
            return result
        work = dist.Work.unbox(result[-1] if isinstance(result, tuple) else result)
        done: Any = torch.futures.Future()
        outputs = tensors_in(args[0])  # every collective writes its first argument

        def finish() -> None:
            work.wait()
            with torch.inference_mode():
                for output, on_host in zip(outputs, tensors_in(host_args[0]), strict=True):
                    output.copy_(on_host)
            done.set_result(outputs)

        if name in _RECEIVES:
            threading.Thread(target=_reporting_to, args=(done, finish), daemon=True).start()
        else:
            finish()
        trip.hit_line(time.perf_counter() - started)
        finished = _create_work_from_future(done).boxed()
        return (args[0], finished) if isinstance(result, tuple) else finished

    return kernel


def _reporting_to(done: Any, finish: Any) -> None:
    try:
        finish()
    except Exception as error:
        done.set_exception(error)
