"""The size of this process's heap."""

from __future__ import annotations

import ctypes
import functools
import sys


def heap_bytes() -> int:
    """How many bytes this process holds from `malloc`, which is where CPU tensors and mps's compiled graphs live."""
    if sys.platform != "win32":
        libc = _libc()
        if hasattr(libc, "mallinfo2"):  # glibc 2.33 and later
            libc.mallinfo2.restype = _GlibcInfo
            info = libc.mallinfo2().fields
            return info[4] + info[7]  # in mapped blocks, and in use in the arenas
        if hasattr(libc, "malloc_zone_statistics"):  # macOS
            statistics = (ctypes.c_size_t * 4)()
            libc.malloc_zone_statistics(None, statistics)
            return statistics[1]  # size_in_use
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return 0


class _GlibcInfo(ctypes.Structure):
    _fields_ = [("fields", ctypes.c_size_t * 10)]


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
