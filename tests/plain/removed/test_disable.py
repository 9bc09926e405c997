"""Switching off takes everything away again."""

import sys

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

import torchport

OWNERS = np, torch.jit, torch.serialization, torch.utils.data.Sampler, lr_scheduler.LRScheduler, lr_scheduler.StepLR


@pytest.fixture(scope="module")
def enabled():
    """The test switches torchport on itself."""


def state():
    return [{name: id(value) for name, value in vars(owner).items()} for owner in OWNERS], torch.symeig, torch.load


def test_disable():
    optimizer = torch.optim.SGD([torch.zeros(1)])
    with torchport.enable("cpu", quiet=True):
        pass  # which imports the submodules that it needs
    before = state()
    with torchport.enable("cpu", quiet=True):
        from torch._six import inf

        assert lr_scheduler.StepLR(optimizer, 1, verbose=inf == np.Inf).verbose
    assert state() == before
    assert "_six" not in vars(torch) and "torch._six" not in sys.modules
