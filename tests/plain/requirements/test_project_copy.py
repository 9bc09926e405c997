"""The copy in which a project's build backend computes its requirements."""

import subprocess

from plain.requirements.packages import snapshot, write

BACKEND = """
import os, pathlib, subprocess
def prepare_metadata_for_build_wheel(out, settings):
    {step}
    pathlib.Path(out, "demo-1.dist-info").mkdir()
    pathlib.Path(out, "demo-1.dist-info", "METADATA").write_text("Name: demo\\nVersion: 1\\nRequires-Dist: sympy")
"""
PROJECT = "[build-system]\nrequires = ['packaging']\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
PROJECT += "[project]\nname = 'demo'\ndynamic = ['dependencies']"


def project(folder, step):
    return write(folder, {"pyproject.toml": PROJECT, "backend.py": BACKEND.format(step=step)})


def git(folder, *commands):
    for command in commands:
        subprocess.run(["git", *command.split()], cwd=folder, check=True)


def commit(folder):
    git(folder, "init -q", "add .", "-c user.name=a -c user.email=a@a.invalid commit -qm a")
    return folder


def test_fetching_a_submodule_leaves_the_repository_alone(plan, tmp_path):
    cutlass = commit(write(tmp_path / "cutlass", {"a.h": ""}))
    step = "subprocess.run('git submodule update --init'.split(), check=True); open('cutlass/a.h')"
    origin = commit(project(tmp_path / "origin", step))
    git(origin, f"submodule -q add {cutlass}")
    git(commit(origin).parent, "clone -q origin repo")
    before = snapshot(tmp_path / "repo")
    assert "sympy" in plan(None, "repo").lines
    assert snapshot(tmp_path / "repo") == before


def test_a_project_within_a_repository_sees_the_rest(plan, tmp_path):
    step = "open('../../docs/about.md'); open('../../version.txt', 'r+').write('2'); assert not os.system('git log')"
    project(tmp_path / "repo/bindings/python", step)
    repo = commit(write(tmp_path / "repo", {"version.txt": "1", "docs/about.md": ""}))
    before = snapshot(repo)
    assert "sympy" in plan(None, "repo/bindings/python").lines
    assert snapshot(repo) == before


def test_a_dry_run_tells_of_the_backend_and_keeps_its_pip_from_installing(plan, tmp_path):
    project(tmp_path / "repo", "assert os.environ['PIP_DRY_RUN'] == '1'")
    done = plan(None, "repo")
    assert "sympy" in done.lines and "running the build script of repo" in done.said
