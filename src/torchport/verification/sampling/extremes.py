"""Trying the program's ops on larger and smaller values, for when the call that made a NaN has gone by unseen."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchport.compat.private_names import DisableTorchFunction, _DisableTorchDispatch
from torchport.compat.schemas import tensors_in
from torchport.host import HOST
from torchport.verification.checking import memory, reference
from torchport.verification.checking.calls import Call
from torchport.verification.inspector import Inspector
from torchport.verification.watching.sites import Site

MAX_SECONDS = 2.0  # for all ops, each time
MAX_OPS = 500
_BY_ROWS = ("_softmax", "_log_softmax", "_safe_softmax", "logsumexp", "logcumsumexp", "glu")
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
NOTE = " It was found by trying the op on other values, after a NaN or an infinity appeared between checks"


class _Slot(NamedTuple):
    """Stands for a tensor argument."""

    dtype: torch.dtype


class Extremes:
    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector
        self._known: set[tuple[Any, ...]] = set()
        self._untried: list[tuple[Call, torch.device, Site]] = []

    def remember(self, call: Call) -> None:
        """Keep a call's op, dtypes and scalars, if its tensors can be made up."""
        op, tensors = call.op, [tensor for _, tensor in call.leaves()]
        if not (op.is_elementwise or op.family in _BY_ROWS) or op.is_exact or op.is_seeded or op.is_foreach or op.outs:
            return
        key = op.full_name, *(each.dtype for each in tensors), call.get("approximate")
        is_simple = op.namespace == "aten" and all(each.dtype in _FLOATS and not each.is_cpu for each in tensors)
        if tensors and is_simple and key not in self._known and len(self._known) < MAX_OPS:
            self._known.add(key)
            template = call.map(lambda _, tensor: _Slot(tensor.dtype))
            self._untried.append((template, call.device, self._inspector.sites.here()))

    def finds_a_fault(self) -> bool:
        findings, deadline = self._inspector.findings.all, time.monotonic() + MAX_SECONDS
        before = len(findings)
        with DisableTorchFunction(), _DisableTorchDispatch(), torch.no_grad():
            while self._untried and time.monotonic() < deadline:
                template, device, site = self._untried.pop()
                with torch.autocast(device.type, enabled=False):
                    self._try(template, device, site)
        for finding in findings[before:]:
            finding["message"] += f".{NOTE}"
        return len(findings) > before

    def _try(self, template: Call, device: torch.device, site: Site) -> None:
        for host_call in _with_values(template):
            try:
                sound = _has_moderate_results(host_call)
                call = host_call.map(lambda _, tensor: memory.to_device(tensor, device))
                finite = memory.to_host(next(tensors_in(call.run()))).isfinite()
                rows = (sound & ~finite).reshape(len(sound), -1).any(1)
                if rows.any():
                    failing = host_call.map(lambda _, tensor: memory.to_device(tensor[rows], device))  # noqa: B023
                    self._inspector.inspect(failing, site=site)
                    return
            except Exception:  # values outside the op's domain say nothing about the device
                continue


def _has_moderate_results(call: Call) -> Tensor:
    """Where no healthy kernel could overflow."""
    own, precise = (next(tensors_in(reference.run_on_host(each)[1])) for each in (call, reference.in_float64(call)))
    return own.isfinite() & (precise.abs() < torch.finfo(own.dtype).max / 16)


def _with_values(template: Call) -> Iterator[Call]:
    """Each tensor in turn runs through sizes from 1e-4 to 3e4, while the others hold 0.5."""
    sizes = torch.logspace(-13, 15, 113, base=2, device=HOST)
    values = torch.cat([sizes, -sizes, sizes[:1] * 0])
    if template.op.family in _BY_ROWS:
        values = values[:, None] * torch.linspace(0.5, 1, 32, device=HOST)
        template = template.replace(dim=[1] if isinstance(template.get("dim"), list) else 1)
    slots = {name: each for name, each in template.arguments.items() if isinstance(each, _Slot)}
    for varied in slots:
        made = {name: values if name == varied else torch.full_like(values, 0.5) for name in slots}
        yield template.replace(**{name: each.to(slots[name].dtype, copy=True) for name, each in made.items()})
