import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the simulator needs Linux")

PROJECT = """
import pytest, torch

@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no mps")
def test_existing():
    assert torch.arange(2, device="mps").tolist() == [0, 1]

def test_everywhere(torchport_device):
    assert torch.ones(1, device=torchport_device).device.type == torchport_device.type

@pytest.fixture
def numbers():
    return torch.arange(2, device="mps").tolist()

@pytest.mark.sim_mps(bugs="arange-zeros", torch="2.9")
class TestMarked:
    @pytest.mark.sim_mps(torch="2.4")
    def test_both_markers_reach_fixtures(self, numbers):
        assert numbers == [0, 0]
        with pytest.raises(NotImplementedError):
            torch.ones(2, device="mps").cummax(0)

def test_afterwards(numbers):
    assert numbers == [0, 1]

@pytest.mark.sim_mps(bugs=["nonsense"])
def test_typo():
    pass
"""


@pytest.mark.parametrize("workers", [[], ["-n", "1"]])
def test_with_the_flag(python, tmp_path, workers):
    (tmp_path / "conftest.py").write_text("import torch\nassert torch.backends.mps.is_available()\n")
    (tmp_path / "test_project.py").write_text(PROJECT)
    output = python("-m", "pytest", "--sim-mps", "--strict-markers", "-v", *workers).stdout
    assert "5 passed, 1 error" in output and "there is no bug 'nonsense'" in output, output
    assert "mps is simulated" in output and "test_everywhere[mps]" in output and "test_everywhere[cpu]" in output


def test_without_the_flag(python, tmp_path):
    (tmp_path / "test_project.py").write_text(
        "import os, sys, pytest\n"
        "def test_untouched(request):\n"
        "    assert 'torch' not in sys.modules and not [name for name in os.environ if 'TORCHPORT' in name]\n"
        "    assert not [name for name in request.fixturenames if 'torchport' in name]\n"
        "@pytest.mark.sim_mps(bugs=['all'])\n"
        "def test_marked(): assert False\n"
    )
    output = python("-m", "pytest", "--strict-markers").stdout
    assert "1 passed, 1 skipped" in output and "simulated" not in output, output
