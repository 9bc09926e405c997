"""Real installations, by pip and by uv, into an empty environment from an index of tiny wheels."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from plain.requirements.packages import HERE, Packages, snapshot, write

import torchport

UV = shutil.which("uv") or shutil.which("uv", path=os.path.dirname(sys.executable))
TINY_TORCH = {
    "torch/__init__.py": "",
    "torch/utils/__init__.py": "",
    "torch/utils/cpp_extension.py": "CUDA_HOME = '/cuda'\ndef CUDAExtension(*args): raise OSError('no CUDA_HOME')",
}
CUDA_SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension
open("demo/version.py", "w").write("BUILT = True")
setup(name="demo", version="1", packages=["demo"], python_requires="<3.9", install_requires=["outer", "xformers"],
      ext_modules=[CUDAExtension("demo._C", ["kernel.cu"])])
"""


class Environment:
    """It sees the tests' own packages behind its own, so that torchport and pip need no installing."""

    def __init__(self, tmp_path, installer):
        self.root, self.packages = tmp_path / "env", Packages(tmp_path / "index")
        venv.create(self.root, symlinks=True)
        (self.site,) = self.root.glob("lib/python*/site-packages")
        (self.site / "tests.pth").write_text(
            "".join(f"{Path(module.__file__).parents[1]}\n" for module in (torchport, pytest))
        )
        self.variables = {**os.environ, "UV_NO_CONFIG": "1", "UV_NO_CACHE": "1", "PIP_NO_CACHE_DIR": "1"}
        self.variables["UV_DEFAULT_INDEX" if installer == "uv" else "PIP_INDEX_URL"] = self.packages.root.as_uri()
        if installer == "uv":
            with (self.root / "pyvenv.cfg").open("a") as configuration:
                configuration.write("uv = 0.9\n")
            self.variables["UV"] = UV
        shutil.unpack_archive(self.packages.wheel("torch", "2.9.0", files=TINY_TORCH), self.site, "zip")

    def python(self, *arguments):
        command = [self.root / "bin" / "python", *arguments]
        return subprocess.run(command, env=self.variables, capture_output=True, text=True)

    def install(self, *arguments):
        return self.python(
            "-m", "torchport", "install", "--platform", "macos" if sys.platform == "darwin" else "linux", *arguments
        )

    def installed(self):
        return sorted(path.stem for path in self.site.glob("*.dist-info"))


@pytest.fixture(params=["pip", pytest.param("uv", marks=pytest.mark.skipif(not UV, reason="uv is not installed"))])
def environment(request, tmp_path):
    return Environment(tmp_path, request.param)


def digest(path):
    return f"--hash=sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


def test_a_cuda_project(environment, tmp_path):
    packages = environment.packages
    packages.wheel("torch", "2.12.0")
    packages.wheel("torchvision", "0.19.0", "torch==2.4.0", tag=HERE)
    packages.wheel("torchvision", "0.24.0", "torch==2.9.0", tag=HERE)
    packages.wheel("torchvision", "0.27.0", "torch==2.12.0", tag=HERE)
    packages.wheel("outer", "1.0", "triton", "torch<2", "leaf")
    packages.wheel("leaf", "1.0", tag=HERE)
    packages.sdist("leaf", "2.0", files={"setup.py": "raise SystemExit('ext_modules')", "a.c": ""})
    packages.wheel("apex", "0.9")
    hashed = f"hashed==1.0 {digest(packages.wheel('hashed', '1.0'))}"
    requirements = f"torch==2.4.0+cu124 --hash=sha256:00\ntorchvision==0.19.0\napex\nvllm\n{hashed}\n./repo"
    write(tmp_path, {"requirements.txt": requirements})
    repo = write(tmp_path / "repo", {"setup.py": CUDA_SETUP, "demo/__init__.py": "", "kernel.cu": ""})
    before = snapshot(repo)

    done = environment.install("-r", "requirements.txt")
    assert done.returncode == 0, done.stderr
    assert environment.installed() == [
        "demo-1",
        "hashed-1.0",
        "leaf-1.0",
        "outer-1.0",
        "torch-2.9.0",
        "torchvision-0.24.0",
    ]
    assert (environment.site / "demo" / "version.py").read_text() == "BUILT = True"
    assert "built demo as Python alone" in done.stderr and "not installed, for the reasons above: vllm" in done.stderr
    assert json.loads((environment.root / "share/torchport/provided.json").read_text())["stand_ins"] == [
        "apex",
        "xformers",
    ]
    assert snapshot(repo) == before


def test_a_failure_says_what_is_left(environment, tmp_path):
    environment.packages.wheel("good", "1.0")
    environment.packages.wheel("tampered", "1.0")
    environment.packages.wheel("outer", "1.0", "triton")
    write(tmp_path, {"requirements.txt": f"good\ntampered==1.0 --hash=sha256:{'0' * 64}\nouter"})
    done = environment.install("-r", "requirements.txt")
    assert done.returncode == 1 and environment.installed() == ["torch-2.9.0"]
    left = "  good (requirements.txt:1)\n  tampered==1.0 (requirements.txt:2)\n  outer==1.0 (requirements.txt:3)\n"
    assert f"Still to install:\n{left}" in done.stderr


def test_an_editable_repository_without_init_files(tmp_path):
    environment = Environment(tmp_path, "pip")
    setup = "import torch, setuptools\nsetuptools.setup(name='taming', version='1', packages=[])"
    repo = write(tmp_path / "repo", {"setup.py": setup, "taming/models.py": ""})
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@a.invalid commit -qm a"):
        subprocess.run(["git", *command.split()], cwd=repo, check=True)
    write(tmp_path, {"requirements.txt": f"-e git+{repo.as_uri()}#egg=taming"})
    done = environment.install("-r", "requirements.txt")
    assert done.returncode == 0, done.stderr
    found = environment.python("-c", "import taming.models; print(taming.models.__file__)").stdout
    assert found.startswith(str(environment.root / "src" / "taming-"))
