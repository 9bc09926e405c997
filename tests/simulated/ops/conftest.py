import pytest
import torch

import torchport
from torchport.core.runtime import Runtime


@pytest.fixture
def runtime():
    """`torchport run` for a program that is written for mps."""
    with torchport.enable(device="mps", written_for="mps", quiet=True), torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield Runtime.active


@pytest.fixture
def round_trips(runtime):
    """Returns what has gone to the CPU so far."""
    return lambda: sorted(
        each["what"] for each in runtime.events.as_json()["substitutions"] if "round trip" in each["replacement"]
    )
