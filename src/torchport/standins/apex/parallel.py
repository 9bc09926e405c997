"""`apex.parallel` as of apex 24.04, on `torch.distributed`."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from torchport.compat.private_attributes import after_backward, is_inside_backward_node
from torchport.compat.private_names import _BatchNorm, tree_leaves
from torchport.compat.schemas import tensors_in
from torchport.core.errors import not_portable
from torchport.standins import usage

__all__ = ["DistributedDataParallel", "Reducer", "SyncBatchNorm", "convert_syncbn_model", "create_syncbn_process_group"]

BUCKET_ELEMENTS = 10_000_000


@torch.no_grad()
def _in_buckets(collective: Callable[[Tensor], Tensor], tensors: Iterable[Tensor], size: int = BUCKET_ELEMENTS) -> None:
    """Replace the tensors' values by the collective's, which gets about `size` elements of one dtype at a time."""
    usage.count("apex.parallel", "torch.distributed's collectives")
    buckets: list[list[Tensor]] = []
    filled = 0
    for tensor in tensors:
        if not buckets or filled >= size or tensor.dtype != buckets[-1][0].dtype:
            buckets.append([])
            filled = 0
        buckets[-1].append(tensor)
        filled += tensor.numel()
    for bucket in buckets:
        flat = collective(torch.cat([each.flatten() for each in bucket]))
        for tensor, values in zip(bucket, flat.split([each.numel() for each in bucket]), strict=True):
            tensor.copy_(values.view(tensor.shape))


def _from_first_rank(flat: Tensor) -> Tensor:
    dist.broadcast(flat, 0)
    return flat


def _summed(flat: Tensor) -> Tensor:
    dist.all_reduce(flat)
    return flat


class Reducer:
    def __init__(self, module_or_grads_list: Any) -> None:
        self.module = module_or_grads_list if isinstance(module_or_grads_list, nn.Module) else None
        if self.module is None:
            self.grads = list(tensors_in(list(module_or_grads_list)))
        else:
            _in_buckets(_from_first_rank, self.module.parameters())

    def reduce(self) -> None:
        grads = self.grads if self.module is None else [each.grad for each in self.module.parameters()]
        _in_buckets(lambda flat: _summed(flat) / dist.get_world_size(), tensors_in(grads))


class DistributedDataParallel(nn.Module):
    """It reduces once, as a backward pass ends. So the options about overlapping that with the pass change nothing."""

    def __init__(
        self,
        module: nn.Module,
        message_size: int = BUCKET_ELEMENTS,
        delay_allreduce: bool = False,
        shared_param: Any = None,
        allreduce_trigger_params: Any = None,
        retain_allreduce_buffers: bool = False,
        allreduce_always_fp32: bool = False,
        num_allreduce_streams: int = 1,
        allreduce_communicators: Any = None,
        gradient_average: bool = True,
        gradient_predivide_factor: float = 1.0,
        gradient_average_split_factor: Any = None,
        prof: bool = False,
    ) -> None:
        super().__init__()
        refused = {
            "shared_param": shared_param,
            "retain_allreduce_buffers": retain_allreduce_buffers,
            "allreduce_communicators": allreduce_communicators,
            "gradient_average_split_factor": gradient_average_split_factor,
            "prof": prof,
        }
        if given := [name for name, value in refused.items() if value]:
            raise not_portable(f"the stand-in for apex's DistributedDataParallel has no {given[0]}", "Leave it out.")
        self.module, self.message_size, self.allreduce_always_fp32 = module, message_size, allreduce_always_fp32
        self.gradient_average, self.gradient_predivide_factor = gradient_average, gradient_predivide_factor
        self._reduces = True
        _in_buckets(_from_first_rank, module.parameters(), message_size)
        self._watch()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_queued": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._watch()

    def _watch(self) -> None:
        self._watched: set[int] = set()
        self._queued: weakref.ref[Any] | None = None  # the pass owns the callback, so a failed one takes it along
        self._has_gradients = False
        self._watch_new_parameters()

    def _watch_new_parameters(self) -> None:
        for parameter in self.module.parameters():
            if parameter.requires_grad and id(parameter) not in self._watched:
                self._watched.add(id(parameter))
                parameter.register_post_accumulate_grad_hook(self._on_gradient)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        self._watch_new_parameters()  # a program may unfreeze some
        outputs = self.module(*inputs, **kwargs)
        # Reentrant checkpointing runs passes inside the outermost one, which reaches the outputs before they start.
        for output in tree_leaves(outputs):
            if isinstance(output, Tensor) and output.grad_fn is not None:
                output.register_hook(self._queue)
        return outputs

    def enable_allreduce(self) -> None:
        self._reduces = True

    def disable_allreduce(self) -> None:
        self._reduces = False

    def _on_gradient(self, parameter: Tensor) -> None:
        if self._reduces:
            self._has_gradients = True
            self._queue(parameter)

    def _queue(self, _: Tensor) -> None:
        if self._queued is None or self._queued() is None:
            callback = functools.partial(self._end_pass)
            self._queued = weakref.ref(callback)
            after_backward(callback)

    def _end_pass(self) -> None:
        has_gradients, self._has_gradients, self._queued = self._has_gradients, False, None
        if not has_gradients:
            return
        if not self.gradient_average and is_inside_backward_node():  # averaging twice changes nothing, but summing does
            raise not_portable(
                "the stand-in for apex's DistributedDataParallel cannot sum gradients in a nested backward pass",
                "Pass use_reentrant=False to checkpoint, or leave gradient_average on.",
            )
        self._reduce()

    def _reduce(self) -> None:
        """A parameter that only some ranks used counts as having a zero gradient on the others."""
        parameters = [each for each in self.module.parameters() if each.requires_grad]
        has_gradient = [each.grad is not None for each in parameters]
        users = _summed(torch.tensor(has_gradient, dtype=torch.int32, device=parameters[0].device)).tolist()
        for parameter, count in zip(parameters, users, strict=True):
            if count and parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        _in_buckets(self._combined, tensors_in([each.grad for each in parameters]), self.message_size)

    def _combined(self, flat: Tensor) -> Tensor:
        total = _summed((flat.float() if self.allreduce_always_fp32 else flat) / self.gradient_predivide_factor)
        return total * (self.gradient_predivide_factor / dist.get_world_size()) if self.gradient_average else total


class SyncBatchNorm(nn.SyncBatchNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        channel_last: bool = False,
        fuse_relu: bool = False,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, process_group)
        self.channel_last, self.fuse_relu = channel_last, fuse_relu

    def forward(self, input: Tensor, z: Tensor | None = None) -> Tensor:
        usage.count("apex.parallel.SyncBatchNorm", "torch's SyncBatchNorm")
        channels = -1 if self.channel_last else 1
        out = super().forward(input.movedim(channels, 1)).movedim(1, channels)
        out = out if z is None else out + z
        return out.relu() if self.fuse_relu else out


def convert_syncbn_model(module: Any, process_group: Any = None, channel_last: bool = False) -> nn.Module:
    converted = module
    if isinstance(module, _BatchNorm):
        options = module.eps, module.momentum, module.affine, module.track_running_stats, process_group, channel_last
        converted = SyncBatchNorm(module.num_features, *options).train(module.training)
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            setattr(converted, name, getattr(module, name))
    for name, child in module.named_children():
        converted.add_module(name, convert_syncbn_model(child, process_group, channel_last))
    return converted


def create_syncbn_process_group(group_size: int) -> Any:
    return dist.new_subgroups(group_size)[0] if group_size else None
