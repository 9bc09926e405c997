"""`torch.cuda`'s memory statistics, from the real device's allocator."""

from __future__ import annotations

import collections
import functools
import os
from typing import Any

import torch

from torchport.compat import cuda_bindings
from torchport.compat.patching import Function, replace
from torchport.compat.private_names import _C, place
from torchport.gpus.locations import ON_HOST, Location
from torchport.redirect.context import Redirect
from torchport.redirect.device_api import out_of_memory

_SEGMENT = 2 * 2**20  # the least that CUDA's allocator reserves
_KINDS = ("allocated_bytes", "active_bytes", "requested_bytes", "reserved_bytes")
# CUDA's allocator counts these too. They are zero here, and present so that logging code finds them.
_UNCOUNTED = ("allocation", "segment", "active", "inactive_split", "inactive_split_bytes")
_COUNTERS = ("num_alloc_retries", "num_ooms", "num_sync_all_streams", "num_device_alloc", "num_device_free")


def install(redirect: Redirect) -> None:
    if not redirect.emulates_cuda:
        return
    memory = _Memory(redirect)
    with redirect.runtime.feature("CUDA's out-of-memory error from any op"):
        out_of_memory.install(redirect)
    for name in cuda_bindings.HOUSEKEEPING:
        redirect.ledger.set(_C, name, lambda *settings: None)

    def skip_history(*args: Any, **kwargs: Any) -> None:
        redirect.events.substitution(
            "CUDA allocation history", "none is recorded or saved", "differs", "memory-history"
        ).hit()

    for name in ("_record_memory_history", "_dump_snapshot"):
        redirect.ledger.set(*place(name), skip_history)
    replace(
        redirect.ledger,
        [torch.cuda.memory, torch.cuda],
        memory_allocated=lambda device=None: memory.now(device)[0],
        memory_reserved=lambda device=None: memory.now(device)[1],
        device_memory_used=lambda device=None: memory.now(device)[1],
        max_memory_allocated=lambda device=None: memory.peak(device)[0],
        max_memory_reserved=lambda device=None: memory.peak(device)[1],
        reset_peak_memory_stats=memory.reset_peak,
        reset_accumulated_memory_stats=lambda device=None: None,  # no totals are kept
        memory_stats=memory.flat_stats,
        memory_stats_as_nested_dict=memory.nested_stats,
        memory_summary=memory.summary,
        mem_get_info=memory.free_and_total,
        list_gpu_processes=lambda device=None: f"GPU:0\nprocess {os.getpid()} uses {_mib(memory.now(device)[1])}",
        empty_cache=redirect.backend.empty_cache,
        set_per_process_memory_fraction=memory.limit,
        get_per_process_memory_fraction=lambda device=None: memory.fraction,
        get_allocator_backend=lambda: "native",
        host_memory_stats=collections.OrderedDict,  # nothing is really pinned
        host_memory_stats_as_nested_dict=dict,
        reset_peak_host_memory_stats=lambda: None,
        reset_accumulated_host_memory_stats=lambda: None,
    )


def _in_segments(size: int) -> int:
    return -(-size // _SEGMENT) * _SEGMENT


def _mib(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"


class _Memory:
    def __init__(self, redirect: Redirect) -> None:
        self._redirect, self._backend = redirect, redirect.backend
        self._held = redirect.runtime.held_on_host
        self._meter = redirect.locations.tracker if self._backend.is_host else None
        self._highest_seen = (0, 0)
        self.fraction = 1.0
        self._checks_placements = False

    def now(self, device: Any) -> tuple[int, int]:
        """Bytes allocated and reserved."""
        self._redirect.names.index_of(device)
        if self._redirect.several is not None:
            self._redirect.events.substitution(
                "each GPU's memory", "that of the one real device, which all share", "differs", "gpus"
            ).hit()
        if self._meter is not None:
            self._redirect.events.substitution(
                "CUDA memory statistics", "the sizes of the tensors on the device", "same", "memory-statistics"
            ).hit()
            allocated = self._meter.memory()[0]
            return allocated, _in_segments(allocated)
        if self._backend.is_host:
            self._redirect.events.substitution(
                "CUDA memory statistics", "growth of the whole process's heap", "differs", "memory-statistics"
            ).hit()
        else:
            self._redirect.events.substitution(
                "CUDA memory statistics", f"those of {self._redirect.real}", "same", "memory-statistics"
            ).hit()
        allocated = self._backend.allocated() + self._held.now
        reserved = max(self._backend.reserved() + self._held.now, allocated)
        self._highest_seen = max(self._highest_seen[0], allocated), max(self._highest_seen[1], reserved)
        return allocated, reserved

    def peak(self, device: Any) -> tuple[int, int]:
        self.now(device)
        if self._meter is not None:
            return (most := self._meter.memory()[1]), _in_segments(most)
        if (counted := self._backend.peaks()) is None:
            self._redirect.events.substitution(
                "CUDA peak memory", "the most seen at any memory query", "differs", "memory-statistics"
            ).hit()
            return self._highest_seen
        held = self._held.peak  # the two peaks may have been at different times, so their sum is a bound
        return max(counted[0] + held, self._highest_seen[0]), max(counted[1] + held, self._highest_seen[1])

    def reset_peak(self, device: Any = None) -> None:
        self._backend.reset_peaks()
        if self._meter is not None:
            self._meter.memory(resets_peak=True)
        self._held.peak = self._held.now
        self._highest_seen = (0, 0)
        self.now(device)

    def free_and_total(self, device: Any = None) -> tuple[int, int]:
        total = self._backend.total()
        return max(total - self.now(device)[1], 0), total

    def limit(self, fraction: float, device: Any = None) -> None:
        self._redirect.names.index_of(device)
        if not isinstance(fraction, float):
            raise TypeError("Invalid type for fraction argument, must be `float`")
        if not 0 <= fraction <= 1:
            raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
        if not self._backend.can_limit_memory:
            kept = "no limit" if self._meter is None else "a limit on factories and moves, and none on other ops"
            self._redirect.events.substitution(
                "torch.cuda.set_per_process_memory_fraction", kept, "differs", "memory-limit"
            ).hit()
        if self._meter is not None and not self._checks_placements:
            self._checks_placements, locations = True, self._redirect.locations
            self._redirect.ledger.set(locations, "mark", functools.partial(self._mark_within_limit, locations.mark))
        self._backend.limit_memory(fraction)
        self.fraction = fraction

    def _mark_within_limit(self, mark: Function, thing: Any, location: Location) -> Any:
        assert self._meter is not None
        before, marked = self._meter.memory()[0], mark(thing, location)
        if (now := self._meter.memory()[0]) > max(before, allowed := int(self.fraction * self._backend.total())):
            mark(thing, ON_HOST)  # the error's traceback keeps it alive
            raise torch.OutOfMemoryError(
                f"CUDA out of memory. Tried to allocate {_mib(now - before)}, with {_mib(before)} in use and "
                f"{_mib(allowed)} allowed by set_per_process_memory_fraction."
            )
        return marked

    def nested_stats(self, device: Any = None) -> dict[str, Any]:
        now, peak = self.now(device), self.peak(device)
        nothing = {"current": 0, "peak": 0, "allocated": 0, "freed": 0}
        stats: dict[str, Any] = dict.fromkeys(_COUNTERS, 0)
        for kind in _KINDS + _UNCOUNTED:
            which = int(kind == "reserved_bytes")
            counted = {**nothing, "current": now[which], "peak": peak[which]} if kind in _KINDS else nothing
            stats[kind] = {"all": dict(counted), "large_pool": dict(counted), "small_pool": dict(nothing)}
        return stats

    def flat_stats(self, device: Any = None) -> collections.OrderedDict[str, int]:
        stats = self.nested_stats(device)
        flat = {name: stats.pop(name) for name in _COUNTERS}
        for kind, pools in stats.items():
            flat.update({f"{kind}.{pool}.{name}": value for pool in pools for name, value in pools[pool].items()})
        return collections.OrderedDict(sorted(flat.items()))

    def summary(self, device: Any = None, abbreviated: bool = False) -> str:
        rows = zip(("Allocated memory", "GPU reserved memory"), self.now(device), self.peak(device), strict=True)
        lines = [f"{label:<22}{_mib(now):>14}{_mib(peak):>14}" for label, now, peak in rows]
        title = f"PyTorch CUDA memory summary (torchport, on {self._redirect.real})"
        return "\n".join([title, f"{'Metric':<22}{'Cur Usage':>14}{'Peak Usage':>14}", *lines, ""])
