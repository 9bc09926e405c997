"""`torchport.device`: from the ways people name a device to one that exists here."""

from __future__ import annotations

import operator
import re
import reprlib
import sys
from typing import SupportsIndex

import torch

from torchport.api.traced import constant_while_tracing
from torchport.compat.devices import device_count
from torchport.core.devices import ACCELERATORS
from torchport.core.errors import DeviceError
from torchport.core.runtime import Runtime
from torchport.gpus.visible import advice_for, gpu_count

DeviceSpec = str | SupportsIndex | torch.device | None

_NAME = re.compile(r"([a-z_]{1,32})(?::([0-9]{1,9}))?")
_NUMBER = re.compile(r"-1|[0-9]{1,9}")
_HOSTED = ("cpu", "meta")


def device(spec: DeviceSpec = "auto", *, indexed: bool = False) -> torch.device:
    """Return the device that `spec` names, or raise an error that says what this machine has.

    "auto" or None is the best device present, and "gpu" the same but never the CPU. A number is that GPU, and -1 the
    CPU. Anything else is a `torch.device` or its name, in any letter case.

    With `indexed`, a GPU always has its index, so that the result equals the `.device` of a tensor on it.
    """
    if torch.compiler.is_dynamo_compiling() and not _depends_on_the_asker():
        return resolve(spec, "__main__", indexed)
    return resolve(spec, str(sys._getframe(1).f_globals.get("__name__")), indexed)


@constant_while_tracing
def _depends_on_the_asker() -> bool:
    return Runtime.active is not None and bool(Runtime.active.settings.truthful)


@constant_while_tracing
def resolve(spec: DeviceSpec, asker: str = "__main__", indexed: bool = False) -> torch.device:
    """`device`, as the module named `asker` would have it."""
    found = _find(spec, asker)
    if not indexed or found.index is not None or found.type in _HOSTED:
        return found
    current = getattr(getattr(torch, found.type), "current_device", None)  # mps has one device, and no such function
    return torch.device(found.type, current() if current else 0)


def _find(spec: DeviceSpec, asker: str) -> torch.device:
    kind, index = _parse(spec)
    if kind in _HOSTED:
        if index:
            raise _absent(spec, f"{kind} has no index {index}")
        return torch.device(kind)
    runtime = Runtime.active
    if runtime is not None and kind in ("auto", "gpu", "cuda", "mps", runtime.device.type):
        return _under_run(runtime, spec, kind, index, asker)
    if kind in ("auto", "gpu"):
        best = _present()[0]
        if best == "cpu" and kind == "gpu":
            raise _absent(spec, "there is no GPU")
        kind = best
    _check_exists(spec, kind, index, _count(kind))
    return _indexed(kind, index)


def _indexed(kind: str, index: int | None) -> torch.device:
    return torch.device(kind) if index is None else torch.device(kind, index)


def _parse(spec: DeviceSpec) -> tuple[str, int | None]:
    if spec is None:
        return "auto", None
    if isinstance(spec, torch.device):
        return spec.type, spec.index
    text = spec.strip().lower() if isinstance(spec, str) else _digits(spec)
    if _NUMBER.fullmatch(text):
        return ("cpu", None) if text == "-1" else ("gpu", int(text))
    if match := _NAME.fullmatch(text):
        kind, index = match.groups()
        if kind == "gpu" or text == "auto" or _is_device_type(kind):
            return kind, None if index is None else int(index)
    raise DeviceError(
        f'unknown device {reprlib.repr(spec)}. Use "auto", "gpu", a name such as "cpu", "mps" or "cuda:1", '
        "a GPU's number, -1 for the CPU, or a torch.device."
    )


def _digits(spec: SupportsIndex) -> str:
    if isinstance(spec, bool | torch.Tensor):  # both convert to a number that nobody meant as a device
        return ""
    try:
        return str(operator.index(spec))
    except (TypeError, ValueError):
        return ""


def _is_device_type(kind: str) -> bool:
    if kind == "mkldnn":  # torch still parses it, with a deprecation warning
        return False
    try:
        torch.device(kind)
    except RuntimeError:
        return False
    return True


def _count(kind: str) -> int:
    if kind == "mps":  # a Mac build also runs where Metal does not, as in some virtual machines
        return int(torch.backends.mps.is_available())
    if kind == "cpu" or kind in ACCELERATORS:
        return device_count(kind)
    backend = getattr(torch, kind, None)
    return backend.device_count() if backend is not None and hasattr(backend, "device_count") else 0


def _present() -> list[str]:
    other = torch.accelerator.current_accelerator()  # a backend from another package, such as an NPU's
    kinds = dict.fromkeys([*ACCELERATORS, *([other.type] if other else []), "cpu"])
    return [kind for kind in kinds if _count(kind)]


def _check_exists(spec: DeviceSpec, kind: str, index: int | None, count: int) -> None:
    if not count:
        raise _absent(spec, f"there is no {kind} device")
    if (index or 0) >= count:
        raise _absent(spec, f"the highest {kind} index is {count - 1}")


def _absent(spec: DeviceSpec, reason: str) -> DeviceError:
    present = ", ".join(_present())
    return DeviceError(f'cannot use device {spec!r}: {reason}. This machine has: {present}. Use "auto" for the best.')


def _under_run(runtime: Runtime, spec: DeviceSpec, kind: str, index: int | None, asker: str) -> torch.device:
    """The run's device, under the name that the asker's tensors report."""
    if asker in runtime.truthful or not runtime.translates:
        _check_exists(spec, runtime.device.type, index, _count(runtime.device.type))
        return runtime.device if runtime.device.type == "cpu" else _indexed(runtime.device.type, index)
    count = gpu_count(runtime.written_for)
    if kind == "auto" and not count:
        return torch.device("cpu")
    if runtime.written_for == "cuda" and 0 < count <= (index or 0):
        raise DeviceError(
            f"cannot use device {spec!r}: the highest cuda index is {count - 1}. {advice_for(index or 0)}"
        )
    _check_exists(spec, runtime.written_for, index, count)
    return _indexed(runtime.written_for, index)
