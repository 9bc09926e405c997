"""Collectives on a device that gloo cannot reach. With several ranks, each runs on host copies of its tensors."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from torchport.compat.kernels import Kernels, dispatch_key, registered
from torchport.compat.patching import Function
from torchport.compat.private_attributes import schema_of
from torchport.compat.schemas import find_op, map_tensors, signature_of, tensors_in
from torchport.core.events import Events
from torchport.core.runtime import Runtime
from torchport.host import RoundTrip
from torchport.redirect.distributed import work as handles

_RECEIVES = ("c10d::recv_", "c10d::recv_any_source_")
_SEND = "c10d::send"


def install(runtime: Runtime) -> None:
    key, kernels = dispatch_key(runtime.device), Kernels(runtime.ledger)
    for name in sorted(registered("CPU") - registered(key)):
        if name.startswith("c10d::"):
            kernels.add(name, key, _kernel(runtime.events, name))


def _kernel(events: Events, name: str) -> Function:
    op, row = find_op(name), events.substitution(name, "gloo, through host memory", "slower", "collective")
    returns = [str(each.type) for each in schema_of(op).returns]
    has_work = any("Work" in each for each in returns)
    is_collective = has_work and name not in (_SEND, *_RECEIVES)

    def returning(args: tuple[Any, ...], work: dist.Work) -> Any:
        return (args[0], work.boxed()) if len(returns) > 1 else work.boxed()

    def kernel(*args: Any) -> Any:
        outputs = list(tensors_in(args[0]))  # every collective writes its first argument
        written = map_tensors(_uncounted, args[0])
        if is_collective and _serve_one_rank(signature_of(op).bind(args, {}), written, args[1]):
            return returning(args, handles.finished(outputs))
        # The inputs get copies of their own: gloo would overwrite one that is also the output while it is being sent.
        trip = RoundTrip(_to_host)
        result = op(trip.down(written), *map_tensors(_to_host, args[1:]))
        if name == _SEND or not has_work:  # waiting would deadlock two ranks that both send first
            trip.record(row)
            return result
        work = dist.Work.unbox(result[-1] if len(returns) > 1 else result)

        def finish() -> None:
            work.wait()
            with torch.inference_mode():
                trip.write_back(written)

        if is_collective:
            finish()
        trip.record(row)
        return returning(args, handles.finished(outputs) if is_collective else handles.in_background(finish, outputs))

    return kernel


def _serve_one_rank(named: dict[str, Any], written: Any, read: Any) -> bool:
    """Among one rank, each output is its input. A call that does not fit is left to gloo, which names the mistake."""
    if dist.ProcessGroup.unbox(named["process_group"]).size() != 1 or named.get("root_rank"):
        return False
    outputs, inputs = list(tensors_in(written)), list(tensors_in(read))
    if not inputs:  # it works in place
        return True
    if [(each.numel(), each.dtype) for each in outputs] != [(each.numel(), each.dtype) for each in inputs]:
        return False
    for sizes, tensor in ((named.get("output_split_sizes"), outputs[0]), (named.get("input_split_sizes"), inputs[0])):
        if sizes and tuple(sizes) != tensor.shape[:1]:
            return False
    with torch.inference_mode():
        for output, given in zip(outputs, inputs, strict=True):
            output.copy_(given.reshape(output.shape))
    return True


def _uncounted(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory. Autograd does not count what a collective writes as a change, and FSDP relies on that."""
    return tensor if tensor.is_sparse else tensor.data


def _to_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu().contiguous()
