import pytest

import torchport


@pytest.fixture(params=["mps", "cpu"])
def target(request):
    """A CUDA program's view of each real device."""
    with torchport.enable(request.param, written_for="cuda", quiet=True):
        yield request.param


@pytest.fixture
def on_mps():
    with torchport.enable("mps", written_for="cuda", quiet=True):
        yield
