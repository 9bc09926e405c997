"""The op that CUDA's autocast refuses."""

import math

import pytest
import torch

from torchport.core.runtime import Runtime


def test_binary_cross_entropy_runs_in_float32_and_is_reported(target):
    def rows():
        return [row for row in Runtime.active.events.as_json()["substitutions"] if "binary_cross" in row["what"]]

    loss, half, ones = torch.nn.BCELoss(), torch.full((1,), 0.5), torch.ones(1)
    with torch.autocast("cuda"):
        loss(half, ones)
        with torch.autocast("cuda", enabled=False):
            loss(half.cuda(), ones.cuda())
        assert not rows()
        result = loss(half.cuda().half(), ones.cuda())
    assert result.dtype == torch.float32 and result.item() == pytest.approx(math.log(2))
    assert [row["grade"] for row in rows()] == ["differs"]
