"""What a shared library can do with a tensor, judged by the symbols and libraries that its file names."""

from __future__ import annotations

import mmap
import struct
from typing import NamedTuple

from torchport.core.host_builds import STAMP_START

_TORCH_LIBRARIES = (b"libc10.", b"libtorch")
_HEADER_BYTES = 2**17  # a Mach-O file names its libraries within these
_STRING_TABLE, _LOADED = 3, 2  # an ELF section's type and flag
# In the name of each of torch's accessors, and of the error that the inlined one raises.
_RAW_MEMORY = b"data_ptr"
_KERNELS_FOR = {
    "mps": (b"Metal.framework", b"N2at3mps", b"N2at6native3mps", b"N5torch3mps", b"aoti_torch_mps"),
    "xpu": (b"libsycl", b"libc10_xpu"),
    "cuda": (b"libcudart", b"libc10_cuda", b"libamdhip"),
}


class Binary(NamedTuple):
    # It reads tensors' memory itself and has no code for the device. One that only calls torch's ops runs anywhere.
    needs_host: bool


def inspect_binary(path: str, device_type: str) -> Binary | None:
    """None for a library that does not link to torch, cannot be read, or is CUDA code that is staged already."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            start, stop = _library_names(data)
            if all(data.find(name, start, stop) < 0 for name in _TORCH_LIBRARIES):
                return None
            if data.find(STAMP_START.encode()) >= 0:
                return None
            has_kernels = any(data.find(mark) >= 0 for mark in _KERNELS_FOR.get(device_type, ()))
            return Binary(needs_host=not has_kernels and data.find(_RAW_MEMORY) >= 0)
    except (OSError, ValueError, struct.error):
        return None


def _library_names(data: mmap.mmap) -> tuple[int, int]:
    """The part of the file that names what it links to. Every extension is asked, and some are hundreds of MB."""
    if data[:6] != b"\x7fELF\x02\x01":  # 64 bits, little-endian
        return 0, _HEADER_BYTES
    table, entry_size, entries = struct.unpack_from("<Q10xHH", data, 0x28)
    for index in range(entries):
        kind, flags, offset, size = struct.unpack_from("<4xIQ8xQQ", data, table + index * entry_size)
        if kind == _STRING_TABLE and flags & _LOADED:
            return offset, offset + size
    return 0, len(data)
