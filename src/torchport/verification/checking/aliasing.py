"""Whether a call's results share memory exactly where its schema says that they do."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torchport.compat.schemas import tensors_in
from torchport.host import HOST
from torchport.verification.checking import families, reference
from torchport.verification.checking.calls import Call, flatten
from torchport.verification.checking.memory import span
from torchport.verification.checking.verdicts import Verdict, wrong

MAX_MARKED = 2**28  # bytes


def _is_dense(value: Any) -> bool:
    return type(value) in (Tensor, torch.nn.Parameter) and value.layout == torch.strided and not value.is_nested


def is_true_view(args: tuple[Any, ...], result: Any) -> bool:
    """Whether what a view op returned lies in its first argument's memory. Quick enough for every call."""
    if not args or not _is_dense(args[0]):
        return True
    storage = args[0].untyped_storage()
    views = result if isinstance(result, list | tuple) else (result,)
    return all(not _is_dense(each) or each.untyped_storage() is storage or not each.numel() for each in views)


def byte_range(tensor: Tensor) -> tuple[int, int]:
    start = int(tensor.storage_offset()) * tensor.element_size()
    return start, start + span(tensor.shape, tensor.stride()) * tensor.element_size()


def overlap(one: Tensor, other: Tensor) -> bool:
    """A kernel may cut several results out of one allocation, also interleaved."""
    if one.device != other.device or one.untyped_storage().data_ptr() != other.untyped_storage().data_ptr():
        return False
    starts, stops = zip(byte_range(one), byte_range(other), strict=True)
    if max(starts) >= min(stops) or max(stops) - min(starts) > MAX_MARKED:
        return False
    marks = torch.zeros(max(stops) - min(starts), dtype=torch.bool, device=HOST)

    def bytes_of(tensor: Tensor, start: int) -> Tensor:
        size = tensor.element_size()
        shape = [length if step else 1 for length, step in zip(tensor.shape, tensor.stride(), strict=True)]
        return marks.as_strided([*shape, size], [*(step * size for step in tensor.stride()), 1], start - min(starts))

    bytes_of(one, starts[0]).fill_(True)
    return bool(bytes_of(other, starts[1]).any())


def _shared(call: Call, results: list[Any]) -> Iterator[tuple[int, str]]:
    """Each result that shares memory, with what it shares it."""
    new = [(place, each) for place, each in enumerate(results) if isinstance(each, Tensor) and each.numel()]
    for place, result in new:
        if any(step == 0 and length > 1 for length, step in zip(result.shape, result.stride(), strict=True)):
            yield place, "itself: its elements overlap"
    tensors = [*((f"`{name}`", each) for name, each in call.leaves()), *((place, each) for place, each in new)]
    by_address: dict[int, list[tuple[Any, Tensor]]] = {}
    for name, tensor in tensors:
        by_address.setdefault(tensor.untyped_storage().data_ptr(), []).append((name, tensor))
    for address, group in by_address.items():
        for (name, one), (place, result) in itertools.combinations(group if address else [], 2):
            # Both biases of a recurrent layer have the same gradient.
            is_exempt = isinstance(name, int) and call.op.family in families.RECURRENT
            if isinstance(place, int) and not is_exempt and overlap(one, result):
                yield place, name if isinstance(name, str) else f"result {name}"


def judge(call: Call, results: list[Any], on_host: Call) -> Verdict | None:
    """`call` and `results` are the device's. Some ops break their schema on every backend, so the CPU has a say."""
    if call.op.is_view:
        if is_true_view(tuple(tensors_in(call.arguments)), results):
            return None
        return wrong("aliasing", "the result is a copy, where it should be a view", "a view", "a copy")
    if call.op.returned or not (shared := list(_shared(call, results))):
        return None
    ran, expected = reference.run_on_host(on_host)
    usual = set(_shared(ran, flatten(expected)))
    for place, other in shared:
        if (place, other) not in usual:
            label = "the result" if len(results) == 1 else f"result {place}"
            return wrong("aliasing", f"{label} shares memory with {other}", "new memory", "shared memory", place=place)
    return None
