"""`make demo` on a machine whose python3 is too old, and which torch it asks for."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from torchport import __version__
from torchport.core.releases import NEWEST_TESTED_TORCH, release_name

ROOT = Path(__file__).parents[2]


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def old_python(path):
    return script(path, f'exec "{sys.executable}" -c "import sys; sys.version_info = (3, 9, 6); $2"')


def make_venv(python, folder):
    return subprocess.run([ROOT / "tools/make_venv.sh", python, folder], capture_output=True, text=True)


def test_an_old_python_is_named_and_a_retry_works(tmp_path):
    old, folder = old_python(tmp_path / "python3"), tmp_path / "my venv"
    refused = make_venv(old, folder)
    assert refused.returncode == 2 and not folder.exists()
    assert "needs Python 3.10 or later" in refused.stderr and "is Python 3.9." in refused.stderr
    old_python(folder / "bin/python")  # as an attempt with an earlier torchport left it
    (folder / "pyvenv.cfg").touch()
    assert make_venv(sys.executable, folder).returncode == 0
    version = subprocess.check_output([folder / "bin/python", "-c", "import sys; print(sys.version)"], text=True)
    assert version.strip() == sys.version
    (folder / "mine").touch()
    assert make_venv(old, folder).returncode == 0 and (folder / "mine").exists()


def test_an_environment_without_pip_keeps_its_files(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    (tmp_path / "mine").touch()
    assert make_venv(sys.executable, tmp_path).returncode == 0 and (tmp_path / "mine").exists()
    subprocess.run([tmp_path / "bin/python", "-c", "import pip"], check=True)


@pytest.mark.parametrize(
    ("system", "torch"), [("Darwin", f"'torch<={release_name(NEWEST_TESTED_TORCH)}.99'"), ("Linux", "'torch==2.13.0'")]
)
def test_the_demos_torch(tmp_path, system, torch):
    script(tmp_path / "uname", f"echo {system}")
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    plan = subprocess.check_output(["make", "-n", "demo", f"VENV={tmp_path}/venv"], cwd=ROOT, env=env, text=True)
    assert torch in plan


def test_ci_tries_the_newest_supported_release():
    assert f"torch=={release_name(NEWEST_TESTED_TORCH)}." in (ROOT / "requirements-newest.txt").read_text()


def test_version(cli):
    assert cli("--version").stdout == f"torchport {__version__}\n"
