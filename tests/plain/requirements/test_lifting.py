"""A pin is lifted only where the machine has no usable release, also inside a dependency."""

import dataclasses
import importlib.metadata
import zipfile

import pytest
from plain.requirements.packages import LINUX, MAC, OLD_PYTHON, write

from torchport.requirements import command
from torchport.requirements.machine import machine_for

TORCH = "torch>=2.9"
ALONE = "# then, with --no-deps: "
C_SOURCE = {"setup.py": "from setuptools import setup\nsetup(ext_modules=[])", "speed.c": ""}


@pytest.fixture
def numpy(packages):
    packages.wheel("numpy", "1.19.5", tag=OLD_PYTHON)
    packages.sdist("numpy", "1.19.5", files=C_SOURCE)
    packages.wheel("numpy", "1.22.0", tag=MAC, yanked="broken")
    for version in ("1.23.2", "1.26.4", "2.1.0"):
        packages.wheel("numpy", version, tag=MAC)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("numpy==1.19.5", "numpy>=1.23.2,<2"),
        ("numpy<1.20", "numpy>=1.23.2,<2"),
        ("numpy==1.21.0", "numpy>=1.23.2,<2"),
        ("numpy==1.26.4", "numpy==1.26.4"),
        ("numpy>=1.19,<2", "numpy>=1.19,<2"),
        ("numpy==1.22.0", "numpy==1.22.0"),
        ("numpy==99", "numpy==99"),
    ],
)
def test_a_pin_moves_to_the_nearest_series_with_a_wheel(plan, numpy, line, expected):
    done = plan(line)
    assert done.lines == [expected, TORCH]
    assert ("lifted" in done.said) == (line != expected)


def test_a_pin_moves_down_if_later_releases_dropped_the_machine(plan, packages):
    packages.wheel("tool", "1.0", tag=MAC)
    packages.wheel("tool", "2.0", tag=LINUX)
    assert plan("tool==2.0").lines[0] == "tool<=1.0"


def test_a_release_for_other_pythons(plan, packages):
    packages.wheel("tool", "1.0", requires_python="&lt;3.9")
    packages.wheel("tool", "1.0.1", tag="py36+-none-any")
    packages.wheel("tool", "1.1")
    assert plan("tool==1.0").lines[0] == "tool>=1.1,<2"


def test_a_backport_is_not_lifted(plan, packages):
    packages.wheel("dataclasses", "0.6")
    packages.wheel("dataclasses", "0.8", requires_python="&lt;3.7")
    done = plan("dataclasses==0.8")
    assert done.lines == [TORCH] and "has it built in" in done.said


def test_pure_python_source_is_usable(plan, packages):
    packages.sdist("antlr", "4.9")
    packages.wheel("antlr", "4.13", tag=MAC)
    done = plan("antlr==4.9")
    assert done.lines[0] == "antlr==4.9" and "antlr" not in done.said


def test_compiled_source_is_built_only_if_no_release_has_a_wheel(plan, packages):
    packages.sdist("pesq", "0.3", files=C_SOURCE)
    done = plan("pesq==0.3")
    assert done.lines[0] == "pesq==0.3" and "may need a compiler" in done.said
    packages.wheel("pesq", "0.4", tag=MAC)
    assert plan("pesq==0.3").lines[0] == "pesq>=0.4,<1"


def test_an_old_torch_takes_its_companions_and_its_dependencies_along(plan):
    done = plan("torch==2.4.0\ntorchvision==0.19.0\nsympy==1.13.1")
    assert done.lines == [TORCH, "torchvision>=0.24.0,<1", "sympy>=1.14.0,<2"]
    assert "torchvision 0.19.0 is compiled for torch==2.4.0" in done.said
    assert "it contradicts sympy>=1.13.3 (required by torch " in done.said


def test_a_supported_torch_keeps_its_pin(plan):
    assert plan("torch==2.9.0\ntorchvision").lines == ["torch==2.9.0", "torchvision"]


def test_a_release_that_omits_its_need_of_torch(plan, packages):
    packages.wheel("torchaudio", "2.9.0", "torch==2.9.0", tag=MAC)
    packages.wheel("torchaudio", "2.11.0", tag=MAC)
    packages.wheel("torchaudio", "2.11.1", "torch>=2.11", tag=MAC)
    assert plan("torch==2.9.0\ntorchaudio").lines == ["torch==2.9.0", "torchaudio!=2.11.0"]
    assert plan("torchaudio").lines == ["torchaudio", TORCH]


def test_wheels_that_only_look_portable(plan, packages):
    packages.wheel("bitsandbytes", "0.41.1")
    packages.wheel("bitsandbytes", "0.49.0", tag=MAC)
    assert plan("bitsandbytes==0.41.1").lines[0] == "bitsandbytes>=0.49.0,<1"


def test_a_pin_that_would_break_torchport(plan, packages):
    packages.wheel("pathspec", "0.9.0")
    packages.wheel("pathspec", "0.12.1")
    assert plan("pathspec==0.9.0").lines == ["pathspec>=0.12.1,<1", TORCH]


def test_constraints_are_lifted_and_install_nothing(plan, packages, numpy, tmp_path):
    packages.wheel("tool", "1.0", "numpy")
    write(tmp_path, {"pins.txt": "numpy==1.19.5\nvllm==0.6\nunused==1"})
    done = plan("-c pins.txt\ntool")
    assert done.lines == ["numpy>=1.23.2,<2", "tool", TORCH] and "vllm" not in done.said


@pytest.mark.parametrize(
    ("inner", "handed"),
    [
        ("triton", []),
        ("flash-attn>=2", []),
        ("torch<2.5", []),
        ("numpy==1.19.5", ["numpy>=1.23.2,<2"]),
        ("onnxruntime-gpu", ["onnxruntime"]),
    ],
)
def test_a_dependency_with_such_a_requirement_is_installed_alone(plan, packages, numpy, inner, handed):
    packages.wheel("onnxruntime", "1.18", tag=MAC)
    packages.wheel("einops", "0.8")
    packages.wheel("plain", "1.0", "einops")
    packages.wheel("inner", "1.5", inner, "einops>=0.7", "vllm; extra == 'serve'")
    packages.wheel("outer", "2.0", "inner", "plain; extra == 'more'")
    done = plan("outer[more]")
    assert set(done.lines[:-2]) == {TORCH, "plain", *handed, "einops>=0.7"}
    assert done.lines[-2:] == [f"{ALONE}inner==1.5", f"{ALONE}outer==2.0"]
    assert "(required by inner 1.5)" in done.said and "vllm" not in done.said


def test_the_release_that_is_installed_alone_agrees_with_the_projects_pins(plan, packages, numpy):
    packages.wheel("tool", "1.0", "triton", "numpy")
    packages.wheel("tool", "2.0", "triton", "numpy>=2")
    assert plan("tool\nnumpy<2").lines == ["numpy<2", TORCH, f"{ALONE}tool==1.0"]


def test_source_that_needs_torch_to_build_is_installed_alone(plan, packages):
    packages.sdist("scatter", "2.1", "sympy", files={"setup.py": "import os, torch", "a.cu": ""})
    done = plan("scatter")
    assert done.lines == [TORCH, "sympy", f"{ALONE}scatter==2.1"] and "extensions are built for the CPU" in done.said


@pytest.mark.parametrize(
    ("files", "is_alone"),
    [
        ({"setup.py": "import pkg_resources"}, True),
        ({"setup.py": "from Cython.Build import cythonize"}, True),
        ({"setup.py": "import numpy", "pyproject.toml": "[build-system]\nrequires = ['numpy']"}, False),
        ({"setup.py": "import torchlike"}, False),
    ],
)
def test_source_that_an_isolated_build_would_fail_on(plan, packages, files, is_alone):
    packages.sdist("tool", "1.0", files=files)
    assert (f"{ALONE}tool==1.0" in plan("tool").lines) == is_alone


def test_a_library_that_checks_its_requirements_is_lifted_itself(plan, packages):
    packages.wheel("tokenizers", "0.12", tag=OLD_PYTHON)
    packages.wheel("tokenizers", "0.13", tag=MAC)
    for version, tokenizers in (("4.19.2", "<0.13"), ("4.22.0", "<0.13"), ("4.23.0", "<0.14"), ("4.50.0", "")):
        packages.wheel("transformers", version, f"tokenizers{tokenizers}")
    assert plan("transformers==4.19.2").lines == ["transformers>=4.23.0,<4.24", TORCH]


@pytest.mark.parametrize("has_older", [True, False])
def test_an_inner_pin_gives_way_to_a_lifted_package_only_if_no_other_release_agrees(plan, packages, has_older):
    packages.wheel("hub", "0.9")
    packages.wheel("hub", "1.2")
    packages.wheel("model", "4.1", tag=OLD_PYTHON)
    packages.wheel("model", "4.2", "hub<1", tag=MAC)
    packages.wheel("ui", "6.0", "hub>=1")
    if has_older:
        packages.wheel("ui", "5.0", "hub")
    rest = ["ui", TORCH] if has_older else [TORCH, "hub<=0.9", f"{ALONE}ui==6.0"]
    assert plan("model==4.1\nui").lines == ["model>=4.2,<5", *rest]


def test_the_projects_own_contradiction_is_left_to_the_installer(plan, packages, numpy):
    packages.wheel("tool", "1.0", "numpy>=2")
    assert plan("tool==1.0\nnumpy<2").lines == ["tool==1.0", "numpy<2", TORCH]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("torch==2.4.0\ntorchvision==0.19.0", ["torch==2.9.0", "torchvision>=0.24.0,<1"]),
        ("torchvision\nnvidia-cublas-cu12==1", ["torchvision", "torch==2.9.0"]),
        ("torchvision==0.27.0", ["torchvision==0.27.0", TORCH]),
        ("torch>=2.10", ["torch>=2.10"]),
        ("tool", ["tool", TORCH]),
    ],
)
def test_an_installed_torch_is_kept_unless_the_project_needs_another(
    plan, packages, tmp_path, monkeypatch, text, expected
):
    packages.wheel("torch", "2.9.1", tag=LINUX)
    packages.wheel("torchvision", "0.24.1", "torch==2.9.1", tag=LINUX)
    packages.wheel("tool", "1.0", "torch")
    packages.wheel("tool", "2.0", "torch>=2.12")
    zipfile.ZipFile(packages.root / "torch" / f"torch-2.9.0-{LINUX}.whl").extractall(tmp_path / "site")
    installed = {"torch": importlib.metadata.PathDistribution(tmp_path / "site" / "torch-2.9.0.dist-info")}
    monkeypatch.setattr("torchport.requirements.machine.sys.platform", "darwin")
    linux = dataclasses.replace(machine_for("linux"), installed=installed)
    monkeypatch.setattr(command, "machine_for", lambda platform: linux)
    assert plan(text).lines == expected
