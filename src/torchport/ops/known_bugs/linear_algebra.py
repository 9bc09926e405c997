"""Wrong results of the decompositions that mps has from torch 2.14 on."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from torchport.compat.patching import Function
from torchport.ops.known_bugs.record import Avoidance

_PROBE_SHAPE = (1024, 4, 4)  # ones may go to the CPU: https://github.com/pytorch/pytorch/issues/195937


def _wants_vectors(_matrix: Tensor, _full_matrices: bool = False, compute_uv: bool = True, *_: Any, **__: Any) -> bool:
    """Only the result shows whether a matrix lacks rank, so every one counts."""
    return compute_uv


def _svd_on_host(kernel: Function, matrix: Tensor, *args: Any, **kwargs: Any) -> Any:
    from torchport.host.run import run_on_host

    svd = torch.ops.aten._linalg_svd
    return run_on_host(svd.U if "U" in kwargs else svd.default, (matrix, *args), kwargs, matrix.device)


def _loses_null_vectors(outs: tuple[str, ...], kernel: Function) -> bool:
    rank_one = torch.ones(_PROBE_SHAPE, dtype=torch.float32, device="mps")
    try:
        left = kernel(rank_one, **{name: rank_one.new_empty(0) for name in outs})[0].cpu()
    except RuntimeError:  # some Macs cannot build that kernel
        return True
    return not (left.square().sum(-2) - 1).abs().max() < 0.01


# https://github.com/pytorch/pytorch/pull/196139 has the trigger, and its mend is newer than 2.14.0.
AVOIDANCES = tuple(
    Avoidance(
        "svd-rank-deficient",
        op,
        "the CPU",
        _wants_vectors,
        _svd_on_host,
        first=(2, 14),
        last=(2, 14),
        probe=functools.partial(_loses_null_vectors, outs),
        grade="slower",
    )
    for op, outs in (("_linalg_svd", ()), ("_linalg_svd.U", ("U", "S", "Vh")))
)
