"""Printing a host-backed tensor as torch prints a plain one on the device."""

from __future__ import annotations

import torch

from torchport.compat.private_names import _add_suffixes, _tensor_str
from torchport.gpus.locations import Locations

_PREFIX = "tensor("
_COMPLEX_OF = {torch.float32: torch.complex64, torch.float64: torch.complex128}


def describe(tensor: torch.Tensor, host: torch.Tensor, written_for: str) -> str:
    index = 0 if Locations.active is None else Locations.active.gpu_of(tensor).index
    suffixes = [f"device='{written_for}:{index}'"]
    if host.layout != torch.strided:
        return _add_suffixes(repr(host)[:-1], suffixes + _autograd_suffixes(tensor), len(_PREFIX), False)
    if host.numel() == 0 and host.dim() != 1:
        suffixes.append(f"size={tuple(host.shape)}")
    default = torch.get_default_dtype()
    if host.dtype not in ((default, _COMPLEX_OF.get(default), torch.int64) if host.numel() else (default,)):
        suffixes.append(f"dtype={host.dtype}")
    values = _PREFIX + _tensor_str(host, len(_PREFIX))
    text = _add_suffixes(values, suffixes + _autograd_suffixes(tensor), len(_PREFIX), False)
    return f"Parameter containing:\n{text}" if isinstance(tensor, torch.nn.Parameter) else text


def _autograd_suffixes(tensor: torch.Tensor) -> list[str]:
    if tensor.grad_fn is not None:
        return [f"grad_fn=<{type(tensor.grad_fn).__name__}>"]
    return ["requires_grad=True"] if tensor.requires_grad else []
