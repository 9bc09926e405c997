"""The launch that this thread is running, and the only ways in which the engine touches the device.

Whatever goes through `compute` and `mutate` can be recorded and replayed. `download` ends a recording, because what
follows it depends on the tensors' contents. Moves use `TensorBase`, because the program's `Tensor.to` is patched.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchport.compat.private_names import TensorBase
from torchport.kernels.triton.engine.recording import Recorder, convert

HOST = torch.device("cpu")
is_cpu: Callable[[torch.Tensor], bool] = TensorBase.is_cpu.__get__  # quicker than the property, which is patched
_FIRST_PROGRAMS, _MOST_PROGRAMS = 8, 1 << 16


class History:
    """What earlier programs of a kernel with the same constants have shown."""

    def __init__(self) -> None:
        self.largest_block = 1
        self.visited: set[object] = set()
        self.tables: frozenset[str] = frozenset()  # the arguments whose few integers have steered it


class Launch:
    def __init__(
        self, device: torch.device, grid: tuple[int, ...], history: History, recorder: Recorder | None
    ) -> None:
        self.device, self.grid, self.history, self.recorder = device, grid, history, recorder
        # Masks and trip counts mostly depend on axis 0. With that axis slowest, programs that agree are neighbours.
        self.axis_strides: tuple[int, ...] = (grid[1] * grid[2], grid[2], 1)
        self.programs = np.zeros(1, np.int64)  # the numbers of those that are running, in order
        self.borrowers: dict[int, list[Any]] = {}  # for each argument's storage, the blocks that are views of it
        self.host_copies: dict[int, dict[object, np.ndarray]] = {}  # of small tables, until they are written
        self.filled: dict[object, torch.Tensor] = {}
        self.keeps_doubles_on_host = False
        self.written: set[int] = set()  # storages
        self.writes = 0
        self.budget = 1 << 17  # the most elements that one value should have, over all programs
        self.fixed_batch: int | None = None

    def most_programs(self, code: object) -> int:
        """How many programs should run this code at once."""
        return self.affordable_programs(code) if self.fixed_batch is None else self.fixed_batch

    def affordable_programs(self, code: object) -> int:
        """A few go first, to show how large the code's blocks are."""
        most = min(max(self.budget // self.history.largest_block, 1), _MOST_PROGRAMS)
        return most if code in self.history.visited else min(most, _FIRST_PROGRAMS)


class _NoLaunch:
    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        raise ValueError("The functions of triton.language can be called only inside a @triton.jit kernel.")


NO_LAUNCH: Any = _NoLaunch()


class _Thread(threading.local):
    launch: Launch = NO_LAUNCH


now = _Thread()


def compute(function: Callable[..., torch.Tensor], *args: Any) -> torch.Tensor:
    """Call a function that changes nothing. Its tensors must be direct arguments."""
    launch = now.launch
    if launch.keeps_doubles_on_host and any(isinstance(each, torch.Tensor) and is_cpu(each) for each in args):
        result = function(*_moved(args, HOST))
        return result if result.dtype is torch.float64 else TensorBase.to(result, launch.device)
    result = function(*args)
    if launch.recorder is not None:
        launch.recorder.add(function, args, result)
    return result


def mutate(function: Callable[..., object], memory: torch.Tensor, *args: Any) -> None:
    """Call a function that writes to an argument's memory."""
    launch = now.launch
    function(memory, *(_moved(args, memory.device) if launch.keeps_doubles_on_host else args))
    if launch.recorder is not None:
        launch.recorder.add(function, (memory, *args), None)


def upload(array: np.ndarray, carrier: torch.dtype | None = None) -> torch.Tensor:
    launch = now.launch
    tensor = torch.from_numpy(np.require(array, requirements=("C", "W")))
    if carrier is not None and tensor.dtype is not carrier:
        tensor = convert(tensor, carrier)
    if (device := _device_for(tensor.dtype)).type != "cpu":
        tensor = TensorBase.to(tensor, device)
    return tensor if launch.recorder is None else launch.recorder.constant(tensor, array)


def filled(number: float, carrier: torch.dtype, rank: int) -> torch.Tensor:
    """A tensor of one element. Unlike an upload, this does not wait for the device."""
    key = (repr(number), carrier, rank)
    if key not in (made := now.launch.filled):
        if len(made) > 256:
            made.clear()
        made[key] = torch.full((1,) * rank, number, dtype=carrier, device=_device_for(carrier))
    return made[key]


def _device_for(carrier: torch.dtype) -> torch.device:
    launch = now.launch
    if carrier is torch.float64 and launch.device.type == "mps":
        launch.keeps_doubles_on_host, launch.recorder = True, None
        return HOST
    return launch.device


def converted(tensor: torch.Tensor, carrier: torch.dtype, is_bitcast: bool = False) -> torch.Tensor:
    if tensor.dtype is carrier:
        return tensor
    if carrier is torch.float64 and _device_for(carrier) is HOST:
        tensor = TensorBase.to(tensor, HOST)
    return compute(torch.Tensor.view if is_bitcast else convert, tensor, carrier)


def download(tensor: torch.Tensor) -> np.ndarray:
    """A copy that nothing else writes to, with integers as int64."""
    now.launch.recorder = None
    return host_array(tensor)


def host_array(tensor: torch.Tensor) -> np.ndarray:
    array = TensorBase.numpy(tensor if is_cpu(tensor) else TensorBase.to(tensor, HOST))
    return array.astype(np.int64 if array.dtype.kind in "iu" else array.dtype, order="C")


def _moved(args: tuple[Any, ...], device: torch.device) -> list[Any]:
    return [TensorBase.to(each, device) if isinstance(each, torch.Tensor) else each for each in args]
