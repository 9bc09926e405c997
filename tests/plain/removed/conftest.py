import pytest

import torchport
from torchport.core.runtime import Runtime


@pytest.fixture(autouse=True, scope="module")
def enabled():
    with torchport.enable("cpu", quiet=True):
        yield


@pytest.fixture
def rows():
    """A function that gives the summary's rows since the test began, with their counts."""
    events = Runtime.active.events
    events.reset()
    return lambda: {row["what"]: row["count"] for row in events.as_json()["substitutions"]}
