import contextlib

import pytest
import torch

from torchport.core.runtime import Runtime
from torchport.core.settings import Settings
from torchport.verification import install


@pytest.fixture
def later_run():
    """What a plain `run` installs of verify: the remembered cures."""

    @contextlib.contextmanager
    def start(**settings):
        runtime = Runtime(Settings(**settings), torch.device("mps"), "mps")
        install(runtime)
        try:
            yield runtime
        finally:
            runtime.ledger.undo()

    return start
