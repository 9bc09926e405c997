"""Reading and writing device memory through flat copies alone, the transfer that is least likely to be wrong."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import torch
from torch import Tensor

from torchport.host import HOST

MARGIN = 64  # elements watched on each side of a written view


def span(shape: Sequence[int], stride: Sequence[int]) -> int:
    """How many elements of storage lie between a view's first and its last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))


def contiguous_stride(shape: Sequence[int]) -> tuple[int, ...]:
    stride, step = [], 1
    for size in reversed(shape):
        stride.append(step)
        step *= max(size, 1)
    return tuple(reversed(stride))


def is_plain(tensor: Tensor) -> bool:
    """Whether it is laid out as a new tensor would be. `is_contiguous` overlooks offsets and size-1 dimensions."""
    return tensor.stride() == contiguous_stride(tensor.shape) and not tensor.storage_offset() and not tensor.is_conj()


def wait_for(device: torch.device) -> None:
    """Finish the device's queued work. An error that it had kept for later is raised here."""
    if device.type == "mps":
        torch.mps.synchronize()
    elif device.type != "cpu":
        torch.get_device_module(device.type).current_stream(device).synchronize()


def bits(values: Tensor) -> Tensor:
    """The bytes of a host tensor, one row an element, so that NaN equals itself."""
    flat = values.reshape(-1)
    flat = flat if flat.stride() == (1,) else flat.new_empty(flat.shape).copy_(flat)
    return flat.view(torch.uint8).view(-1, values.element_size())


def bytes_of(values: Tensor) -> bytes:
    """Without numpy, which may be absent."""
    flat = bits(values)
    return ctypes.string_at(flat.data_ptr(), flat.numel())


def same_bits(one: Tensor, other: Tensor) -> bool:
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    words = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}.get(one.element_size())
    one, other = one.resolve_conj().resolve_neg(), other.resolve_conj().resolve_neg()
    return torch.equal(one.view(words), other.view(words)) if words else torch.equal(bits(one), bits(other))


class Snapshot:
    """A host copy of the memory that a tensor covers, gaps included, and of `margin` elements on each side."""

    def __init__(self, tensor: Tensor, margin: int = 0) -> None:
        self.tensor = tensor
        self.shape, self.stride, self.offset = tensor.shape, tensor.stride(), int(tensor.storage_offset())
        self.device, self.is_conj = tensor.device, tensor.is_conj()
        length = span(self.shape, self.stride)
        # A thin slice of a large tensor is copied alone, and what lies between its elements goes unwatched.
        self.is_flat = 0 < length <= 4 * tensor.numel() + 2**20
        self.start = max(self.offset - margin, 0)
        self.tail = tensor.untyped_storage().nbytes() // tensor.element_size() - self.offset - length
        self.stop = self.offset + length + min(margin, self.tail)
        self.region = self.read()

    def _source(self) -> Tensor:
        return self.tensor.as_strided((self.stop - self.start,), (1,), self.start) if self.is_flat else self.tensor

    def read(self) -> Tensor:
        """The region as it is now."""
        source = self._source()
        return torch.empty(source.shape, dtype=source.dtype, device=HOST).copy_(source)

    def write(self, region: Tensor) -> None:
        self._source().copy_(region)

    def view(self, region: Tensor) -> Tensor:
        """The tensor's own elements within a copy of the region."""
        return region.as_strided(self.shape, self.stride, self.offset - self.start) if self.is_flat else region

    @property
    def values(self) -> Tensor:
        return self.view(self.region)

    @property
    def is_reshaped(self) -> bool:
        return self.tensor.shape != self.shape or self.tensor.stride() != self.stride

    def shares_storage(self, other: Snapshot) -> bool:
        return self.tensor.untyped_storage() is other.tensor.untyped_storage()

    def byte_range(self) -> tuple[int, int]:
        size = self.tensor.element_size()
        return self.offset * size, (self.offset + span(self.shape, self.stride)) * size


def to_host(tensor: Tensor) -> Tensor:
    return Snapshot(tensor).values


def overwrite(tensor: Tensor, values: Tensor) -> None:
    """Give a tensor the host's `values`, resizing it as an `out=` argument would be."""
    if tensor.shape != values.shape:
        tensor.resize_(values.shape)
    snapshot = Snapshot(tensor, MARGIN)
    own = snapshot.values
    for dimension, step in enumerate(own.stride()):
        if step == 0 and own.shape[dimension] > 1:  # an expanded tensor takes one value for all
            own, values = own.narrow(dimension, 0, 1), values.narrow(dimension, 0, 1)
    own.copy_(values)
    snapshot.write(snapshot.region)


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """A device copy of host values, with their strides if they are dense."""
    dense = torch.empty_like(values).copy_(values)
    moved = torch.empty_strided(dense.shape, dense.stride(), dtype=dense.dtype, device=device)
    moved.as_strided((dense.numel(),), (1,)).copy_(dense.as_strided((dense.numel(),), (1,)))
    return moved
