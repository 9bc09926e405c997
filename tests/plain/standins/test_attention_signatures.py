"""The attention stand-ins' parameters against the real packages': names, order, kinds and defaults."""

import functools
import inspect
import json
from pathlib import Path

import pytest
import torch

from torchport.standins.contents import names_of

BY_RELEASE = json.loads(Path(__file__).with_name("attention_signatures.json").read_text())
OF_OLDER_RELEASES = {"pos_idx_in_fp32"}


def described(function):
    parameters = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, each.default) for each in parameters if each.name not in OF_OLDER_RELEASES]


@pytest.mark.parametrize("release", BY_RELEASE)
def test_parameters_are_the_real_ones(release):
    for path, parameters in BY_RELEASE[release].items():
        module, _, attributes = path.partition(":")
        name, *members = attributes.split(".")
        real = eval(f"lambda {parameters}: None", {"torch": torch, "F": torch.nn.functional})
        assert described(functools.reduce(getattr, members, names_of(module)[name])) == described(real), path
