"""The runtime library, seen from Python."""

from __future__ import annotations

import ctypes
import itertools
import os
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_double, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, NamedTuple

from torchport.core.errors import TorchportError

_KINDS = {"p": "pointer", "f": "float", "i": "signed", "u": "unsigned", "b": "bool", "o": "other"}


class KernelStatistics(NamedTuple):
    name: str
    file: str
    line: int
    launches: int
    seconds: float
    check: str  # empty if both thread orders gave the same result


class Failure(NamedTuple):
    kind: str  # refused, race, crash, spin or assert
    message: str


class Parameter(NamedTuple):
    kind: str
    size: int


class KernelError(TorchportError):
    """A launch by name failed. `kind` is a `Failure`'s, or `launch` for bad sizes or arguments."""

    def __init__(self, message: str, kind: str = "launch") -> None:
        super().__init__(message)
        self.kind = kind


class _ExportedKernel(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("parameters", c_char_p),
        ("launch", ctypes.CFUNCTYPE(c_char_p, POINTER(c_uint), POINTER(c_void_p))),
    )


class Engine:
    """Loads the runtime where extensions can find it."""

    def __init__(self, library: str | os.PathLike[str]) -> None:
        ctypes.CDLL(os.fspath(library), ctypes.RTLD_GLOBAL)
        self._library = ctypes.CDLL(None)  # as extensions do: if another runtime came first, all use that one
        self.add_region = self._function("add_region", None, c_void_p, c_size_t)
        self.remove_region = self._function("remove_region", None, c_void_p)
        self.set_threads = self._function("set_threads", None, c_int)
        self.set_patience = self._function("set_patience", None, c_double)
        self.launches = self._function("launches", c_uint64)
        self.region_functions = tuple(ctypes.cast(f, c_void_p).value for f in (self.add_region, self.remove_region))

    def _function(self, name: str, result: Any, *parameters: Any) -> Any:
        function = getattr(self._library, f"torchport_cuda_{name}")
        function.restype, function.argtypes = result, parameters
        return function

    def statistics(self) -> list[KernelStatistics]:
        rows = (line.split("\t", 5) for line in os.fsdecode(self._function("statistics", c_char_p)()).split("\n")[:-1])
        return [
            KernelStatistics(name, file, int(line), int(launches), int(nanoseconds) / 1e9, check)
            for name, line, launches, nanoseconds, check, file in rows
        ]

    def take_failure(self) -> Failure | None:
        """The calling thread's last one."""
        kind = self._function("take_fault", c_char_p)()
        return Failure(kind.decode(), os.fsdecode(self._function("last_message", c_char_p)())) if kind else None

    def kernel(self, library: str | os.PathLike[str], name: str) -> Kernel:
        """One of those that were given to `exports`."""
        list_kernels = ctypes.CDLL(os.fspath(library)).torchport_cuda_kernels
        list_kernels.restype = POINTER(_ExportedKernel)
        for exported in itertools.takewhile(lambda each: each.name, list_kernels()):
            if exported.name.decode() == name:
                return Kernel(self, exported)
        raise KernelError(f"torchport: the CUDA source has no kernel {name}. Check its name.")


class Kernel:
    def __init__(self, engine: Engine, exported: _ExportedKernel) -> None:
        self._engine, self._launch = engine, exported.launch
        self.name: str = exported.name.decode()
        self.parameters = [Parameter(_KINDS[code[0]], int(code[1:])) for code in exported.parameters.decode().split()]

    def launch(
        self, grid: Sequence[int], block: Sequence[int], arguments: Sequence[bytes], shared_bytes: int = 0
    ) -> None:
        given, wanted = [len(each) for each in arguments], [parameter.size for parameter in self.parameters]
        if given != wanted:
            raise self._misuse(f"takes arguments of {wanted} bytes, and was given {given}")
        sizes = (*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3], shared_bytes)
        where = f"a grid of {tuple(grid)}, blocks of {tuple(block)} and {shared_bytes} bytes of shared memory"
        if not (0 < len(grid) <= 3 and 0 < len(block) <= 3 and all(0 <= size < 2**32 for size in sizes)):
            raise self._misuse(f"cannot be launched with {where}")
        buffers = [ctypes.create_string_buffer(each, max(len(each), 32)) for each in arguments]  # so 16-byte aligned
        pointers = (c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        self._engine.take_failure()
        if problem := self._launch((c_uint * 7)(*sizes), pointers):
            if failure := self._engine.take_failure():
                raise KernelError(failure.message, failure.kind)
            raise self._misuse(f"cannot be launched with {where}: {os.fsdecode(problem)}")

    def _misuse(self, problem: str) -> KernelError:
        return KernelError(f"torchport: the CUDA kernel {self.name} {problem}. Correct the launch.")
