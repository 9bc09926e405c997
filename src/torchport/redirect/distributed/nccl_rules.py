"""Where gloo refuses a call that NCCL takes, or gives another result, the call is rewritten for gloo.

Each rule stands in front of a method of `ProcessGroup`, and sees the arguments that `torch.distributed`'s functions
pass, with the options last. Callers in C++ make only calls that gloo takes as they are. Results are
written through `.data`, because autograd does not count what NCCL writes as a change.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ReduceOp

from torchport.compat.patching import Function, wrap
from torchport.compat.schemas import map_tensors, tensors_in
from torchport.core.ledger import Ledger
from torchport.gpus.locations import storage_of
from torchport.redirect.distributed.work import finished

Group = Any  # the methods' stubs differ between releases


def install(ledger: Ledger) -> None:
    for rule, names in _RULES.items():
        for name in names.split():
            if hasattr(dist.ProcessGroup, name):  # torch 2.13 renames several
                wrap(ledger, dist.ProcessGroup, name, functools.partial(_on_gloo, rule))


def _on_gloo(rule: Function, original: Function) -> Function:
    def method(group: Group, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or not args or not hasattr(args[-1], "timeout") or group.name() != "gloo":
            return original(group, *args, **kwargs)
        with torch.no_grad():
            return rule(functools.partial(original, group), group, *args)

    return method


def _all_reduce(start: Function, group: Group, tensors: list[Tensor], options: Any) -> Any:
    factor = _factor(group, options, tensors)
    if factor is not None:
        for tensor in tensors:
            tensor.data.mul_(factor)
    return _reducing(start, group, factor, options, tensors)


def _reduce(start: Function, group: Group, tensors: list[Tensor], options: Any) -> Any:
    """gloo leaves partial sums in the tensors of the other ranks, which NCCL does not touch."""
    if group.rank() != options.rootRank:
        tensors = [tensor.clone() for tensor in tensors]
    return _all_reduce(start, group, tensors, options)


def _reduce_scatter(start: Function, group: Group, outputs: Any, inputs: Any, options: Any) -> Any:
    factor = _factor(group, options, outputs)
    if factor is not None:
        inputs = map_tensors(lambda tensor: tensor * factor, inputs)
    if isinstance(inputs, Tensor):
        inputs = _as_concatenation(inputs, outputs, group.size())
        outputs = torch.atleast_1d(outputs.data)
    return _reducing(start, group, factor, options, outputs, inputs)


def _factor(group: Group, options: Any, tensors: Any) -> Any:
    """What NCCL multiplies each rank's part by before it sums. That keeps an average of halves from overflowing."""
    if options.reduceOp == ReduceOp.PREMUL_SUM:
        factor = options.reduceOp.__getstate__()[1]
        return factor.reshape(()) if isinstance(factor, Tensor) else factor
    if options.reduceOp == ReduceOp.AVG and all(each.is_floating_point() for each in tensors_in(tensors)):
        return 1 / group.size()
    return None


def _reducing(start: Function, group: Group, factor: Any, options: Any, outputs: Any, *inputs: Any) -> Any:
    if options.reduceOp == ReduceOp.SUM and all(each.dtype == torch.bool for each in tensors_in(outputs)):
        with _using(options, ReduceOp.MAX):  # gloo would add the bytes, and 2 is no valid flag
            return start(outputs, *inputs, options)
    if factor is None and options.reduceOp != ReduceOp.AVG:
        return start(outputs, *inputs, options)
    with _using(options, ReduceOp.SUM):
        work = start(outputs, *inputs, options)
    if factor is not None:
        return work
    work.wait()
    written = list(tensors_in(outputs))
    for tensor in written:
        tensor.data.div_(group.size(), rounding_mode=None if tensor.is_floating_point() else "trunc")
    return finished(written)


@contextmanager
def _using(options: Any, op: Any) -> Iterator[None]:
    asked, options.reduceOp = copy.copy(options.reduceOp), op
    try:
        yield
    finally:
        options.reduceOp = asked


def _as_concatenation(whole: Tensor, part: Tensor, ranks: int) -> Tensor:
    """NCCL takes a whole of any shape, such as a stack of the parts. gloo needs them joined along the first axis."""
    rows, *rest = part.shape or (1,)
    shape = (ranks * rows, *rest)
    fits = whole.numel() == ranks * part.numel() and whole.is_contiguous()
    return whole.view(shape) if fits and whole.shape != shape else whole


def _all_gather_single(start: Function, group: Group, output: Tensor, given: Tensor, options: Any) -> Any:
    return start(_as_concatenation(output.data, given, group.size()), given if given.dim() else given.view(1), options)


def _all_gather(start: Function, group: Group, outputs: Any, inputs: Any, options: Any) -> Any:
    """gloo needs parts of one shape."""
    parts, given = list(tensors_in(outputs)), list(tensors_in(inputs))
    fits = len(given) == 1 and len(parts) == group.size() and parts[group.rank()].numel() == given[0].numel()
    if not fits or all(each.shape == given[0].shape for each in parts):
        return start(outputs, inputs, options)
    return _exchange(group, parts, given * group.size(), options)


def _all_to_all(start: Function, group: Group, outputs: list[Tensor], inputs: list[Tensor], options: Any) -> Any:
    """gloo lacks this form, or in later releases needs parts of one size."""
    if not len(outputs) == len(inputs) == group.size():
        raise ValueError(f"all_to_all needs one input and one output for each of the {group.size()} ranks.")
    return _exchange(group, outputs, inputs, options)


def _exchange(group: Group, outputs: list[Tensor], inputs: list[Tensor], options: Any) -> dist.Work:
    """Send each input to its rank, and receive each output from its rank."""
    sizes, sent = [each.numel() for each in outputs], torch.cat([each.reshape(-1) for each in inputs])
    received, exchange_options = outputs[0].new_empty(sum(sizes)), dist.AllToAllOptions()
    exchange_options.timeout = options.timeout
    exchange = getattr(group, "all_to_all_single", None) or group.alltoall_base
    exchange(received, sent, sizes, [each.numel() for each in inputs], exchange_options).wait()
    for output, part in zip(outputs, received.split(sizes), strict=True):
        output.data.copy_(part.view(output.shape))
    return finished(outputs)


def _all_to_all_single(start: Function, group: Group, output: Tensor, given: Tensor, *rest: Any) -> Any:
    """gloo would overwrite an input that is also the output while it is being sent."""
    may_overlap = type(given) is not Tensor or storage_of(output) is storage_of(given)
    return start(output, given.clone() if may_overlap else given, *rest)


_RULES: dict[Function, str] = {
    _all_reduce: "allreduce allreduce_coalesced",
    _reduce: "reduce",
    _reduce_scatter: """
        reduce_scatter reduce_scatter_single reduce_scatter_single_coalesced
        _reduce_scatter_base reduce_scatter_tensor_coalesced
    """,
    _all_gather: "allgather",
    _all_gather_single: "all_gather_single _allgather_base",
    _all_to_all: "alltoall",
    _all_to_all_single: "all_to_all_single alltoall_base",
}
