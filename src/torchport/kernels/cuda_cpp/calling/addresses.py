"""Host addresses for device tensors, for a kernel that is launched by name and so needs none of torch's C++."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, UntypedStorage

from torchport.core.events import Events
from torchport.host import HOST
from torchport.kernels.cuda_cpp.calling.native import running_engine
from torchport.kernels.cuda_cpp.calling.rows import KernelRows
from torchport.kernels.cuda_cpp.calling.staging import tensor_on

_ALIGNMENT = 512  # as CUDA's memory has


@contextlib.contextmanager
def on_host(events: Events, tensors: Sequence[Tensor]) -> Iterator[list[int]]:
    """The address of each tensor's first element. What kernels write there inside is in the tensors afterwards."""
    engine = running_engine()
    rows, storages = KernelRows.of(events, engine), [tensor.untyped_storage() for tensor in tensors]
    copies = {storage: _host_bytes(storage) for storage in dict.fromkeys(storages)}
    engine.set_threads(torch.get_num_threads())
    for copy in copies.values():
        engine.add_region(copy.data_ptr(), len(copy))
    try:
        starts = (copies[storage].data_ptr() for storage in storages)
        yield [start + int(each.storage_offset()) * each.itemsize for start, each in zip(starts, tensors, strict=True)]
    finally:
        for storage, copy in copies.items():
            engine.remove_region(copy.data_ptr())
            if storage.device != HOST:
                tensor_on(storage).copy_(copy)
        rows.update()


def _host_bytes(storage: UntypedStorage) -> Tensor:
    if storage.device == HOST:
        return tensor_on(storage)
    room = torch.empty(storage.nbytes() + _ALIGNMENT, dtype=torch.uint8, device=HOST)
    return room[-room.data_ptr() % _ALIGNMENT :][: storage.nbytes()].copy_(tensor_on(storage))
