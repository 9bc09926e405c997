"""`numba.cuda.jit`."""

from __future__ import annotations

import builtins
import ctypes
import functools
import json
import re
from collections.abc import Callable
from pathlib import Path
from types import CellType, FunctionType
from typing import Any, NoReturn

import numba
import numpy as np
import torch
from llvmlite import binding
from numba.core.errors import NumbaError
from numba.core.sigutils import is_signature, normalize_signature

from torchport.compat.opaque_calls import call_opaque
from torchport.compat.private_attributes import never_compile
from torchport.core.errors import not_portable
from torchport.kernels.cuda_cpp.by_name import NamedKernel, on_host
from torchport.kernels.numba import arguments
from torchport.kernels.numba.language import REPLACED
from torchport.kernels.numba.requests import SYMBOL

_RAISED = "raised, or used an index outside an array. Run it with NUMBA_ENABLE_CUDASIM=1 to find the line"
# On one line, so that the engine's messages name the line of the Python function.
_KERNEL = (
    "namespace program {{ __global__ void {name}(uint64_t enter, uint64_t thread, const uint64_t* words, uint64_t size)"
    " {{ if (!torchport_numba::run_thread(enter, thread, words, size)) torchport_cuda::refuse({problem}); }} }}"
)
_THREADS_FOR_ALL = 256


def jit(func_or_sig: Any = None, device: bool = False, link: Any = (), **options: Any) -> Any:
    """The other options tune NVIDIA's compiler."""
    if isinstance(func_or_sig, FunctionType):
        return Kernel(func_or_sig, None)
    signatures = func_or_sig if isinstance(func_or_sig, list) else [func_or_sig]
    signature = signatures[0] if len(signatures) == 1 and is_signature(signatures[0]) else None
    return lambda function: Kernel(function, signature)


class Kernel:
    """Compiled at its first launch, so that a program may define kernels that cannot run here."""

    def __init__(self, function: FunctionType, signature: Any) -> None:
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self.py_func, self._signature = function, signature
        self._threads: dict[tuple[Any, ...], Any] = {}

    @functools.cached_property
    def _compiled(self) -> Any:
        signatures = [self._signature] if self._signature else []
        return numba.njit(*signatures, error_model="numpy", boundscheck=True)(_as_on_cuda(self.py_func))

    @property
    def _numba_type_(self) -> Any:
        """Lets compiled code call it."""
        return numba.typeof(self._compiled)

    def __call__(self, *args: Any) -> NoReturn:
        raise ValueError("Kernel launch configuration was not specified. Use kernel[blocks, threads](arguments).")

    def __getitem__(self, configuration: tuple[Any, ...]) -> Callable[..., None]:
        grid, block = configuration[:2]  # then a stream
        shared_bytes = configuration[3] if len(configuration) > 3 else 0
        sizes = [[int(size) for size in np.atleast_1d(each)] for each in (grid, block)]
        return functools.partial(self._launch, *sizes, int(shared_bytes))

    def forall(self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Callable[..., None]:
        threads = tpb or _THREADS_FOR_ALL
        return self[-(-ntasks // threads), threads, stream, sharedmem] if ntasks else lambda *args: None

    @functools.cached_property
    def _native(self) -> NamedKernel:
        code, name = self.py_func.__code__, re.sub(r"\W", "_", self.py_func.__name__) + "_"  # never a C++ keyword
        place = f"#line {code.co_firstlineno} {json.dumps(code.co_filename, ensure_ascii=False)}\n"
        source = Path(__file__).with_name("thread.cu").read_text() + place
        return NamedKernel(source + _KERNEL.format(name=name, problem=json.dumps(_RAISED)), f"program::{name}")

    @never_compile
    def _launch(self, grid: list[int], block: list[int], shared_bytes: int, *values: Any) -> None:
        declared = normalize_signature(self._signature)[0] if self._signature else None
        found: list[arguments.Argument] = []
        layouts = arguments.flatten(values, found, declared)
        enter = _link(self._native.library)
        if layouts not in self._threads:
            self._threads[layouts] = self._compile(layouts)
        thread, memories = self._threads[layouts], [each.array.memory for each in found]
        if torch.cuda.is_current_stream_capturing() and any(isinstance(m, np.ndarray) and m.ndim for m in memories):
            raise not_portable("a CUDA graph cannot capture a kernel on numba's own arrays", "Pass tensors instead.")

        def run(memories: list[Any]) -> None:
            words = np.zeros(1 + sum(1 + 2 * each.array.ndim for each in found), np.int64)
            with on_host([words, *memories]) as (start, *addresses):
                pairs = zip(found, addresses, strict=True)
                words[:-1] = [word for each, address in pairs for word in arguments.words_of(each.array, address)]
                packed = np.array([~enter, ~thread.address, start, shared_bytes], np.int64)
                self._native.launch_packed(grid, block, [word.tobytes() for word in packed], shared_bytes)

        call_opaque(run, memories)

    def _compile(self, layouts: tuple[Any, ...]) -> Any:
        try:
            return arguments.compile_thread(self, layouts)
        except NumbaError as error:
            raise not_portable(
                f"numba cannot compile the numba.cuda kernel {self.py_func.__name__} for the CPU",
                "The error above names the line. Write that step with torch operations.",
            ) from error


def _link(library: Path) -> int:
    """Gives compiled code the first library's entry points, and returns the address of `torchport_numba_enter`."""
    for name in ("torchport_numba_enter", SYMBOL):
        if not binding.address_of_symbol(name):
            binding.add_symbol(name, ctypes.cast(getattr(ctypes.CDLL(str(library)), name), ctypes.c_void_p).value)
    return binding.address_of_symbol("torchport_numba_enter")


def _as_on_cuda(function: FunctionType) -> FunctionType:
    known = {**vars(builtins), **function.__globals__}
    names = {name: REPLACED.get(id(value), value) for name, value in known.items()}
    cells = [CellType(REPLACED.get(id(cell.cell_contents), cell.cell_contents)) for cell in function.__closure__ or ()]
    return FunctionType(function.__code__, names, function.__name__, function.__defaults__, tuple(cells))
