"""A checkpoint that `weights_only` refuses is still refused, with advice."""

import argparse
import io
import pickle
import re
import zipfile

import numpy as np
import pytest
import torch


@pytest.fixture
def checkpoint(tmp_path):
    torch.save({"weight": torch.ones(1), "args": argparse.Namespace(a=1), "best": np.float64(2)}, tmp_path / "old.pt")
    return tmp_path / "old.pt"


def test_the_error_names_the_line_and_each_choice(checkpoint, monkeypatch):
    with pytest.raises(pickle.UnpicklingError, match="^Weights only load failed") as caught:
        torch.load(checkpoint, "cpu")
    advice = str(caught.value).partition("torchport: ")[2]
    assert f"{__file__}:{caught.tb.tb_lineno}" in advice and str(checkpoint) in advice
    for choice in "[argparse.Namespace, numpy._core.multiarray.scalar, numpy.dtype]", "weights_only=False", "Convert":
        assert choice in advice
    assert torch.load(checkpoint, weights_only=False)["args"].a == 1
    monkeypatch.setenv(re.search(r"set (\w+)=1", advice)[1], "1")
    with pytest.warns(UserWarning):
        assert torch.load(checkpoint)["best"] == 2


def test_the_variable_is_not_offered_where_it_would_not_help(checkpoint):
    with pytest.raises(pickle.UnpicklingError) as caught:
        torch.load(io.BytesIO(checkpoint.read_bytes()), weights_only=True)
    assert "add_safe_globals([argparse.Namespace])" in str(caught.value) and "TORCH_FORCE" not in str(caught.value)


def test_a_name_saved_by_numpy_1_is_offered_as_a_pair(checkpoint, tmp_path):
    with zipfile.ZipFile(checkpoint) as new, zipfile.ZipFile(tmp_path / "older.pt", "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core", b"numpy.core"))
    with pytest.raises(pickle.UnpicklingError) as caught:
        torch.load(tmp_path / "older.pt")
    listed = re.search(r"before the call: .*add_safe_globals\((.*)\)\.", str(caught.value))[1]
    with torch.serialization.safe_globals([*eval(listed, {"argparse": argparse, "numpy": np}), np.dtypes.Float64DType]):
        assert torch.load(tmp_path / "older.pt")["best"] == 2


@pytest.mark.filterwarnings("ignore")
def test_a_torchscript_file_is_sent_to_its_loader(tmp_path):
    torch.jit.save(torch.jit.script(torch.nn.ReLU()), tmp_path / "scripted.pt")
    with pytest.raises(RuntimeError, match="torchport: .*torch.jit.load"):
        torch.load(tmp_path / "scripted.pt")


def test_other_errors_are_untouched(tmp_path):
    (tmp_path / "cut.pt").write_bytes(b"PK\x03\x04" + bytes(100))
    with pytest.raises(RuntimeError) as caught:
        torch.load(tmp_path / "cut.pt")
    assert "torchport:" not in str(caught.value)


def test_programs_that_look_for_the_argument_find_it():
    assert "weights_only" in torch.load.__code__.co_varnames and torch.load is torch.serialization.load
