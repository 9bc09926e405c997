"""Making a recording cheaper: no unused steps, no work on padding, and few passes over memory."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterator

import torch

from torchport.kernels.triton.engine.recording import Index, Layout, Slot, Step, convert, crop, pad, write_view

_NAMES = "add sub mul div neg abs exp exp2 log log2 sqrt rsqrt sin cos tanh erf sigmoid where maximum minimum"
_ELEMENTWISE = frozenset(getattr(torch, name) for name in _NAMES.split())  # they may write over an input


def improved(steps: list[Step], is_cpu: bool) -> list[Step]:
    steps = _without_unused(_cropping_early(_without_unused(steps)))
    steps = _without_unused(_viewing_directly(steps))
    steps = _reusing_memory(_writing_directly(steps, is_cpu))
    return _with_numbers_wrapped(steps) if is_cpu else steps


def inputs_of(step: Step) -> Iterator[Slot]:
    return (each for each in (*step.args, step.out) if isinstance(each, Slot))


def _last_uses(steps: list[Step]) -> dict[Slot, int]:
    """For each allocation, the last step that reads it through any view."""
    return {slot.owner: index for index, step in enumerate(steps) for slot in inputs_of(step)}


def _without_unused(steps: list[Step]) -> list[Step]:
    needed: set[Slot] = set()
    kept = []
    for step in reversed(steps):
        if step.result is None or step.result in needed:
            needed.update(inputs_of(step))
            kept.append(step)
    return kept[::-1]


def _viewing_directly(steps: list[Step]) -> list[Step]:
    """A view of a view of an argument is one `as_strided`, and equal views are made once."""
    direct: list[Step] = []
    views: dict[tuple[Slot, Layout], Slot] = {}
    same: dict[Slot, Slot] = {}
    for step in steps:
        view = step.result
        if view is None or view.owner.is_temporary or view.layout.dtype is not view.owner.layout.dtype:
            direct.append(
                step._replace(args=tuple([same.get(each, each) if type(each) is Slot else each for each in step.args]))
            )
        elif (view.owner, view.layout) in views:
            same[view] = views[view.owner, view.layout]
        else:
            views[view.owner, view.layout] = view
            direct.append(Step(torch.as_strided, (view.owner, *view.layout[1:]), view))
    return direct


def _cropping_early(steps: list[Step]) -> list[Step]:
    """A masked load pads a value and a masked store crops it. Between them, compute only the part that is stored."""
    other_readers = Counter(slot for step in steps if step.function is not write_view for slot in inputs_of(step))
    stored = {step.args[-1] for step in steps if step.function is write_view}
    wanted: dict[Slot, Index | None] = dict.fromkeys(stored)  # the part that all of a value's readers want, if any
    narrowed: dict[Slot, Index] = {}
    for step in reversed(steps):
        if step.result is None or other_readers[step.result]:
            continue
        if step.function is crop and step.result in stored and _is_box(step.args[1]):
            index = step.args[1]
        elif (index := wanted.get(step.result)) and (step.function in _ELEMENTWISE or step.function is convert):
            narrowed[step.result] = index
        else:
            continue
        for slot in inputs_of(step):
            part = _part_of(slot, index)
            other_readers[slot] -= 1
            wanted[slot] = part if wanted.get(slot, part) == part else None
    return _with_narrowed(steps, narrowed) if narrowed else steps


def _is_box(index: Index) -> bool:
    return all(type(each) is slice and each.step is None for each in index)


def _part_of(slot: Slot, index: Index) -> Index:
    """An axis of size 1 is broadcast, so it is not cropped."""
    pairs = itertools.zip_longest(slot.layout.sizes, index, fillvalue=slice(None))
    return tuple([slice(*part.indices(size)) if size > 1 else slice(0, 1, 1) for size, part in pairs])  # type: ignore


def _with_narrowed(steps: list[Step], narrowed: dict[Slot, Index]) -> list[Step]:
    """Each step keeps its place, so it reads memory when it did before."""
    made: list[Step] = []
    replaced: dict[Slot, Slot] = {}
    unpadded: dict[Slot, tuple[Slot, Index]] = {}

    def part(slot: Slot, index: Index) -> Slot:
        index = _part_of(slot, index)
        if slot in replaced:
            return replaced[slot]
        if slot in unpadded and unpadded[slot][1] == index:
            return unpadded[slot][0]
        view = Slot(slot.layout.cropped(index), slot.owner)
        if view.layout == slot.layout:
            return slot
        made.append(Step(crop, (slot, index), view))
        return view

    for step in steps:
        result = step.result
        if result is None:
            unpadded = {slot: each for slot, each in unpadded.items() if each[0].owner is not step.args[0].owner}
            made.append(
                step._replace(args=(*step.args[:-1], replaced[step.args[-1]])) if _stores(step, replaced) else step
            )
        elif result in narrowed:
            args = tuple([part(each, narrowed[result]) if isinstance(each, Slot) else each for each in step.args])
            sizes = result.layout.cropped(narrowed[result]).sizes
            replaced[result] = Slot(Layout(result.layout.dtype, sizes, (), 0), is_temporary=True)  # strides unknown
            made.append(Step(step.function, args, replaced[result]))
        elif step.function is crop and step.args[0] in replaced:
            replaced[result] = replaced[step.args[0]]
        else:
            if step.function is pad:
                index = _part_of(result, step.args[3])
                if step.args[0].layout.sizes == result.layout.cropped(index).sizes:
                    unpadded[result] = (step.args[0], index)
            made.append(step)
    return made


def _stores(step: Step, slots: Collection[Slot]) -> bool:
    return step.function is write_view and step.args[-1] in slots


def _writing_directly(steps: list[Step], is_cpu: bool) -> list[Step]:
    """Where a value is computed only to be stored, compute it into its destination."""
    last_use = _last_uses(steps)
    fused: list[Step] = []
    for index, step in enumerate(steps):
        before = fused[-1] if fused else step
        fused.append(step)
        if before.result is None or not _stores(step, (before.result,)):
            continue
        memory, sizes, strides, offset, values = step.args
        view = Slot(Layout(memory.layout.dtype, sizes, strides, offset), memory.owner)
        if last_use[values.owner] != index or values.owner is not values or values.layout.sizes != sizes:
            continue
        if any(each.owner is memory.owner and view.layout.collides(each.layout) for each in inputs_of(before)):
            continue
        if before.function is convert and is_cpu:
            fused[-2:] = [Step(write_view, (memory, sizes, strides, offset, before.args[0]), None)]
        elif before.function in _ELEMENTWISE and (is_cpu or strides == values.layout.strides):
            make_view = Step(torch.as_strided, (memory, sizes, strides, offset), view)
            fused[-2:] = [make_view, Step(before.function, before.args, None, view)]
    return fused


def _reusing_memory(steps: list[Step]) -> list[Step]:
    """Let a step write over an input that nothing reads afterwards, which keeps the work in the cache."""
    last_use = _last_uses(steps)
    for index, step in enumerate(steps):
        if step.result is None or not (step.function in _ELEMENTWISE or step.function is torch.baddbmm):
            continue
        inputs = list(inputs_of(step))
        for slot in inputs if step.function in _ELEMENTWISE else inputs[:1]:
            sharers = [each for each in inputs if each.owner is slot.owner]
            is_alone = len(sharers) == 1 or (step.function in _ELEMENTWISE and set(sharers) == {slot})
            is_free = slot.owner.is_temporary and last_use[slot.owner] == index
            if is_free and is_alone and slot.layout == step.result.layout:
                steps[index] = step._replace(out=slot)
                break
    return steps


def _with_numbers_wrapped(steps: list[Step]) -> list[Step]:
    """On the CPU, making a tensor of a Python number takes as long as a small op itself. So it is done once."""
    wrapped: dict[tuple[str, torch.dtype], Slot] = {}
    for index, step in enumerate(steps):
        if step.function in _ELEMENTWISE and type(number := step.args[-1]) is float:
            key = (repr(number), dtype := step.args[0].layout.dtype)
            if key not in wrapped:
                wrapped[key] = Slot(Layout(dtype, (), (), 0))
                wrapped[key].constant = torch.full((), number, dtype=dtype, device="cpu")
            steps[index] = step._replace(args=(step.args[0], wrapped[key]))
    return steps
