"""What must hold on any mps device, real or simulated. These tests use torch alone, never the simulator's insides.

On a Mac: `pytest tests/contract`. On Linux: `pytest --sim-mps tests/contract`.
"""

import pytest


@pytest.fixture(autouse=True)
def needs_mps():
    import torch

    if not torch.backends.mps.is_available():
        pytest.skip("no mps device; pass --sim-mps")
    with torch.random.fork_rng(devices=[0], device_type="mps"):
        torch.manual_seed(0)
        yield
