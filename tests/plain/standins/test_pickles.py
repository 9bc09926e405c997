"""Stand-in objects that the first release saved still load, and are saved under the same names."""

import io
from pathlib import Path

import torch

import torchport

SAVED = Path(__file__).with_name("saved") / "every_class.pt"
LOADING = f"""
import torch
saved = torch.load({str(SAVED)!r}, weights_only=False)
assert len(saved) == 14 and all(type(each).__name__ == name for name, each in saved.items())
assert saved["FusedLayerNorm"](torch.tensor([1.0, 3.0])).round().tolist() == [-1, 1]
assert saved["FusedLAMB"].param_groups[0]["lr"] == 0.25
assert saved["BlockDiagonalMask"].materialize((3, 3)).isinf().sum() == 4
"""


def test_they_load_in_a_plain_process(python):
    done = python("-c", LOADING)
    assert done.returncode == 0, done.stderr


def test_the_stored_names_stay():
    with torchport.enable("cpu", written_for="cuda", quiet=True):
        from apex.normalization import FusedLayerNorm

        torch.save(torch.load(SAVED, weights_only=False), again := io.BytesIO())
        again.seek(0)
        names = [set(torch.serialization.get_unsafe_globals_in_checkpoint(file)) for file in (SAVED, again)]
    assert names[0] == names[1] and f"{FusedLayerNorm.__module__}.FusedLayerNorm" in names[0]
