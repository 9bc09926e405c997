"""The C interface of native/sim.cpp."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_void_p
from pathlib import Path

import torch

from torchport.core.errors import UsageError
from torchport.core.releases import how_to_get_a_supported_torch

ANSWER_BYTES = 2048
PYTHON_KERNELS = "VE"  # see kPythonKernels in native/kernels.h
Explain = ctypes.CFUNCTYPE(None, c_char_p, c_char_p, c_char_p, c_int64, c_void_p)
# In the order of c10::ScalarType, which torch's file formats keep from changing.
_SCALAR_TYPES = """
    uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool qint8 quint8 qint32
    bfloat16 quint4x2 quint2x4 bits1x8 bits2x4 bits4x2 bits8 bits16 float8_e5m2 float8_e4m3fn float8_e5m2fnuz
    float8_e4m3fnuz uint16 uint32 uint64
"""
EVERY_DTYPE = -1


def dtype_mask(*dtypes: torch.dtype) -> int:
    order = _SCALAR_TYPES.split()
    return sum(1 << order.index(str(dtype).removeprefix("torch.")) for dtype in set(dtypes))


class Settings(ctypes.Structure):
    _fields_ = (
        ("available", c_int64),
        ("macos_major", c_int64),
        ("macos_minor", c_int64),
        ("recommended_bytes", c_int64),
        ("limit_bytes", c_int64),
        ("largest_buffer_bytes", c_int64),
        ("unallocatable_dtypes", c_int64),
        ("uncomputable_dtypes", c_int64),
        ("falls_back_to_cpu", c_int64),
        ("chooses_attention", c_int64),
        ("defers_copies", c_int64),
        ("aborts_on_threads", c_int64),
        ("explain", Explain),
    )


class Policy(ctypes.Structure):
    _fields_ = (
        ("in_python_for_dtypes", c_int64),
        ("copies", c_int64),
        ("warns", c_int64),
        ("in_place_of_host", c_int64),
    )


def _check(problem: bytes | None, *_: object) -> None:
    if problem is not None:
        raise UsageError(
            f"the simulated Mac does not fit torch {torch.__version__}: {problem.decode()}. "
            + how_to_get_a_supported_torch()
        )


_SIGNATURES = {
    "sim_settings": (POINTER(Settings), []),
    "sim_install": (c_char_p, []),
    "sim_remove_cuda": (None, []),
    "sim_register": (c_char_p, [c_char_p, c_bool, POINTER(Policy), POINTER(c_void_p)]),
    "sim_unregister": (None, [c_void_p]),
    "sim_detour": (c_char_p, [c_char_p, c_char_p]),
    "sim_is_on_device": (c_bool, [c_void_p]),
    "sim_was_used": (c_bool, []),
    "sim_drain_autograd": (c_bool, []),
}


def load(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise UsageError(
            f"cannot load the simulated Mac: {error}. If {path.parent} may not hold programs, set XDG_CACHE_HOME to "
            "another folder. Otherwise delete it, and set CXX to a compiler that suits this torch."
        ) from None
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
        if result is c_char_p:
            function.errcheck = _check
    return library
