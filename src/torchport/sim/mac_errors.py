"""A Mac's own words for what it refuses. The texts in data/messages.json were read from the macOS wheels."""

from __future__ import annotations

import builtins
import ctypes
import functools
import json
from typing import Any

import torch

from torchport.core.releases import Release
from torchport.sim.library import ANSWER_BYTES
from torchport.sim.machine import Machine
from torchport.sim.rules import find_op
from torchport.sim.tables import DATA

_MATRIX_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "addbmm", "addmv", "addr")
_INDEXING = ("index", "_index_put_impl_")
_CHECKED_AS_ELEMENTWISE = ("cat", "stack", "where", "equal", "masked_fill_", "gather", "scatter", "scatter_add")
# The wheels of torch 2.15 and 2.16 have Metal kernels of these for float8_e4m3fn.
_TAKE_FLOAT8 = (
    "copy",
    "cat",
    "constant_pad_nd",
    "eq",
    "ne",
    "eye",
    "gather",
    "scatter",
    "_scaled_mm_v2",
    "_scaled_grouped_mm_v2",
)
# From torch 2.13 on these are Metal kernels, whose names hold the dtype's.
_NAME_A_METAL_TYPE = ("copy", "fill", "zero")


@functools.cache
def messages() -> dict[str, list[str]]:
    return json.loads((DATA / "messages.json").read_bytes())["messages"]


def mac_error(key: str, /, **details: Any) -> Exception:
    exception, text = messages()[key]
    return getattr(builtins, exception)(text.format(**details))


def format_size(size: int) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if size > unit:
            return f"{size / unit:.2f} {name}"
    return f"{size} bytes"


class Explainer:
    """Answers the native code. Each kind of refusal is a method that returns the exception, or None to allow it."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.has_warned = False

    def _has(self, hazard: str, since: Release = (0, 0)) -> bool:
        return hazard in self.machine.profile.hazards and self.machine.profile.torch >= since

    def answer(self, kind: bytes, op: bytes, detail: bytes, number: int, buffer: int) -> None:
        problem = getattr(self, kind.decode())(op.decode(), detail.decode(), number)
        text = b"" if problem is None else f"{type(problem).__name__}:{problem}".encode()[: ANSWER_BYTES - 1]
        ctypes.memmove(buffer, text + b"\0", len(text) + 1)

    def allocation(self, op: str, dtype: str, _: int) -> Exception:
        return mac_error("bf16_macos" if dtype == "BFloat16" else "float64")

    def dtype(self, op: str, dtype: str, _: int) -> Exception | None:
        family = op.removeprefix("aten::").partition(".")[0].rstrip("_")
        if dtype == "Float8_e4m3fn" and family in _TAKE_FLOAT8 and self.machine.profile.torch >= (2, 15):
            return None
        if dtype.startswith("Float8") and family in _NAME_A_METAL_TYPE and self._has("float8-cast", since=(2, 13)):
            return mac_error("undefined_type", dtype=dtype)
        if dtype in ("ComplexFloat", "ComplexHalf"):
            return mac_error("fft_macos" if "_fft_" in op else "complex_macos")
        return mac_error("float64_in_kernel") if dtype == "Double" else mac_error("unsupported_dtype", dtype=dtype)

    def download(self, op: str, dtype: str, number: int) -> Exception | None:
        """A cast into a host dtype that Metal lacks. No Mac gives the right result."""
        if self.machine.profile.torch >= (2, 15):
            return None if dtype == "Float8_e4m3fn" else mac_error("undefined_type", dtype=dtype)
        if self._has("float64-download", since=(2, 13)) and dtype.startswith(("Double", "ComplexDouble", "Float8")):
            return None  # hazards/copies.py takes over
        is_allocation_text = dtype in ("Double", "ComplexDouble") and self.machine.profile.torch >= (2, 13)
        return mac_error("float64") if is_allocation_text else self.dtype(op, dtype, number)

    def unaligned_download(self, *_: Any) -> Exception | None:
        """The wheels have the assertion until torch 2.15."""
        is_refused = self._has("unaligned-download") and self.machine.profile.torch < (2, 16)
        return mac_error("unaligned_blit") if is_refused else None

    def dimensions(self, op: str, _: str, count: int) -> Exception:
        return mac_error("max_dims", n=count)

    def buffer_size(self, op: str, _: str, size: int) -> Exception:
        return mac_error("invalid_buffer_size", size=format_size(size))

    def memory(self, op: str, allocated: str, size: int) -> Exception:
        sizes = {"allocated": int(allocated), "other": 0, "allowed": self.machine.settings.limit_bytes, "size": size}
        return mac_error("out_of_memory", **{name: format_size(value) for name, value in sizes.items()})

    def missing(self, op: str, *_: Any) -> Exception:
        profile = self.machine.profile
        if op.startswith("c10d::") and profile.torch >= (2, 11):
            return mac_error("distributed_op", op=op, commit=profile.commit)
        key = "op_not_implemented" if profile.torch >= (2, 6) else "op_not_implemented_old"
        return mac_error(key, op=op, commit=profile.commit)

    def missing_with_fallback(self, op: str, *_: Any) -> Exception | None:
        return self.missing(op) if op.startswith("c10d::") and self.machine.profile.torch >= (2, 11) else None

    def cpu_fallback(self, op: str, *_: Any) -> Exception | None:
        """A Mac warns once a process, whatever the op."""
        if self.has_warned and not torch.is_warn_always_enabled():
            return None
        self.has_warned = True
        return mac_error("cpu_fallback_warning", op=op)

    def mixed_devices(self, op: str, detail: str, position: int) -> Exception | None:
        """No wrapper checks devices on a Mac, so the words depend on the kernel."""
        argument, device = detail.split()
        name = op.removeprefix("aten::")
        family = name.partition(".")[0]
        if family == "_ctc_loss" and argument != "log_probs" or family == "_ctc_loss_backward":
            return None
        if family == "linear":
            return mac_error(f"mixed_devices_linear_{argument}", device=device)
        if family in _MATRIX_PRODUCTS:
            described = f"argument #{position + 1} '{argument}'"
            return mac_error("mixed_devices_mm", argument=described, it_or_them="it", op=family)
        if family in ("dot", "vdot"):
            first, second = (device, "mps:0") if position == 0 else ("mps:0", device)
            return mac_error("mixed_devices_dot", device1=first, device2=second)
        if family == "_slow_conv2d_forward":
            return mac_error("mixed_devices_conv_slow", device1=device, device2="mps:0")
        if family in _INDEXING and argument == "self":
            return mac_error("index_device", device=device)
        if family in (*_INDEXING, *_CHECKED_AS_ELEMENTWISE) or _is_elementwise(family, name):
            return mac_error("mixed_devices_elementwise", device1="mps:0", device2=device)
        return mac_error("placeholder_storage")


def _is_elementwise(family: str, name: str) -> bool:
    overloads = (find_op(name), find_op(family.rstrip("_")), find_op(family.rstrip("_") + ".Tensor"))
    return any(op is not None and torch.Tag.pointwise in op.tags for op in overloads)
