"""Selecting, placing and counting elements."""

from __future__ import annotations

import torch
from torch import Tensor

from torchport.ops.replacements.table import replaces, require, require_within, widened


def _flat_positions(self: Tensor, index: Tensor) -> Tensor:
    require(index.dtype == torch.int64, self.numel())
    require_within(index, -self.numel(), self.numel() - 1)
    return torch.where(index < 0, index + self.numel(), index).reshape(-1)


@replaces("take")
def take(self: Tensor, index: Tensor) -> Tensor:
    return self.reshape(-1).index_select(0, _flat_positions(self, index)).view(index.shape)


@replaces("repeat")
def complex_repeat(self: Tensor, repeats: list[int]) -> Tensor:
    require(self.is_complex(), len(repeats) >= self.dim())
    return torch.view_as_complex(torch.view_as_real(self.resolve_conj()).repeat(*repeats, 1))


@replaces("put_")
def put_(self: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    require(source.dtype == self.dtype, source.numel() == index.numel(), source.device == self.device)
    require(source.untyped_storage().data_ptr() != self.untyped_storage().data_ptr())
    target = self.contiguous()
    target.view(-1).index_put_((_flat_positions(self, index),), source.reshape(-1), accumulate)
    return target


@replaces("embedding_renorm_")
def embedding_renorm_(self: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    require(self.dim() == 2, self.is_floating_point(), indices.dtype in (torch.int32, torch.int64))
    require_within(indices, 0, len(self) - 1)
    places = indices.reshape(-1).long()
    rows = widened(self.index_select(0, places))
    norms = torch.linalg.vector_norm(rows, norm_type, dim=1, keepdim=True)
    rows = torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return self.index_put_((places,), rows.to(self.dtype))  # a repeated index writes the same row again


@replaces("isin")
def isin(elements: Tensor, tests: Tensor, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """By binary search, so that memory grows with the sum of the sizes and not with their product."""
    dtype = torch.result_type(elements, tests)
    device = (elements if isinstance(elements, Tensor) else tests).device
    require(*(torch.as_tensor(each).dtype != torch.bool for each in (elements, tests)), not dtype.is_complex)
    if not isinstance(tests, Tensor):
        return elements != tests if invert else elements == tests
    if not isinstance(elements, Tensor):
        return (tests == elements).any() != invert
    if not (elements.numel() and tests.numel()):
        return torch.full(elements.shape, invert, dtype=torch.bool, device=device)
    wanted, known = elements.to(dtype).reshape(-1).contiguous(), tests.to(dtype).reshape(-1).sort().values
    # NaN sorts last and would mislead the search. It equals nothing, so the comparison below still sees it.
    keys = known.masked_fill(known.isnan(), torch.inf) if dtype.is_floating_point else known
    nearest = known.index_select(0, torch.searchsorted(keys, wanted).clamp(max=len(known) - 1))
    return (nearest != wanted if invert else nearest == wanted).view(elements.shape)


@replaces("mode")
def mode(self: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The smallest of the commonest values, and the last place where it occurs."""
    require(self.numel(), self.dim(), not self.is_complex())
    values, places = (self.to(torch.uint8) if self.dtype == torch.bool else self).sort(dim=dim, stable=True)
    starts_run = (values != values.roll(1, dim)).int()
    runs = starts_run.cumsum(dim) - starts_run.narrow(dim, 0, 1)
    lengths = torch.zeros_like(starts_run).scatter_add(dim, runs, torch.ones_like(starts_run))
    run_end = lengths.cumsum(dim).gather(dim, lengths.argmax(dim, keepdim=True)) - 1
    value, place = values.gather(dim, run_end).to(self.dtype), places.gather(dim, run_end)
    return (value, place) if keepdim else (value.squeeze(dim), place.squeeze(dim))


@replaces("_nested_tensor_from_mask_left_aligned")
def is_left_aligned(t: Tensor, mask: Tensor) -> bool:
    """nn.TransformerEncoder asks this in eval mode, before it looks at the device."""
    require(mask.dtype == torch.bool, t.dim() == 3, mask.shape == t.shape[:2])
    return not (mask[:, 1:] & ~mask[:, :-1]).any()


@replaces("_convert_indices_from_coo_to_csr")
def compress_rows(self: Tensor, size: int, *, out_int32: bool = False) -> Tensor:
    require(self.dim() == 1, self.numel())
    rows = torch.arange(size + 1, dtype=self.dtype, device=self.device)
    return torch.searchsorted(self.contiguous(), rows, out_int32=out_int32)


@replaces("_convert_indices_from_csr_to_coo")
def expand_rows(starts: Tensor, columns: Tensor, *, out_int32: bool = False, transpose: bool = False) -> Tensor:
    require(starts.dim() == columns.dim() == 1, columns.numel())
    entries = torch.arange(len(columns), dtype=starts.dtype, device=starts.device)
    rows = torch.searchsorted(starts.contiguous(), entries, right=True, out_int32=out_int32) - 1
    pair = [rows, columns.to(rows.dtype)]
    return torch.stack(pair[::-1] if transpose else pair)
