"""The stand-ins for training packages take the real ones' parameters: their names, order, kinds and defaults."""

import functools
import importlib
import inspect
import json
from pathlib import Path

import pytest
import torch
from torch.optim.optimizer import required

from torchport.catalog import BY_IMPORT_NAME
from torchport.core.imports import resolve
from torchport.standins.decord.arrays import cpu

RELEASES = json.loads(Path(__file__).with_name("training_signatures.json").read_text())


def stand_in(module, name):
    """Without importing the package, which may be installed."""
    if module.startswith("torchport."):
        return getattr(importlib.import_module(module), name)
    for source in BY_IMPORT_NAME[module.partition(".")[0]].stand_in[module]:
        if source.endswith(f":{name}") or (":" not in source and name in resolve(source).__all__):
            return resolve(f"{source.partition(':')[0]}:{name}")
    raise LookupError(f"{module} lacks {name}")


def described(function):
    return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("release", RELEASES)
def test_signatures(release):
    ours, theirs = {}, {}
    for path, parameters in RELEASES[release].items():
        module, _, names = path.partition(":")
        first, *method = names.split(".")
        ours[path] = described(functools.reduce(getattr, method, stand_in(module, first)))[len(method) :]
        theirs[path] = described(eval(f"lambda {parameters}: 0", {"nn": torch.nn, "required": required, "cpu": cpu}))
    assert ours == theirs
