"""What is left out or replaced."""

import pytest
from plain.requirements.packages import LINUX, MAC, write

from torchport.catalog import PACKAGES
from torchport.requirements import command, known

TORCH = "torch>=2.9"
FLASH_WHEEL = "https://host.invalid/v2/flash_attn-2.6.3+cu123torch2.4cxx11abiFALSE-cp310-cp310-linux_x86_64.whl"


@pytest.mark.parametrize(
    "line",
    [
        "Flash_Attn==2.6.3",
        FLASH_WHEEL,
        "git+https://host.invalid/Dao-AILab/flash-attention.git@v2.5",
        "-e git+https://host.invalid/someone/apex@22.03#egg=apex",
        "xformers @ file:///tmp/xformers",
        "./third_party/apex",
    ],
)
def test_what_a_stand_in_supplies(plan, line):
    done = plan(line)
    assert (done.status, done.lines) == (0, [TORCH])
    assert f"left out {line} (requirements.txt:1): it needs CUDA. `torchport run` supplies a stand-in" in done.said


@pytest.mark.parametrize("record", [each for each in PACKAGES if each.needs_cuda], ids=lambda each: each.imports[0])
def test_each_name_of_a_package_that_needs_cuda_leads_to_its_record(record):
    for name in (*record.pypi, *record.listed_as):
        found = known.record_at(
            f"git+https://host.invalid/{name}.git" if "/" in name and name.count("/") == 1 else name
        )
        assert name.count("/") > 1 or found is record


def test_nvidias_libraries_but_not_its_python_packages(plan, packages):
    packages.wheel("nvidia-ml-py", "12.0")
    done = plan("nvidia-cublas-cu12==12.4\nnvidia_cudnn_cu11\nnvidia-ml-py\ntriton==3.0\ncuda-toolkit")
    assert done.lines == ["nvidia-ml-py", TORCH]
    assert done.said.count("NVIDIA's own library") == 3 and "its kernels run, more slowly" in done.said


@pytest.mark.parametrize(
    ("line", "alternative"),
    [
        ("vllm==0.6", "llama.cpp"),
        ("isaacgym", "MuJoCo"),
        ("git+https://host.invalid/NVlabs/tiny-cuda-nn/#subdirectory=bindings/torch", "hash grid"),
        ("pycuda", "NumPy"),
        ("submodules/simple-knn", "KDTree"),
        ("unheard-of-cu118", "by its name"),
    ],
)
def test_what_cannot_work_is_named_with_its_alternative(plan, line, alternative):
    done = plan(line)
    assert done.lines == [TORCH]
    assert f"cannot install {line} (requirements.txt:1)" in done.said and alternative in done.said


def test_portable_builds(plan, packages):
    packages.wheel("onnxruntime", "1.18.0", tag=MAC)
    packages.wheel("faiss-cpu", "1.8.0", tag=MAC)
    done = plan("onnxruntime-gpu==1.18.0\nfaiss-gpu==1.7.2")
    assert done.lines == ["onnxruntime==1.18.0", "faiss-cpu>=1.8.0,<2", TORCH]
    assert "replaced onnxruntime-gpu==1.18.0 -> onnxruntime==1.18.0" in done.said


@pytest.mark.parametrize(
    "line",
    [
        "torch==2.9.0+cu128",
        "torch==2.9.0+cpu",
        "https://host.invalid/torch-2.9.0%2Bcu128-cp310-cp310-linux_x86_64.whl",
        "torch @ https://host.invalid/torch-2.9.0-cp310-cp310-win_amd64.whl",
    ],
)
def test_a_build_for_another_machine(plan, line):
    assert plan(line).lines == ["torch==2.9.0"]


@pytest.mark.parametrize(
    "option",
    [
        "--index-url https://host.invalid/whl/cu124",
        "--extra-index-url https://host.invalid/_packaging/onnxruntime-cuda-12/pypi/simple/",
        "--find-links https://host.invalid/whl/torch_stable.html",
        "--find-links https://host.invalid/whl/torch-2.1.0+cu118.html",
    ],
)
def test_a_cuda_index(plan, option):
    done = plan(option)
    assert done.lines == [TORCH] and f"left out {option} (requirements.txt:1)" in done.said


def test_markers_are_judged_for_the_target(plan, packages):
    packages.wheel("mlx", "1.0")
    assert plan("mlx; platform_machine == 'arm64'\nvllm; sys_platform == 'linux'").lines == ["mlx", TORCH]


def test_a_package_with_no_release_for_the_machine(plan, packages):
    packages.wheel("pywin32", "306", tag="py3-none-win_amd64")
    done = plan("pywin32")
    assert done.lines == [TORCH] and "cannot install pywin32" in done.said


def test_a_stand_in_serves_where_the_real_package_has_no_release(plan, packages):
    packages.wheel("decord", "0.6.0", tag=LINUX)
    packages.wheel("av", "16.0", tag=MAC)
    assert plan("decord").lines == [TORCH, "av>=14.1"]
    packages.wheel("av", "12.1", tag=MAC)
    assert plan("decord\nav==12.1").lines == ["av>=16.0,<17", TORCH]
    packages.wheel("decord", "0.6.0", tag=MAC)
    assert plan("decord").lines == ["decord", TORCH]


def test_a_frozen_conda_path_is_taken_from_the_index(plan, packages):
    packages.wheel("certifi", "2024.1")
    assert plan("certifi @ file:///croot/certifi_1671487769961/work/certifi").lines == ["certifi", TORCH]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("requirements.txt", "tools @ file:///home/someone/tools"),
        ("requirements.txt", "tools==1.5+cu118"),
        ("requirements.txt", "-f https://host.invalid/cu118.html\ntools==1.5"),
        ("requirements.txt", "https://host.invalid/tools-1.5-cp310-cp310-linux_x86_64.whl"),
        ("environment.yml", "dependencies:\n- tools=1.5"),
    ],
)
def test_a_strangers_package_of_the_same_name_is_not_installed(plan, packages, file, text):
    packages.wheel("tools", "9.0")
    done = plan(text, file=file)
    assert done.lines == [TORCH] and "may be a stranger's" in done.said


def test_a_name_that_the_index_lacks_is_left_to_the_installer(plan):
    done = plan("einosp")
    assert done.lines == ["einosp", TORCH] and "the index has no such package" in done.said


def test_a_machine_with_cuda_gets_the_requirements_as_written(plan, monkeypatch):
    monkeypatch.setattr(command, "has_nvidia_gpu", lambda: True)
    written = ["torch==2.4.0+cu124", "flash-attn", "nvidia-cublas-cu12"]
    done = plan("\n".join([*written, "apex"]), platform=())
    assert done.lines == written
    assert "has an NVIDIA GPU" in done.said and "cannot install apex" in done.said


def test_credentials_are_not_printed(plan, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    done = plan("git+https://me:${TOKEN}@host.invalid/tool.git")
    assert done.lines[0] == "git+https://me:${TOKEN}@host.invalid/tool.git"
    assert "were not checked" in done.said and "s3cret" not in done.said


def test_an_empty_submodule(plan, tmp_path):
    write(tmp_path, {"third_party/a": ""})
    (tmp_path / "third_party" / "tool").mkdir()
    done = plan("third_party/tool")
    assert done.status == 2 and "git submodule update" in done.said


def test_another_system_is_only_planned_for(plan, capsys):
    from torchport.cli import main

    assert main(["install", "--platform", "macos", "tqdm"]) == 2
    assert "Add --dry-run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("pin", "lines"), [("0.0.0", []), ("1.0.dev0", ["tools>=1.0,<1.1"]), ("1.5", ["tools>=2.0,<3"])]
)
def test_a_pin_from_before_the_first_release_is_of_another_project(plan, packages, pin, lines):
    packages.wheel("tools", "1.0")
    packages.wheel("tools", "2.0")
    done = plan(f"tools=={pin}")
    assert done.lines == [*lines, TORCH] and ("may be a stranger's" in done.said) == (not lines)


def test_a_development_version_beside_a_dropped_index(plan, packages):
    packages.wheel("timm", "0.9.5")
    packages.wheel("timm", "0.10.0")
    assert plan("-f https://host.invalid/cu118.html\ntimm==0.9.3.dev0").lines == ["timm>=0.9.5,<0.10", TORCH]


def test_what_the_command_line_names_must_be_installed(plan):
    assert (plan(None, "vllm").status, plan(None, "flash-attn").status, plan("vllm").status) == (1, 0, 0)


def test_cupy_is_left_out_with_what_works_and_what_does_not(plan):
    done = plan("cupy-cuda13x")
    assert done.lines == [TORCH]
    assert "its kernels run" in done.said and "Its arrays do not work" in done.said
