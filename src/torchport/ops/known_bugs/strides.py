"""Kernels that mishandle a layout or a size."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.compat.patching import Function
from torchport.ops.known_bugs.record import Avoidance, plain_copy

_WIDEST_SORT = 2**22
_LARGEST_FRAME = 2**16 - 1


def _in_a_copy(kernel: Function, self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return self.copy_(kernel(plain_copy(self), *args, **kwargs))


def _is_strided_before_macos_15(self: Tensor, *_: Any, **__: Any) -> bool:
    return not self.is_contiguous() and not torch.backends.mps.is_macos_or_newer(15, 0)


def _is_one_element_of_a_column(self: Tensor, *_: Any) -> bool:
    return self.numel() == 1 and self.storage_offset() > 0


def _sorts_wide_columns(self: Tensor, *, dim: int = -1, **_: Any) -> bool:
    return self.dim() > 1 and dim in (0, -self.dim()) and self.shape[1:].numel() > _WIDEST_SORT


def _sort_rows(
    kernel: Function, self: Tensor, *, stable: bool | None, dim: int, descending: bool = False, **outs: Tensor
) -> tuple[Tensor, ...]:
    rows = self.movedim(0, -1).contiguous().sort(stable=bool(stable), descending=descending)
    results = [each.movedim(-1, 0) for each in rows]
    if not outs:
        return tuple(map(plain_copy, results))
    return tuple(
        (out if out.shape == self.shape else out.resize_(self.shape)).copy_(result)
        for out, result in zip((outs["values"], outs["indices"]), results, strict=True)
    )


def _batch_norm_with_plain_layout(kernel: Function, grad: Tensor, input: Tensor, *args: Any) -> Any:
    grad_input, *others = kernel(grad.contiguous(), input.contiguous(), *args)
    return grad_input if grad_input is None else torch.empty_like(input).copy_(grad_input), *others


def _pads_large_frames(self: Tensor, pad: list[int], *_: Any, **__: Any) -> bool:
    """The limit applies to the padded sizes after a padded dimension, and to the last one."""
    if self.dim() < 5 or len(pad) % 2 or len(pad) > 2 * self.dim():
        return False
    inner = 1
    for size, before, after in zip(reversed(self.shape), pad[::2], pad[1::2], strict=False):
        if (before or after) and max(inner, self.size(-1) + pad[0] + pad[1]) > _LARGEST_FRAME:
            return True
        inner *= size + before + after
    return False


def _pad_by_copying(kernel: Function, self: Tensor, pad: list[int], value: Any = 0) -> Tensor:
    edges = list(zip(range(-1, -self.dim() - 1, -1), pad[::2], pad[1::2], strict=False))
    shape = list(self.shape)
    for dim, before, after in edges:
        shape[dim] += before + after
        self = self.narrow(dim, max(-before, 0), self.size(dim) + min(before, 0) + min(after, 0))
    padded = inside = self.new_full(shape, value)
    for dim, before, _ in edges:
        inside = inside.narrow(dim, max(before, 0), self.size(dim))
    inside.copy_(self)
    return padded


def _pad_without_batch(kernel: Function, *args: Any) -> Tensor:
    """Four dimensions are right at any size. The backward ops take the gradient first."""
    *tensors, padding = args
    return kernel(*(each.flatten(0, 1) for each in tensors), padding).unflatten(0, tensors[0].shape[:2])


AVOIDANCES = (
    # https://github.com/pytorch/pytorch/issues/183885. The wheel of 2.13 sorts without MPSGraph.
    Avoidance(
        "argsort-dim0-large",
        "sort.stable sort.values_stable",
        "a sort along the last dimension",
        _sorts_wide_columns,
        _sort_rows,
        last=(2, 12),
    ),
    # https://github.com/pytorch/pytorch/issues/175189. The wheel of 2.13 makes such a copy itself.
    Avoidance(
        "batchnorm-backward-channels-last",
        "native_batch_norm_backward batch_norm_backward",
        "contiguous copies",
        lambda grad, input, *_: not input.is_contiguous(),
        _batch_norm_with_plain_layout,
        last=(2, 12),
    ),
    # https://github.com/ultralytics/ultralytics/issues/5817. The wheel of 2.11 clamps without MPSGraph.
    Avoidance(
        "clamp-inplace-box-columns",
        "clamp_",
        "a contiguous copy",
        _is_one_element_of_a_column,
        _in_a_copy,
        last=(2, 10),
    ),
    # https://github.com/pytorch/pytorch/pull/195147 has the trigger. The wheel of 2.15 pads without MPSGraph.
    Avoidance(
        "pad-5d-large-frame", "constant_pad_nd", "a fill and a copy", _pads_large_frames, _pad_by_copying, last=(2, 14)
    ),
    Avoidance(
        "pad-5d-large-frame",
        "reflection_pad3d replication_pad3d reflection_pad3d_backward replication_pad3d_backward",
        "the same in four dimensions",
        lambda *args: _pads_large_frames(*args[-2:]),
        _pad_without_batch,
        last=(2, 14),
    ),
    # https://github.com/pytorch/pytorch/pull/165267, which is newer than 2.9.
    Avoidance(
        "random-inplace-noncontiguous",
        "normal_ uniform_ exponential_ bernoulli_.float bernoulli_.Tensor random_ random_.from random_.to",
        "a contiguous copy",
        _is_strided_before_macos_15,
        _in_a_copy,
        last=(2, 9),
    ),
)
