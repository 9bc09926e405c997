"""The stand-in for CuPy as a compiler and launcher of raw kernels on torch's tensors. It has no arrays."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch

from torchport.core.errors import not_portable
from torchport.kernels.cuda_cpp.by_name import NamedKernel
from torchport.kernels.cuda_cpp.extensions import TOOLKIT

__all__ = ["ElementwiseKernel", "RawKernel", "RawModule", "ReductionKernel", "__version__", "memoize"]
__version__ = "13.6.0"

_DEVICE_VARIABLE = re.compile(r"__(?:device|managed)__[^(){};]*[;=]")


class RawKernel:
    def __init__(self, code: str, name: str, options: Sequence[str] = (), backend: str = "nvrtc", **_: Any) -> None:
        self.code, self.name, self.options, self.backend = code, name, tuple(options), backend
        self.max_threads_per_block, self.max_dynamic_shared_size_bytes = 1024, 48 * 1024
        self._kernel = NamedKernel(code, name, options)

    def __call__(
        self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], shared_mem: int = 0, stream: Any = None
    ) -> None:
        self._kernel.launch(grid, block, args, shared_mem)

    def compile(self, log_stream: Any = None) -> None:
        """The first launch compiles."""


class RawModule:
    def __init__(self, *, code: str | None = None, path: Any = None, options: Sequence[str] = (), **_: Any) -> None:
        self.code, self.path, self.options = code, path, tuple(options)
        self._kernels: dict[str, RawKernel] = {}

    def get_function(self, name: str) -> RawKernel:
        if self.code is None:
            raise not_portable(f"{Path(self.path).name} is compiled for NVIDIA's GPUs", "Give RawModule the source.")
        if name not in self._kernels:
            if self._kernels and _DEVICE_VARIABLE.search(self.code):  # each kernel is built on its own
                raise not_portable("a RawModule's kernels cannot share a __device__ variable", "Pass a tensor instead.")
            self._kernels[name] = RawKernel(self.code, name, self.options)
        return self._kernels[name]

    def get_global(self, name: str) -> NoReturn:
        raise not_portable(f"the RawModule's variable {name} cannot be reached from Python", "Pass a tensor instead.")

    def compile(self, log_stream: Any = None) -> None:
        """A kernel's first launch compiles it."""


class ElementwiseKernel:
    """It may be defined, but it works on CuPy's arrays."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise not_portable(
            f"a cupy.{type(self).__name__} cannot be launched without an NVIDIA GPU",
            "Write that step with torch operations, or turn off the option that selects the kernel.",
        )


class ReductionKernel(ElementwiseKernel):
    pass


def memoize(for_each_device: bool = False) -> Callable[[Any], Any]:
    return functools.cache


def compile_with_cache(source: str, options: Sequence[str] = (), *args: Any, **kwargs: Any) -> RawModule:
    """CuPy 13 removed it, and older programs still call it."""
    return RawModule(code=source, options=options)


def get_cuda_path() -> str:
    return str(TOOLKIT)


class Stream:
    """A launch ends before it returns, so streams and devices only have to be there."""

    ptr = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *details: object) -> None:
        pass

    def use(self) -> Any:
        return self

    def synchronize(self) -> None:
        pass


class ExternalStream(Stream):
    pass


class Device(Stream):
    def __init__(self, device: int | None = None) -> None:
        self.id = torch.cuda.current_device() if device is None else int(device)


def get_current_stream(device_id: int = -1) -> Stream:
    return Stream()
