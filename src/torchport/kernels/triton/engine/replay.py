"""A recorded launch, ready to be run again on other tensors of the same layout."""

from __future__ import annotations

from typing import Any

import torch

from torchport.kernels.triton.engine.recording import Recorder, Slot
from torchport.kernels.triton.engine.rewriting import improved, inputs_of

_BYTES_OF_A_STEP = 500


class Replay:
    def __init__(self, recorder: Recorder, device: torch.device) -> None:
        steps = improved(recorder.steps, device.type == "cpu")
        last_use = {slot: index for index, step in enumerate(steps) for slot in inputs_of(step)}
        slots = dict.fromkeys((*recorder.arguments, *last_use))
        numbers: dict[Slot | None, int] = {slot: number for number, slot in enumerate(slots)}
        self._start = [slot.constant for slot in slots]
        self.size = _BYTES_OF_A_STEP * len(steps) + sum(each.nbytes for each in self._start if each is not None)
        self._steps = [
            (
                step.function,
                [None if isinstance(each, Slot) else each for each in step.args],
                [(place, numbers[each]) for place, each in enumerate(step.args) if isinstance(each, Slot)],
                numbers.get(step.out),
                numbers.get(step.result),
                [numbers[slot] for slot in inputs_of(step) if last_use[slot] == index],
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
