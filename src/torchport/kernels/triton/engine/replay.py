"""A recorded launch, without its unused steps and with fewer passes over memory, ready to be run again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from torchport.kernels.triton.engine.recording import Recorder, Slot, Step, convert, write_view

_NAMES = "add sub mul div neg abs exp exp2 log log2 sqrt rsqrt sin cos tanh erf sigmoid where maximum minimum"
_ELEMENTWISE = frozenset(getattr(torch, name) for name in _NAMES.split())  # they may write over an input


class Replay:
    def __init__(self, recorder: Recorder, device: torch.device) -> None:
        steps = _without_unused(recorder.steps)
        steps = _without_unused(_writing_directly(steps, recorder.slots, device.type == "cpu"))
        steps = _reusing_memory(steps)
        last_use = {slot.number: index for index, step in enumerate(steps) for slot in _inputs(step)}
        self._start = [slot.constant if slot.number in last_use else None for slot in recorder.slots]
        self.size = 400 * len(steps) + sum(each.nbytes for each in self._start if each is not None)
        self._steps = [
            (
                step.function,
                [None if isinstance(each, Slot) else each for each in step.args],
                [(place, each.number) for place, each in enumerate(step.args) if isinstance(each, Slot)],
                step.out and step.out.number,
                step.result and step.result.number,
                [slot.number for slot in _inputs(step) if last_use[slot.number] == index],
            )
            for index, step in enumerate(steps)
        ]

    def run(self, memories: list[torch.Tensor]) -> None:
        tensors: list[Any] = self._start.copy()
        tensors[: len(memories)] = memories
        for function, template, places, out, result, finished in self._steps:
            args = template.copy()
            for place, number in places:
                args[place] = tensors[number]
            made = function(*args) if out is None else function(*args, out=tensors[out])
            if result is not None:
                tensors[result] = made
            for number in finished:
                tensors[number] = None


def _inputs(step: Step) -> Iterator[Slot]:
    return (each for each in (*step.args, step.out) if isinstance(each, Slot))


def _last_uses(steps: list[Step]) -> dict[Slot, int]:
    """For each allocation, the last step that reads it through any view."""
    return {slot.owner: index for index, step in enumerate(steps) for slot in _inputs(step)}


def _without_unused(steps: list[Step]) -> list[Step]:
    needed: set[Slot] = set()
    kept = []
    for step in reversed(steps):
        if step.result is None or step.result in needed:
            needed.update(_inputs(step))
            kept.append(step)
    return kept[::-1]


def _writing_directly(steps: list[Step], slots: list[Slot], is_cpu: bool) -> list[Step]:
    """Where a value is computed only to be stored, compute it into its destination."""
    last_use = _last_uses(steps)
    fused: list[Step] = []
    for index, step in enumerate(steps):
        before = fused[-1] if fused else step
        if step.function is not write_view or before.result is not step.args[-1] or before.result is None:
            fused.append(step)
            continue
        memory, sizes, strides, offset, values = step.args
        layout = (memory.layout[0], tuple(sizes), tuple(strides), offset)
        if (
            last_use[values.owner] != index
            or values.owner is not values
            or values.layout[:2] != layout[:2]
            or any(each.owner is memory.owner and each.layout != layout for each in _inputs(before))
        ):
            fused.append(step)
        elif before.function is convert and is_cpu:
            fused[-1] = Step(write_view, (memory, sizes, strides, offset, before.args[0]), None)
        elif before.function in _ELEMENTWISE and (is_cpu or layout[2] == values.layout[2]):
            view = Slot(len(slots), torch.empty(0, device="meta"), memory.owner)
            slots.append(view)
            fused[-1] = Step(torch.as_strided, (memory, sizes, strides, offset), view)
            fused.append(Step(before.function, before.args, None, view))
        else:
            fused.append(step)
    return fused


def _reusing_memory(steps: list[Step]) -> list[Step]:
    """Let a step write over an input that nothing reads afterwards, which keeps the work in the cache."""
    last_use = _last_uses(steps)
    for index, step in enumerate(steps):
        if step.result is None or not (step.function in _ELEMENTWISE or step.function is torch.baddbmm):
            continue
        inputs = list(_inputs(step))
        for slot in inputs if step.function in _ELEMENTWISE else inputs[:1]:
            sharers = [each for each in inputs if each.owner is slot.owner]
            may_share = step.function in _ELEMENTWISE and all(each is slot for each in sharers)
            is_free = slot.is_temporary and last_use[slot.owner] == index and (may_share or len(sharers) == 1)
            if is_free and slot.layout == step.result.layout:
                steps[index] = step._replace(out=slot)
                break
    return steps
