"""Other ways to get a call's result. Each takes the call, leaves its effects, and returns what the op would."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from torchport.compat.private_names import decomposition_table
from torchport.compat.schemas import map_tensors
from torchport.core.events import Events
from torchport.gpus.random import host_generator
from torchport.verification.checking import canonical_results, memory, reference
from torchport.verification.checking.calls import Call, flatten
from torchport.verification.healing.store import CURES, Cure


def is_view(call: Call, name: str, tensor: Tensor) -> bool:
    """Strided, offset, or written while other elements lie beside it."""
    if tensor.layout != torch.strided or tensor.is_nested:
        return False
    has_neighbours = name in call.op.writes and tensor.untyped_storage().nbytes() > tensor.nbytes
    return has_neighbours or not memory.is_plain(tensor)


def _as_returned(call: Call, result: Any) -> Any:
    """An op that returns what it wrote returns those very arguments."""
    returned = [call.get(name) for name in call.op.returned]
    return result if not returned else returned[0] if len(returned) == 1 else tuple(returned)


def _written_pairs(call: Call, stand_in: Call) -> list[tuple[Tensor, Tensor]]:
    pairs = zip(call.leaves(), stand_in.leaves(), strict=True)
    return [(real, copy) for (name, real), (_, copy) in pairs if name in call.op.writes and real is not copy]


def blocking(call: Call) -> Any:
    return call.replace(non_blocking=False).run()


def contiguous(call: Call) -> Any:
    def plain(name: str, tensor: Tensor) -> Tensor:
        return tensor.new_empty(tensor.shape).copy_(tensor) if is_view(call, name, tensor) else tensor

    stand_in = call.map(plain)
    result = stand_in.run()
    for real, copy in _written_pairs(call, stand_in):
        (real if real.shape == copy.shape else real.resize_(copy.shape)).copy_(copy)
    return _as_returned(call, result)


def copied(call: Call) -> Any:
    return map_tensors(lambda tensor: torch.empty_like(tensor).copy_(tensor), call.run())


def has_decomposition(call: Call) -> bool:
    op = call.op
    return op.is_view or (not op.is_seeded and not _keeps_own_state(call) and op.overload in decomposition_table)


def decomposition(call: Call) -> Any:
    if call.op.is_view:
        return _strided_view(call)
    result = call.run(decomposition_table[call.op.overload]) if has_decomposition(call) else NotImplemented
    return on_cpu(call) if result is NotImplemented else _as_returned(call, result)


def _strided_view(call: Call) -> Any:
    """The view that the op gives of a tensor with no data, taken of the real one."""
    _, base = next(call.leaves())

    def without_data(_: str, tensor: Tensor) -> Tensor:
        whole = torch.empty(tensor.untyped_storage().nbytes() // tensor.element_size(), dtype=base.dtype, device="meta")
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    views = call.map(without_data).run()
    return map_tensors(lambda view: base.as_strided(view.shape, view.stride(), view.storage_offset()), views)


def _keeps_own_state(call: Call) -> bool:
    """Whether the device's backward pass needs results in the form that the device's own kernel gives them."""
    return (
        call.op.shared_results is not None
        or canonical_results.FORMS.get(call.op.family) is canonical_results.with_statistics
    )


def on_cpu(call: Call) -> Any:
    if call.dropout:  # only the device knows its masks
        return call.run()
    device = call.get("device") or call.device
    host = reference.for_host(call.map(lambda _, tensor: memory.to_host(tensor)))
    generator = host_generator(device, call.get("generator")) if call.is_random else None
    ran, result = _run_in_any_precision(host, generator)
    own = call.run() if _keeps_own_state(call) else None
    for real, values in _written_pairs(call, ran):
        memory.overwrite(real, values)
    if own is None:
        return _as_returned(
            call, None if call.op.returned else map_tensors(lambda t: memory.to_device(t, device), result)
        )
    for tensor, values in zip(flatten(own), flatten(result)[: call.op.shared_results], strict=False):
        if values is not None:
            memory.overwrite(tensor, values.reshape(tensor.shape))
    return own


def _run_in_any_precision(host: Call, generator: torch.Generator | None) -> tuple[Call, Any]:
    try:
        return reference.run_on_host(host, generator)
    except RuntimeError as error:
        dtypes = [tensor.dtype for _, tensor in host.leaves() if tensor.is_floating_point()]
        if not dtypes or not reference.is_lacking(error):
            raise
    ran, result = reference.run_on_host(reference.in_float64(host), generator)
    return ran, map_tensors(lambda tensor: tensor.to(dtypes[0]) if tensor.is_floating_point() else tensor, result)


METHODS: dict[str, Callable[[Call], Any]] = {
    "blocking": blocking,
    "contiguous": contiguous,
    "copy": copied,
    "decomposition": decomposition,
    "cpu": on_cpu,
}


def _is_in_scope(scope: str, call: Call) -> bool:
    if scope == "views":
        return any(is_view(call, name, tensor) for name, tensor in call.leaves())
    dtypes = {tensor.dtype for _, tensor in call.leaves()} | {dtype for _, dtype in call.leaves(torch.dtype)}
    return len(dtypes) > 1 if scope == "mixed" else dtypes != {torch.float32}


def cure_for(call: Call, known: Iterable[Cure]) -> Cure | None:
    """The surest of the cures that apply to this call."""
    fitting = []
    for cure in known:
        scopes = (*cure.only, "views") if cure.method == "contiguous" else cure.only
        is_needed = cure.method != "blocking" or call.get("non_blocking")
        if is_needed and all(_is_in_scope(scope, call) for scope in scopes):
            fitting.append(cure)
    if call.get("non_blocking") and any(cure.method == "blocking" for cure in fitting):
        call.arguments["non_blocking"] = False  # it holds together with whichever is chosen
    return max(fitting, key=lambda cure: list(CURES).index(cure.method), default=None)


def count_use(events: Events, cure: Cure) -> None:
    events.substitution(cure.op, f"cure: {cure.description}", "slower", "cure").hit()
