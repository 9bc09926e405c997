import os
import sys
from types import SimpleNamespace

import pytest
from plain.requirements.packages import LINUX, MAC, Packages

from torchport.cli import main
from torchport.requirements import command, installer, machine


@pytest.fixture(autouse=True)
def no_settings(tmp_path, monkeypatch):
    """Neither this machine's indexes nor its GPU reach a test."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    monkeypatch.setattr(command, "has_nvidia_gpu", lambda: False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def packages(tmp_path):
    """An index that starts with three releases of torch, each with its torchvision."""
    packages = Packages(tmp_path / "index")
    packages.wheel("sympy", "1.13.1")
    packages.wheel("sympy", "1.14.0")
    for torch, torchvision in (("2.4.0", "0.19.0"), ("2.9.0", "0.24.0"), ("2.12.0", "0.27.0")):
        for tag in (MAC, LINUX):
            sympy = "sympy" if torch == "2.4.0" else "sympy>=1.13.3"
            packages.wheel("torch", torch, sympy, "nvidia-cublas-cu12; platform_system == 'Linux'", tag=tag)
            packages.wheel("torchvision", torchvision, f"torch=={torch}", tag=tag)
    return packages


@pytest.fixture
def plan(packages, tmp_path, monkeypatch, capsys):
    """Plan the text of a requirements file, or other arguments, for a Mac with no packages."""

    class Preset(installer.Pip):
        def settings(self):  # saves starting pip
            return [("--index-url", str(packages.root))]

    pip = [sys.executable, "-m", "pip", "install", "--no-index"]
    monkeypatch.setattr(command, "find_installer", lambda scratch: Preset(pip, scratch))
    monkeypatch.setattr(machine, "sys", SimpleNamespace(platform="linux"))  # so that a Mac's packages do not count

    def plan(text=None, *arguments, platform=("--platform", "macos"), file="requirements.txt"):
        if text is not None:
            (tmp_path / file).write_text(text)
            arguments = ("-r", file, *arguments)
        status = main(["install", "--dry-run", *platform, *arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, lines=out.splitlines(), said=err)

    return plan
