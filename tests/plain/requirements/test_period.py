"""What an old project leaves unbounded, and what it relies on without listing it."""

import dataclasses
import datetime
import importlib.metadata
import subprocess

import pytest
from plain.requirements.packages import MAC, write

from torchport.requirements.index import Index
from torchport.requirements.machine import Machine

TORCH = "torch>=2.9"


@pytest.fixture
def release(packages, monkeypatch):
    """Publish a wheel in a year. An index in a folder gives no dates of its own."""
    times, read_page = {}, Index._read_page

    def with_times(index, page, is_listing):
        links = read_page(index, page, is_listing)
        return [dataclasses.replace(link, upload_time=times.get(link.filename)) for link in links]

    def release(year, *arguments, **options):
        times[packages.wheel(*arguments, **options).name] = datetime.datetime(year, 1, 1)

    monkeypatch.setattr(Index, "_read_page", with_times)
    for year, version in ((2022, "1.0"), (2025, "1.9"), (2026, "2.0")):
        release(year, "library", version)
    return release


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A project whose last commit was in 2023."""
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2023-06-01T12:00:00Z")
    return commit(write(tmp_path / "clone", {"requirements.txt": ""}))


def commit(folder):
    for command in ("init -q", "add .", "-c user.name=A -c user.email=a@a.invalid commit -q --no-gpg-sign -m Start"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    return folder


@pytest.fixture
def plan_old(plan, clone):
    return lambda text, *arguments: plan(text, *arguments, file="clone/requirements.txt")


def test_a_major_series_from_after_the_last_commit_is_not_taken(plan_old, release):
    done = plan_old("library>=1")
    assert done.lines == ["library>=1,<2", TORCH]
    assert "added library<2 (for the project's age)" in done.said and "2023-06-01" in done.said


def test_a_projects_folder_has_a_date_too(plan, clone, release):
    write(clone, {"pyproject.toml": "[project]\nname = 'old'\nversion = '1'\ndependencies = ['library']"})
    assert "library<2" in plan(None, "clone").lines


def test_without_a_history_nothing_is_added(plan, clone, release):
    assert plan("library").lines == ["library", TORCH]
    (clone / "untracked").mkdir()
    assert plan("library", file="clone/untracked/requirements.txt").lines == ["library", TORCH]


def test_what_a_pinned_package_needs_is_held_and_what_an_unpinned_one_needs_is_not(plan_old, release):
    release(2022, "tool", "1.0", "library")
    assert "library<2" in plan_old("tool==1.0").lines
    assert plan_old("tool").lines == ["tool", TORCH]


@pytest.mark.parametrize("text", ["library>=2", "library\ntool", "library\nouter==1.0"])
def test_the_bound_gives_way_to_a_requirement(plan_old, release, text):
    release(2026, "tool", "1.0", "library>=2")
    release(2022, "outer", "1.0", "tool")
    assert "added" not in plan_old(text).said


def test_the_bound_gives_way_if_the_older_release_contradicts_torch(plan_old, release):
    release(2022, "tool", "1.0", "sympy==1.13.1")
    release(2026, "tool", "2.0")
    assert plan_old("tool").lines == ["tool", TORCH]


def test_a_name_on_the_command_line_gets_the_newest(plan_old, release):
    assert plan_old("library", "library").lines == ["library", TORCH]


def test_dated_versions_and_torchs_companions_are_not_held(plan_old, release):
    for year, major in ((2022, 1), (2026, 2)):
        release(year, "zones", f"{year}.1")
        release(year, "companion", f"{major}.0", "torch", tag=MAC)
    assert "added" not in plan_old("zones\ncompanion").said


def test_only_the_catalog_makes_a_minor_release_a_new_series(plan_old, release):
    for name in ("peft", "tool"):
        release(2022, name, "0.3.0")
        release(2026, name, "0.20.0")
    assert plan_old("peft\ntool").lines == ["peft<0.4", "tool", TORCH]


def test_what_a_left_out_package_would_have_brought_is_installed(plan, packages):
    packages.wheel("einops", "0.8.0")
    done = plan("flash_attn")
    assert sorted(done.lines) == ["einops", TORCH] and "would have brought einops" in done.said


@pytest.mark.parametrize(
    ("text", "expected"),
    [("numpy<2\npyarrow", "pyarrow<26"), ("numpy\npyarrow", "pyarrow"), ("numpy<2\npyarrow>=26", "pyarrow>=26")],
)
def test_numpy_1_holds_back_a_package_that_silently_needs_numpy_2(plan, packages, text, expected):
    for name, version in (("numpy", "1.26.4"), ("numpy", "2.1.0"), ("pyarrow", "25.0.1"), ("pyarrow", "26.0.1")):
        packages.wheel(name, version, tag=MAC)
    assert expected in plan(text).lines


def test_an_untracked_file_does_not_take_the_date_of_the_repository_around_it(plan, clone, release):
    assert plan("library", file="clone/mine.txt").lines == ["library", TORCH]


@pytest.mark.parametrize("code", ["train.py", "package/train.py"])
def test_a_folder_of_requirements_is_as_new_as_the_code_above_it(plan, clone, release, monkeypatch, code):
    commit(write(clone, {"requirements/base.txt": "library"}))
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-06-01T12:00:00Z")
    commit(write(clone, {code: ""}))
    assert plan(None, "-r", "clone/requirements/base.txt").lines == ["library", TORCH]


def test_a_project_in_a_monorepo_keeps_its_own_date(plan, clone, release, monkeypatch):
    commit(write(clone, {"old/requirements.txt": "library", "old/code/train.py": ""}))
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-06-01T12:00:00Z")
    commit(write(clone, {"new/train.py": ""}))
    assert "library<2" in plan(None, "clone/old").lines


@pytest.mark.parametrize("need", ["withdrawn", "sympy>=99", "middle"])
def test_the_bound_gives_way_if_the_older_release_cannot_be_resolved(plan_old, release, need):
    release(2022, "tool", "1.0", need)
    release(2026, "tool", "2.0")
    release(2022, "middle", "1.0", "other<1")
    for version in ("0.5", "1.0"):
        release(2022, "other", version)
    assert plan_old("tool\nlibrary\nother>=1").lines == ["tool", "library<2", "other>=1", TORCH]


def test_the_bound_stays_if_the_installer_can_take_an_earlier_dependency(plan_old, release):
    release(2022, "tool", "1.0", "other<1", "middle")
    release(2026, "tool", "2.0")
    for version in ("0.5", "1.0"):
        release(2022, "other", version)
        release(2022, "middle", version, f"other>={version}")
    assert "tool<2" in plan_old("tool").lines


@pytest.fixture
def installed(monkeypatch, tmp_path):
    """Pretend that the Mac has these releases."""
    present = {}

    def install(name, version):
        files = {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"}
        present[name] = importlib.metadata.PathDistribution(write(tmp_path / f"{name}-{version}.dist-info", files))

    make = Machine.__init__

    def with_packages(self, *args, **kwargs):
        make(self, *args, **kwargs)
        object.__setattr__(self, "installed", present)

    monkeypatch.setattr(Machine, "__init__", with_packages)
    return install


@pytest.mark.parametrize("need", ["torch<2.10", "torchvision<0.25"])
def test_the_bound_gives_way_to_the_installed_torch(plan_old, release, installed, need):
    installed("torch", "2.12.0")
    release(2022, "tool", "1.0", need)
    release(2026, "tool", "2.0")
    assert plan_old("tool\nlibrary").lines == ["tool", "library<2", "torch==2.12.0"]


def test_an_installed_package_that_a_bound_displaces_is_named(plan_old, release, installed):
    installed("library", "2.0")
    release(2022, "tool", "1.0", "library<2")
    release(2026, "tool", "2.0", "library")
    assert "replace the installed library 2.0" in " ".join(plan_old("tool").said.split())


def test_mamba_ssm_brings_what_its_models_import(plan, packages):
    for name in ("einops", "transformers"):
        packages.wheel(name, "1.0")
    assert sorted(plan("mamba-ssm").lines) == ["einops", TORCH, "transformers"]


@pytest.mark.parametrize(("version", "bound"), [("0.1.8", "0.1.10"), ("0.1.11", "0.1.12")])
def test_a_pinned_tilelang_gets_a_tvm_ffi_that_it_loads_with(plan, packages, version, bound):
    packages.wheel("tilelang", version, "apache-tvm-ffi", tag=MAC)
    for each in ("0.1.9", "0.1.12"):
        packages.wheel("apache-tvm-ffi", each, tag=MAC)
    assert f"apache-tvm-ffi<{bound}" in plan(f"tilelang=={version}").lines
