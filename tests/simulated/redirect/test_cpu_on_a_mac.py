"""`--device cpu` on a machine that has mps, which torch then takes for its accelerator."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import torchport


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_is_recomputed_under_its_autocast(reentrant):
    dtypes = []

    def square(x):
        dtypes.append((x @ x).dtype)
        return (x @ x).sin()

    with torchport.enable("cpu", written_for="cuda", quiet=True):
        with torch.autocast("cuda"):
            out = checkpoint(square, torch.ones(2, 2, device="cuda", requires_grad=True), use_reentrant=reentrant)
        out.sum().backward()
    assert dtypes == [torch.float16, torch.float16]
