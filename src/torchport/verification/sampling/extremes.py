"""Trying the program's ops again, also on larger values, for when the call that made a NaN has gone by unseen."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchport.compat.private_names import DisableTorchFunction, _DisableTorchDispatch
from torchport.compat.schemas import tensors_in
from torchport.host import HOST
from torchport.verification.checking import families, memory, reference, slicing
from torchport.verification.checking.calls import Call
from torchport.verification.checking.check import size_of
from torchport.verification.checking.comparison import shared_results
from torchport.verification.explaining.saved_arguments import SavedArgument
from torchport.verification.inspector import Inspector
from torchport.verification.watching.sites import Site

MAX_SECONDS = 2.0  # for all ops, each time
MAX_OPS, MAX_SAMPLE_BYTES = 200, 2**19
_BY_ROWS = ("_softmax", "_log_softmax", "_safe_softmax", "logsumexp", "logcumsumexp", "glu")
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
NOTE = "It was found by trying the op again, after a NaN or an infinity appeared between checks"


class _Slot(NamedTuple):
    """Stands for a tensor argument."""

    dtype: torch.dtype


class Extremes:
    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector
        self._known: set[tuple[Any, ...]] = set()
        self._untried: list[tuple[Iterator[Call], Site]] = []  # each op's calls are made only as they are tried

    def remember(self, call: Call, result_bytes: int) -> None:
        """For each op and dtype, keep what is needed to call it again: its scalars, or else a small sample."""
        op, tensors = call.op, [tensor for _, tensor in call.leaves()]
        if op.namespace != "aten" or op.is_exact or op.outs or call.is_random or call.dropout:
            return
        key = op.full_name, *dict.fromkeys(each.dtype for each in tensors), call.get("approximate")
        is_usable = any(each.dtype in _FLOATS for each in tensors) and not any(each.is_cpu for each in tensors)
        if not is_usable or key in self._known or len(self._known) >= MAX_OPS:
            return
        self._known.add(key)
        site = self._inspector.sites.here()
        is_sweepable = (op.is_elementwise and not op.is_foreach) or op.family in _BY_ROWS
        if is_sweepable and all(each.dtype in _FLOATS for each in tensors):
            self._untried.append((_swept(call.map(lambda _, tensor: _Slot(tensor.dtype)), call.device), site))
        elif not any(name in families.DEPENDENT for name, _ in call.leaves()):
            with contextlib.suppress(Exception), _DisableTorchDispatch():
                is_small = max(size_of(call.arguments), result_bytes) <= MAX_SAMPLE_BYTES
                part = call if is_small else slicing.few(call, 0, result_bytes)[0].call
                if size_of(part.arguments) <= MAX_SAMPLE_BYTES:
                    sample = part.map(lambda _, tensor: SavedArgument.of(memory.Snapshot(tensor)))
                    self._untried.append((_scaled(sample), site))

    def finds_a_fault(self) -> bool:
        findings, deadline = self._inspector.findings.all, time.monotonic() + MAX_SECONDS
        before = len(findings)
        with DisableTorchFunction(), _DisableTorchDispatch(), torch.no_grad():
            while self._untried and time.monotonic() < deadline:
                self._try(*self._untried.pop())
        for finding in findings[before:]:
            finding["message"] += f". {NOTE}"
        return len(findings) > before

    def _try(self, samples: Iterator[Call], site: Site) -> None:
        for sample in samples:
            # Values outside the op's domain say nothing about the device, which may not survive them.
            with contextlib.suppress(Exception):
                sound = _moderate_results(reference.for_host(sample.map(lambda _, each: each.values, SavedArgument)))
                call = sample.map(lambda _, each: each.place(), SavedArgument)
                with torch.autocast(call.device.type, enabled=False):
                    if (sound & ~memory.to_host(_first_result(call, call.run())).isfinite()).any():
                        self._inspector.inspect(sample.map(lambda _, each: each.place(), SavedArgument), site=site)
                        return


def _first_result(call: Call, result: Any) -> Tensor:
    return next(tensors_in([shared_results(call, result), *map(call.get, call.op.writes)]))


def _moderate_results(call: Call) -> Tensor:
    """Where no healthy kernel could overflow."""
    own, precise = (_first_result(*reference.run_on_host(each)) for each in (call, reference.in_float64(call)))
    return own.isfinite() & (precise.abs() < torch.finfo(own.dtype).max / 16)


def _swept(template: Call, device: torch.device) -> Iterator[Call]:
    """Each tensor in turn runs through sizes from 1e-4 to 3e4, while the others hold 0.5."""
    sizes = torch.logspace(-13, 15, 113, base=2, device=HOST, dtype=torch.float32)
    values = torch.cat([sizes, -sizes, sizes[:1] * 0])
    if template.op.family in _BY_ROWS:
        values = values[:, None] * torch.linspace(0.5, 1, 32, device=HOST, dtype=torch.float32)
        template = template.replace(dim=[1] if isinstance(template.get("dim"), list) else 1)
    slots = {name: each.dtype for name, each in template.arguments.items() if isinstance(each, _Slot)}
    for varied in slots:
        made = {name: (values if name == varied else values * 0 + 0.5).to(dtype) for name, dtype in slots.items()}
        yield template.replace(
            **{name: SavedArgument(each, each.stride(), 0, 0, device) for name, each in made.items()}
        )


def _scaled(sample: Call) -> Iterator[Call]:
    """The call as it was, and then with its first tensor larger. In float16 a healthy kernel could overflow inside."""
    yield sample
    name, first = next(sample.leaves(SavedArgument))
    if sample.get(name) is first and first.values.dtype in (torch.float32, torch.bfloat16) and first.values.any():
        for size in (1e2, 1e4):
            yield sample.replace(**{name: first.replace(values=first.values / first.values.abs().max() * size)})
