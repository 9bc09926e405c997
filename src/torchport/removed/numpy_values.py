"""Removed numpy names that no present name equals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

NINF, NZERO, PZERO = -math.inf, -0.0, 0.0

_HAS_WIDER_FLOAT = np.dtype(np.longdouble).itemsize > np.dtype(np.float64).itemsize  # not on Apple silicon
sctypes = {
    "int": [np.int8, np.int16, np.int32, np.int64],
    "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
    "float": [np.float16, np.float32, np.float64, *([np.longdouble] if _HAS_WIDER_FLOAT else [])],
    "complex": [np.complex64, np.complex128, *([np.clongdouble] if _HAS_WIDER_FLOAT else [])],
    "others": [bool, object, bytes, str, np.void],
}


def asfarray(a: Any, dtype: Any = np.float64) -> Any:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None) -> Any:
    return np.isin(ar1, ar2, assume_unique, invert, kind=kind).ravel()


def issubclass_(arg1: Any, arg2: Any) -> bool:
    try:
        return issubclass(arg1, arg2)
    except TypeError:
        return False


def msort(a: Any) -> Any:
    return np.sort(a, axis=0)
