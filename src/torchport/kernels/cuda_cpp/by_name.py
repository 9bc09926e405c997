"""Kernels that are given as text and launched by name, as CuPy's, numba's and `_compile_kernel`'s are."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from torchport.compat.opaque_calls import call_opaque
from torchport.compat.private_attributes import never_compile
from torchport.core.errors import NotPortableError, not_portable
from torchport.core.runtime import Runtime
from torchport.gpus.locations import Locations
from torchport.kernels.cuda_cpp import engine
from torchport.kernels.cuda_cpp.building.build import build_source
from torchport.kernels.cuda_cpp.calling import addresses
from torchport.kernels.cuda_cpp.calling.native import running_engine
from torchport.kernels.cuda_cpp.pointers import Pointer, pointer_at, refuse_tables

_INTEGER_KINDS = ("signed", "unsigned", "bool")


class NamedKernel:
    """Built at its first launch, so that a program may compile kernels that it never runs."""

    def __init__(self, source: str, name: str, options: Sequence[str] = ()) -> None:
        self._source, self.name, self._options = source, name, tuple(options)

    @functools.cached_property
    def library(self) -> Path:
        running_engine()  # the library loads only after it
        file = re.sub(r"\W+", "_", self.name).strip("_")[:80]
        return build_source(file, self._source + engine.exports([self.name]), self._options)

    @functools.cached_property
    def _kernel(self) -> engine.Kernel:
        return running_engine().kernel(self.library, self.name)

    @never_compile
    def launch(self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], shared_bytes: int = 0) -> None:
        """`args` are tensors, their `data_ptr()`, numbers, and NumPy's records for structs."""
        parameters = self._kernel.parameters
        if len(args) != len(parameters):
            raise self._misuse(f"takes {len(parameters)} arguments, and was given {len(args)}")
        # torch.compile hands NumPy's scalars back as arrays.
        values = [each[()] if isinstance(each, np.ndarray) else each for each in args]
        pointers = {
            place: found
            for place, pair in enumerate(zip(values, parameters, strict=True))
            if (found := self._pointer(*pair))
        }
        offsets = {place: pointer.offset for place, pointer in pointers.items()}
        packed = [b"" if at in offsets else self._packed(each, parameters[at]) for at, each in enumerate(values)]

        def run(tensors: list[Tensor]) -> None:
            refuse_tables(self.name, tensors)
            with on_host(tensors) as starts:
                for (place, offset), start in zip(offsets.items(), starts, strict=True):
                    packed[place] = self._packed(start + offset, parameters[place])
                self.launch_packed(grid, block, packed, shared_bytes)

        grid, block = tuple(grid), tuple(block)
        call_opaque(run, [pointer.tensor for pointer in pointers.values()])

    def launch_packed(self, grid: Sequence[int], block: Sequence[int], args: list[bytes], shared_bytes: int) -> None:
        try:
            self._kernel.launch([int(size) for size in grid], [int(size) for size in block], args, int(shared_bytes))
        except engine.KernelError as error:
            if error.kind == "refused":
                raise NotPortableError(*error.args) from None
            raise

    def _pointer(self, value: Any, parameter: engine.Parameter) -> Pointer | None:
        if isinstance(value, Tensor):
            return Pointer(value, 0)
        if found := getattr(value, "pointer", None):
            return found
        if parameter.kind != "pointer" or value is None or (isinstance(value, int | np.integer) and value == 0):
            return None
        if isinstance(value, int | np.integer) and (found := pointer_at(int(value))):
            return found
        raise self._misuse(f"was given {value!r:.60} for a pointer, which is not the data_ptr() of one living tensor")

    def _packed(self, value: Any, parameter: engine.Parameter) -> bytes:
        if value is None or isinstance(value, int | np.integer | np.bool_):
            # Zero has the same bytes in every type.
            if parameter.kind in ("pointer", *_INTEGER_KINDS) or not value:
                return (int(value or 0) % 256**parameter.size).to_bytes(parameter.size, "little")
        elif isinstance(value, float | np.floating) and parameter.kind == "float":
            return np.array(value, f"f{parameter.size}").tobytes()
        elif parameter.kind == "other" and (record := np.asarray(value)).nbytes == parameter.size:
            return record.tobytes()
        raise self._misuse(f"was given {value!r:.60} for a parameter of {parameter.size} bytes ({parameter.kind})")

    def _misuse(self, problem: str) -> NotPortableError:
        return not_portable(f"the CUDA kernel {self.name} {problem}", "Correct the launch's arguments.")


def is_for_kernels(tensor: Tensor) -> bool:
    return Locations.active is not None and Locations.active.is_on_gpu(tensor)


@contextlib.contextmanager
def on_host(memories: Sequence[Tensor | np.ndarray]) -> Iterator[list[int]]:
    """The address of each one's first element, for kernels to read and write."""
    if Runtime.active is None:
        raise not_portable("a CUDA kernel is launched after torchport was disabled", "Enable it again.")
    running = running_engine()
    with contextlib.ExitStack() as stack:
        for array in (each for each in memories if isinstance(each, np.ndarray) and each.size):
            start, end = _byte_bounds(array)
            running.add_region(start, end - start)
            stack.callback(running.remove_region, start)
        tensors = [each for each in memories if isinstance(each, Tensor)]
        starts = iter(stack.enter_context(addresses.on_host(Runtime.active.events, tensors)))
        yield [next(starts) if isinstance(each, Tensor) else each.ctypes.data for each in memories]


def _byte_bounds(array: np.ndarray) -> tuple[int, int]:
    return getattr(np.lib, "array_utils", np).byte_bounds(array)  # NumPy 2 moved it
