"""Programs that work under plain python work the same beside the restored names."""

import inspect
import sys
import typing

import pytest
import torch

import torchport
from torchport.core.runtime import Runtime

OWN_SHIM = """
import numpy as np
earlier = np.__getattr__
np.__getattr__ = lambda name: (lambda array: array.item()) if name == "asscalar" else earlier(name)
import torch
print(np.asscalar(np.ones(1)), np.float)
"""


@pytest.fixture
def enabled():
    with torchport.enable("cpu", quiet=True):
        yield


@pytest.mark.parametrize("name", ["optim.lr_scheduler.ReduceLROnPlateau", "load", "amp.GradScaler"])
def test_options_can_be_filtered_by_getfullargspec(name):
    before = inspect.getfullargspec(eval(f"torch.{name}"))
    with torchport.enable("cpu", quiet=True):
        assert inspect.getfullargspec(eval(f"torch.{name}")) == before


def test_a_sampler_that_is_also_a_protocol(enabled):
    class HasEpochs(typing.Protocol):
        def set_epoch(self, epoch): ...

    class Once(torch.utils.data.Sampler, HasEpochs):
        def __iter__(self):
            return iter([7])

    assert list(Once()) == [7]


def test_a_guarded_import_of_a_name_keeps_its_modern_path(enabled):
    try:
        from numpy import float_ as double
    except ImportError:
        double = "modern"
    assert double == "modern"


def test_the_programs_own_shim_stays(cli):
    assert cli("run", "--device", "cpu", "-c", OWN_SHIM).stdout == "1.0 <class 'float'>\n"


def test_a_feature_that_was_rolled_back_waits_for_no_import(enabled, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    runtime, seen = Runtime.active, []
    with runtime.feature("a feature"):
        runtime.on_import("colorsys", seen.append)
        raise AttributeError("gone")
    __import__("colorsys")
    assert seen == []
