"""What one verification remembers from call to call: its random draws, and where earlier results live."""

from __future__ import annotations

import collections
import threading
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchport.compat.private_names import _current_graph_task_id
from torchport.verification.checking.aliasing import byte_range
from torchport.verification.checking.calls import Call, Op
from torchport.verification.checking.draws import Evidence
from torchport.verification.checking.memory import Snapshot, same_bits, span
from torchport.verification.checking.random_ops import Source
from torchport.verification.checking.verdicts import Verdict, wrong

MAX_RESULTS = MAX_STATES = 4096
OWN_BYTES, OTHER_BYTES = 2**20, 2**14  # watched, of the same op's last result and of another op's


class Result(NamedTuple):
    """It keeps no memory alive."""

    op: Op
    number: int  # among that op's calls
    storage: weakref.ref[torch.UntypedStorage]
    address: int
    start: int
    stop: int

    def alive(self) -> torch.UntypedStorage | None:
        storage = self.storage()
        try:
            is_intact = storage is not None and storage.nbytes() >= self.stop and storage.data_ptr() == self.address
        except RuntimeError:  # a CUDA graph has taken it back
            return None
        return storage if is_intact else None


class Bystander(NamedTuple):
    """An earlier result that a call has no business with, as it was just before that call."""

    result: Result
    snapshot: Snapshot

    @property
    def is_whole(self) -> bool:
        return len(self.snapshot.region) == self.result.stop - self.result.start

    @property
    def has_changed(self) -> bool:
        return not same_bits(self.snapshot.read(), self.snapshot.region)


class History:
    def __init__(self) -> None:
        self._evidence: dict[tuple[str, torch.dtype], Evidence] = collections.defaultdict(Evidence)
        self._by_address: dict[int, Result] = {}
        self._last_of: dict[str, Result] = {}
        self._recent: collections.deque[Result] = collections.deque(maxlen=4)
        self._states: set[bytes] = set()
        self._was_rewound = False
        self._drawing_threads: set[int] = set()

    def note_source(self, source: Source) -> Source:
        """Remember a draw's state, and add what the draws of all ops tell about it."""
        is_reused = source.has_moved and source.state in self._states
        self._was_rewound |= is_reused
        if len(self._states) >= MAX_STATES:
            self._states.clear()
        self._states.add(source.state)
        if _current_graph_task_id() == -1 and len(self._drawing_threads) < 2:
            self._drawing_threads.add(threading.get_ident())
        # Another thread may draw between the reading of a state and the call.
        is_repeatable = source.is_repeatable and len(self._drawing_threads) < 2
        return source._replace(is_repeatable=is_repeatable, is_reused=is_reused, follows_rewind=self._was_rewound)

    def evidence(self, op: Op, dtype: torch.dtype) -> Evidence:
        return self._evidence[op.full_name, dtype]

    def bystanders(self, call: Call) -> list[Bystander]:
        """The op's own last result, and the latest other one. A third party's op may keep state in another's."""
        given = {each.untyped_storage().data_ptr() for _, each in call.leaves()}
        own = self._last_of.get(call.op.full_name)
        others = [each for each in reversed(self._recent) if each is not own and call.op.namespace == "aten"]
        found = []
        for candidates, most in (([own] if own else [], OWN_BYTES), (others, OTHER_BYTES)):
            for result in candidates:
                if result.address not in given and (storage := result.alive()) is not None:
                    memory = torch.empty(0, dtype=torch.uint8, device=storage.device)
                    memory.set_(storage, result.start, (min(result.stop - result.start, most),), (1,))
                    found.append(Bystander(result, Snapshot(memory)))
                    break
        return found

    def note(self, op: Op, results: list[Any]) -> list[Result]:
        """Remember a call's new results. Returns the earlier ones, still alive, in whose memory they lie."""
        last = self._last_of.get(op.full_name)
        number, reused = last.number + 1 if last else 0, []
        if len(self._by_address) >= MAX_RESULTS:
            self._by_address.clear()
        new = []
        for tensor in results[:8]:
            is_compact = isinstance(tensor, Tensor) and 0 < span(tensor.shape, tensor.stride()) == tensor.numel()
            if is_compact and not tensor.is_cpu and (address := (storage := tensor.untyped_storage()).data_ptr()):
                new.append(result := Result(op, number, weakref.ref(storage), address, *byte_range(tensor)))
                old = self._by_address.get(address)
                if old and old.start < result.stop and result.start < old.stop and old.alive() is not None:
                    reused.append(old)
        for result in reversed(new):
            self._by_address[result.address] = self._last_of[op.full_name] = result
        self._recent.extend(new[:1])
        return reused

    def overwritten(self, call: Call, results: list[Any], bystanders: list[Bystander]) -> Verdict | None:
        op = call.op
        given = {each.untyped_storage().data_ptr() for _, each in call.leaves()}
        reused = [] if op.returned or op.is_view else self.note(op, results)
        # A third party's op may hand out the same constant each time.
        reused = [each for each in reused if each.address not in given and op.namespace == "aten"]
        changed = [each.result for each in bystanders if each.has_changed]
        if not changed and not reused:
            return None
        victim = (changed or reused)[0]
        is_own = victim.op.full_name == op.full_name
        whose = "an earlier call's result" if is_own else f"an earlier result of {victim.op.name}"
        text = f"its result lies in the memory of {whose}" if reused else f"it changed {whose}"
        can_mend = any(each.result is victim and each.is_whole for each in bystanders)
        calls = max(self._last_of[op.full_name].number - victim.number, 1) + 1 if is_own else 1
        # On CUDA, another stream may have written it meanwhile.
        needs_repeat = is_own or (not reused and call.device.type == "cuda")
        return wrong("overwritten", text, calls=calls, needs_repeat=needs_repeat, is_late=not can_mend)
