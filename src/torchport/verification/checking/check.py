"""One check: copy a call's arguments to the host, let the device run it, then judge all that it left behind."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from torchport.compat.schemas import tensors_in
from torchport.host import HOST
from torchport.verification.checking import aliasing, families, memory, reference
from torchport.verification.checking.calls import Call
from torchport.verification.checking.comparison import Comparison, Outcome, shared_results
from torchport.verification.checking.history import History
from torchport.verification.checking.memory import Snapshot, bits, same_bits
from torchport.verification.checking.random_ops import States
from torchport.verification.checking.reference import UncheckableError
from torchport.verification.checking.verdicts import Verdict, excerpt, worst_of, wrong

MAX_BYTES = 2**28  # of one call's arguments, and again of its results
CHEAP_DRAW, CHEAP_WEIGHTS = 2**16, 2**20  # elements


def size_of(value: Any) -> int:
    return sum(each.numel() * each.element_size() for each in tensors_in(value))


def is_cheap_draw(call: Call) -> bool:
    """Whether it is a random draw that is worth checking every time, because its faults show only now and then."""
    if not call.is_random:
        return False
    most = CHEAP_WEIGHTS if call.op.family == "multinomial" else CHEAP_DRAW
    size = math.prod(call.get("size") or [call.get("n") or call.get("num_samples") or 1])
    return max([size, *(tensor.numel() for _, tensor in call.leaves())]) <= most


def is_subclass(tensor: Tensor) -> bool:
    """Whether its ops are its own class's to compute."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def require_dense(value: Any) -> None:
    for tensor in tensors_in(value):
        if is_subclass(tensor):
            raise UncheckableError("a tensor subclass computes it")
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
            raise UncheckableError("sparse, nested and quantized tensors are not compared")


class Check:
    def __init__(self, call: Call, is_piece: bool = False, history: History | None = None) -> None:
        """Make this just before the device runs `call`, or the larger call that it is a piece of."""
        self.is_piece = is_piece
        self.op, self.device = call.op, call.device
        writes = call.op.writes
        # The call with a Snapshot in the place of each tensor.
        self.saved = call.map(lambda name, tensor: Snapshot(tensor, memory.MARGIN if name in writes else 0))
        self.snapshots: list[tuple[str, Snapshot]] = list(self.saved.leaves(Snapshot))
        self.is_upload_in_flight = bool(call.get("non_blocking")) and any(each.is_cpu for _, each in call.leaves())
        self.is_upload_in_flight &= not any(each.is_cpu for name, each in call.leaves() if name in writes)
        self._history = None if self.is_upload_in_flight else history
        self._bystanders = self._history.bystanders(call) if self._history else []
        self._states = States(call) if self._history and call.is_random else None
        # An `out=` argument with no neighbours may be given other memory, as when it is resized.
        self._storages = [
            (name, each, each.tensor.untyped_storage())
            for name, each in self.snapshots
            if name in writes and each.shape.numel() and (name not in call.op.outs or each.offset or each.tail)
        ]

    def release_sources(self) -> None:
        """Let the program free what it is uploading, as it could if nobody were watching."""
        for _, snapshot in self.snapshots:
            if snapshot.device.type == "cpu":
                snapshot.tensor = snapshot.values
        self.snapshots = [(name, each) for name, each in self.snapshots if each.device.type != "cpu"]

    def host_call(self) -> Call:
        def values(name: str, snapshot: Snapshot) -> Tensor:
            is_resized = name in self.op.outs and snapshot.tensor.shape != snapshot.shape
            return snapshot.region.new_empty(0) if is_resized else snapshot.values

        return reference.for_host(self.saved.map(values, Snapshot))

    def restore(self) -> None:
        """Put the arguments, and the memory around them, back as they were."""
        for _, snapshot, storage in self._moved():
            snapshot.tensor.set_(storage, snapshot.offset, snapshot.shape, snapshot.stride)
        for snapshot in (*(each for _, each in self.snapshots), *(each.snapshot for each in self._bystanders)):
            if not snapshot.is_reshaped and not same_bits(snapshot.read(), snapshot.region):
                snapshot.write(snapshot.region)

    def _moved(self) -> list[tuple[str, Snapshot, torch.UntypedStorage]]:
        """The written arguments that now lie in other memory than before."""
        kept = [each for each in self._storages if not each[1].is_reshaped]
        return [(name, each, storage) for name, each, storage in kept if each.tensor.untyped_storage() is not storage]

    def judge(self, result: Any) -> Verdict:
        """Only the first judgement of a call goes into the history: another is of its cure."""
        require_dense(result)
        history, self._history = self._history, None
        source = history.note_source(self._states.source()) if history and self._states else None
        for name, _, _ in self._moved():
            text = f"it moved `{name}` to other memory, so its views miss the write"
            return wrong("aliasing", text, "the same memory", "new memory", claim=name)
        call, on_device = self.host_call(), self.saved.map(lambda _, snapshot: snapshot.tensor, Snapshot)
        results = shared_results(call, result)
        returned = [on_device.get(name) for name in self.op.returned]
        if len(returned) == len(results) and all(isinstance(each, Tensor) for each in returned):
            results = returned  # the program gets these, whatever the kernel returned
        overwritten = history.overwritten(on_device, results, self._bystanders) if history else None
        after = {
            id(each): each.read() for name, each in self.snapshots if name in self.op.writes and not each.is_reshaped
        }

        def now(tensor: Any) -> Any:
            for _, snapshot in self.snapshots:
                if snapshot.tensor is tensor and id(snapshot) in after:
                    return snapshot.view(after[id(snapshot)])
            return memory.to_host(tensor) if isinstance(tensor, Tensor) else tensor

        unreturned = set(self.op.writes) - set(self.op.returned)
        written = [(name, now(each.tensor)) for name, each in self.snapshots if name in unreturned]
        actual = Outcome([now(each) for each in results], written)
        verdict = Comparison(call, self.device, actual, bool(source and source.is_reused)).verdict()
        if verdict.problem or (self.is_piece and self.op.writes):  # the rest of the call writes around a piece
            return verdict
        if found := self._side_effect(after) or aliasing.judge(on_device, results, call) or overwritten:
            return found
        if history and source and results:
            drawn: list[Any] = actual.results
            return worst_of([verdict, history.evidence(self.op, drawn[0].dtype).judge(call, drawn, source)])
        return verdict

    def _side_effect(self, after: dict[int, Tensor]) -> Verdict | None:
        for place, (name, snapshot) in enumerate(self.snapshots):
            if name in families.WORKSPACES or snapshot.is_reshaped:
                continue
            is_written = name in self.op.writes
            if is_written and (not snapshot.is_flat or len(snapshot.region) == snapshot.tensor.numel()):
                continue
            region = after[id(snapshot)] if is_written else snapshot.read()
            if same_bits(region, snapshot.region):
                continue
            changed = self._unexplained_changes(snapshot, region, is_written)
            if changed.any():
                first = int(changed.byte().argmax())
                excerpts = excerpt(snapshot.region, first), excerpt(region, first)
                if is_written:
                    text = f"it wrote {int(changed.sum()):,} elements outside the view `{name}`"
                    return wrong("stray-write", text, *excerpts, place=place)
                return wrong("changed-argument", f"it changed `{name}`, which it may only read", *excerpts, place=place)
        return None

    def _unexplained_changes(self, snapshot: Snapshot, region: Tensor, is_written: bool) -> Tensor:
        """Which elements of a region changed, other than those that the call was told to write."""
        changed = (bits(region) != bits(snapshot.region)).any(1)
        if is_written:
            snapshot.view(changed).fill_(False)
        size = snapshot.tensor.element_size()
        for name, other in self.snapshots:
            if other is snapshot or name not in self.op.writes or not other.shares_storage(snapshot):
                continue
            if not snapshot.is_flat or other.is_reshaped:
                return torch.zeros(0, dtype=torch.bool, device=HOST)
            start, stop = other.byte_range()
            changed[max(start // size - snapshot.start, 0) : max(-(-stop // size) - snapshot.start, 0)] = False
        return changed
