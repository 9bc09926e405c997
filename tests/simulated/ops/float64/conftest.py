import pytest
import torch

import torchport
from torchport.core.runtime import Runtime


@pytest.fixture
def policy():
    return "exact"


@pytest.fixture(autouse=True)
def runtime(policy):
    with torchport.enable(device="mps", written_for="cuda", float64=policy, quiet=True):
        try:
            yield Runtime.active
        finally:
            torch.set_default_dtype(torch.float32)


@pytest.fixture
def recorded(runtime):
    """The float64 entry of the report, or None."""
    return lambda: next((s for s in runtime.events.as_json()["substitutions"] if s["what"] == "float64"), None)
