"""What users wrote and stored with each release keeps working. tests/released holds each release's own check."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from torchport.sim.environment import is_real_mac
from torchport.verification.healing import store

TESTS = Path(__file__).parents[1]


@pytest.mark.skipif(is_real_mac(), reason="the checks replay a bug on the simulator")
@pytest.mark.parametrize("release", sorted(path.name for path in (TESTS / "released").iterdir()))
def test_still_works(python, tmp_path, release):
    (tmp_path / "cases").symlink_to(TESTS / "cases")
    folder = shutil.copytree(TESTS / "released" / release, tmp_path / "released" / release)
    for path in folder.glob("data/torchport/cures/*.json"):  # a cure holds only for the machine that it names
        cure = json.loads(path.read_text())
        cure["machine"].update(torch=str(torch.__version__), os=store.system())
        path.write_text(json.dumps(cure))
    done = python(folder / "still_works.py", timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
