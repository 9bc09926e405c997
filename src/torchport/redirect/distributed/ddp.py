"""DistributedDataParallel and SyncBatchNorm, which torch builds only for CUDA-like devices."""

from __future__ import annotations

import functools
import inspect
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import _BatchNorm, place
from torchport.redirect.context import Redirect
from torchport.redirect.distributed.data_parallel import move_all


def install(redirect: Redirect) -> None:
    if redirect.backend.has_collectives:
        return
    if dist.is_available():
        _cover_distributed_data_parallel(redirect)
        wrap(redirect.ledger, nn.SyncBatchNorm, "forward", _synchronizing)


def _cover_distributed_data_parallel(redirect: Redirect) -> None:
    names, sees_real_device = redirect.names, redirect.runtime.sees_real_device
    ddp = nn.parallel.DistributedDataParallel

    def starting(initialize: Function) -> Function:
        def start(self: Any, *args: Any, **kwargs: Any) -> None:
            call = inspect.signature(initialize).bind(self, *args, **kwargs)
            device_ids = call.arguments.pop("device_ids", None)
            call.arguments.pop("output_device", None)
            if device_ids and len(device_ids) > 1:
                raise ValueError("device_ids can only be None or contain a single element.")
            indices = [names.index_of(each, redirect.written_for) for each in device_ids or ()]
            initialize(*call.args, **call.kwargs)
            self._torchport_device_ids = indices or None

        return start

    def uploading(forward: Function) -> Function:
        def upload_and_forward(self: Any, *inputs: Any, **kwargs: Any) -> Any:
            if self._torchport_device_ids:
                inputs, kwargs = move_all(
                    (inputs, kwargs), torch.device(redirect.written_for, self._torchport_device_ids[0])
                )
            return forward(self, *inputs, **kwargs)

        return upload_and_forward

    def get_ids(self: Any) -> Any:
        return vars(self).get("device_ids" if sees_real_device(sys._getframe(1)) else "_torchport_device_ids")

    redirect.ledger.set(ddp, "_torchport_device_ids", None)
    redirect.ledger.set(ddp, "device_ids", property(get_ids, lambda self, ids: vars(self).update(device_ids=ids)))
    wrap(redirect.ledger, ddp, "__init__", starting)
    wrap(redirect.ledger, ddp, "forward", uploading)
    redirect.ledger.set(*place("DistributedDataParallel._passing_sync_batchnorm_handle"), lambda self, module: None)
    wrap(redirect.ledger, *place("DistributedDataParallel._check_comm_hook"), _allowing_bfloat16)


def _allowing_bfloat16(check: Function) -> Function:
    """torch knows its bfloat16 hooks by their names, and refuses them without NCCL. gloo reduces bfloat16 too."""

    def check_hook(self: Any, hook: Any) -> None:
        if getattr(hook, "__name__", "").startswith("bf16_compress"):
            hook = functools.update_wrapper(functools.partial(hook), hook)
            hook.__name__ = "compress"
        check(self, hook)

    return check_hook


def _synchronizing(forward: Function) -> Function:
    def normalize(self: nn.SyncBatchNorm, input: torch.Tensor) -> torch.Tensor:
        if not (self.training and dist.is_initialized()):
            return forward(self, input)
        if dist.get_world_size(self.process_group) == 1:
            return _BatchNorm.forward(self, input)
        from torchport.redirect.distributed.sync_batch_norm import normalize_over_ranks

        return normalize_over_ranks(self, input)

    return normalize
