"""Calling DataParallel's replicas. Each has a thread, as on CUDA: some layers wait for the other replicas."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import torch

from torchport.compat.patching import Function


def call_replicas(modules: Sequence[Function], inputs: Any, keywords: Any, gpus: Sequence[int]) -> list[Any]:
    calls = list(zip(modules, inputs, keywords, gpus, strict=True))
    has_gradients, is_casting = torch.is_grad_enabled(), torch.is_autocast_enabled("cuda")
    results: list[Any] = [None] * len(calls)
    errors: dict[int, BaseException] = {}

    def call(place: int) -> None:
        module, args, kwargs, gpu = calls[place]
        try:
            # torch passes on that autocast is on, but not its dtype.
            with (
                torch.set_grad_enabled(has_gradients),
                torch.cuda.device(gpu),
                torch.autocast("cuda", enabled=is_casting),
            ):
                results[place] = module(*(args if isinstance(args, list | tuple) else (args,)), **kwargs)
        except BaseException as error:
            errors[place] = error

    if len(calls) == 1:
        call(0)
    else:
        threads = [threading.Thread(target=call, args=(place,)) for place in range(len(calls))]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    if errors:
        raise errors[min(errors)]
    return results
