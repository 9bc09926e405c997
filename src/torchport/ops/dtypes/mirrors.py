"""Host memory that on CUDA would be the very memory of a device tensor, such as the values of a CSR matrix.

The device tensor holds the truth. Its mirror is filled before each use, and copied back if the use changed it.
Version counters cannot tell either change, because `.data` and fused optimizers leave them alone.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from torchport.host import HOST

_ORIGINAL = "_torchport_original"  # on the host storage, so that every view of it follows


def link(host: Tensor, original: Tensor) -> None:
    """Make `host`, which has the shape and values of the device tensor, its mirror."""
    setattr(host.untyped_storage(), _ORIGINAL, (original.data, _geometry(host)))


def share(host: Tensor, device: torch.device) -> Tensor | None:
    """A differentiable upload that `host` mirrors from now on. None if it is only a part of a mirror."""
    original, geometry = getattr(host.untyped_storage(), _ORIGINAL, (None, _geometry(host)))
    if geometry != _geometry(host):
        return None
    uploaded = host.to(device)
    if original is None:
        link(host, uploaded)
    else:
        uploaded.data = original
    return uploaded


def refresh(hosts: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Bring up to date those of these strided tensors that are in a mirror. Returns each mirror and its original."""
    storages = {id(storage): storage for host in hosts if hasattr(storage := host.untyped_storage(), _ORIGINAL)}
    pairs = []
    for storage in storages.values():
        original, geometry = getattr(storage, _ORIGINAL)
        with torch.inference_mode():
            pairs.append((_on(storage, original.dtype, *geometry).copy_(original), original))
    return pairs


@contextlib.contextmanager
def in_step(hosts: Iterable[Tensor]) -> Iterator[None]:
    """Inside, these tensors may be read and written."""
    pairs = refresh(hosts)
    before = [_bytes_of(mirror).clone() for mirror, _ in pairs]
    yield
    for (mirror, original), old in zip(pairs, before, strict=True):
        if not torch.equal(_bytes_of(mirror)[: len(old)], old):
            with torch.inference_mode():
                original.copy_(mirror)


def _geometry(host: Tensor) -> tuple[Any, ...]:
    return host.storage_offset(), host.shape, host.stride()


def _on(storage: UntypedStorage, dtype: torch.dtype, *geometry: Any) -> Tensor:
    return torch.ops.aten.empty.memory_format([0], dtype=dtype, device=HOST).set_(storage, *geometry)


def _bytes_of(mirror: Tensor) -> Tensor:
    return _on(mirror.untyped_storage(), torch.uint8)
