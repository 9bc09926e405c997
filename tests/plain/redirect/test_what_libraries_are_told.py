"""What the program is told must not break a package that works without torchport."""

import copy
import pickle

import numpy
import pytest
import torch

import torchport

VERSION_CHECK = """
import torch
if torch.version.cuda not in (None, {real!r}):
    raise RuntimeError("compiled with different CUDA versions")
"""


@pytest.mark.parametrize(("package", "checker"), [("torchvision", "extension"), ("torchaudio", "_extension")])
def test_cuda_version_is_that_of_the_installed_build(cli, tmp_path, package, checker):
    for name in ("torchvision", "torchaudio"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").touch()
    (tmp_path / package / "version.py").write_text("__version__ = '0.1.0+cu147'\n")
    (tmp_path / package / f"{checker}.py").write_text(VERSION_CHECK.format(real=torch.version.cuda))
    done = cli("run", "--device", "cpu", "-c", f"import torch, {package}.{checker}; print(torch.version.cuda)")
    assert done.stdout == "14.7\n", done.stderr


@pytest.mark.parametrize("package", ["torchvision", "torchaudio"])
@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_real_packages_import(cli, package, device):
    pytest.importorskip(package)
    done = cli("run", "--device", device, "-c", f"import torch, {package}; print(torch.version.cuda)")
    assert done.stdout == f"{torch.version.cuda or '12.8'}\n", done.stderr


@pytest.mark.parametrize("shown", ["cuda", "mps"])
def test_a_numbered_device_is_the_written_for_one(shown):
    constructor = vars(torch.device)["__new__"]
    with torchport.enable("cpu", written_for=shown, quiet=True):
        first = torch.device(shown, 0)
        assert [torch.device(0), torch.device(device=0), torch.device(numpy.int64(0))] == [first] * 3
        assert str(torch.device(1)) == f"{shown}:1"
        assert torch.ones(1, device=torch.device(0)).device == first
        assert copy.deepcopy(first) == pickle.loads(pickle.dumps(first)) == torch.device(type=shown, index=0) == first
        with pytest.raises(RuntimeError, match="must not be negative"):
            torch.device(-1)
        with pytest.raises(TypeError, match="invalid combination of arguments"):
            torch.device(None)
    assert vars(torch.device)["__new__"] is constructor and torch.device("cpu").type == "cpu"


def test_no_spare_backend_is_named(cli):
    code = "import torch; print(torch.device(0), torch.accelerator.current_accelerator(), torch.get_device_module())"
    done = cli("run", "--device", "cpu", "-c", code)
    assert done.stdout.startswith("cuda:0 cuda <module 'torch.cuda'"), done.stderr
