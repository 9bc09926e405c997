"""Project folders and repositories."""

import subprocess

import pytest
from plain.requirements.packages import snapshot, write

from torchport.requirements.sources import poetry

TORCH = "torch>=2.9"
ALONE = "# then, with --no-deps: "
STANDARD = """
[project]
name = "demo"
version = "1"
dependencies = ["flash-attn", "sympy"]
optional-dependencies = {all = ["demo[vision]"], vision = ["torchvision; os_name == 'posix'"], serve = ["vllm"]}
"""
POETRY = """
[tool.poetry]
name = "demo"
extras = {all = ["torchvision"]}
[tool.poetry.dependencies]
python = "^3.8"
flash-attn = "^2.5"
sympy = "*"
torchvision = {version = "*", optional = true}
vllm = {version = "*", optional = true}
"""
# A backend that computes its metadata, and writes into its folder as many a setup.py does.
BACKEND = """
import pathlib
def prepare_metadata_for_build_wheel(out, settings):
    pathlib.Path("version.py").write_text("rewritten")
    lines = ["Name: demo", "Version: 1", "Provides-Extra: all"]
    lines += ["Requires-Dist: " + line for line in pathlib.Path("needs.txt").read_text().splitlines()]
    pathlib.Path(out, "demo-1.dist-info").mkdir()
    pathlib.Path(out, "demo-1.dist-info", "METADATA").write_text("\\n".join(lines))
"""
COMPUTED = {
    "pyproject.toml": "[build-system]\nrequires = ['packaging']\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    "[project]\nname = 'demo'\ndynamic = ['dependencies']",
    "backend.py": BACKEND,
    "needs.txt": "flash-attn\nsympy\ntorchvision; extra == 'all'",
    "version.py": "original",
}


@pytest.mark.parametrize("files", [{"pyproject.toml": STANDARD}, {"pyproject.toml": POETRY}, COMPUTED])
def test_a_folder_with_an_extra(plan, tmp_path, files):
    folder = write(tmp_path / "repo", files)
    before = snapshot(folder)
    done = plan(None, "repo[all]")
    assert done.lines == [TORCH, "sympy", "torchvision", f"{ALONE}{folder}"]
    assert "left out flash-attn" in done.said and "vllm" not in done.said
    assert snapshot(folder) == before


def test_an_unknown_extra_and_an_unread_file_are_mentioned(plan, tmp_path):
    write(tmp_path / "repo", {"pyproject.toml": STANDARD, "requirements.txt": "tqdm"})
    said = plan(None, "repo[trian]").said
    assert "no extra named trian" in said and "add -r repo/requirements.txt" in said


def test_a_bound_on_python_is_mentioned(plan, tmp_path):
    write(tmp_path / "repo", {"pyproject.toml": POETRY.replace("^3.8", "~3.8")})
    assert "it asks for Python >=3.8,<3.9" in plan(None, "repo").said


def test_an_application_gives_only_its_dependencies(plan, tmp_path):
    write(tmp_path / "repo", {"pyproject.toml": POETRY.replace('name = "demo"', "package-mode = false")})
    assert plan(None, "repo").lines == [TORCH, "sympy"]


def test_the_clone_of_a_package_with_a_stand_in_is_installed_itself(plan, tmp_path):
    write(tmp_path, {"pyproject.toml": STANDARD.replace("demo", "mamba_ssm")})
    assert plan("-e .").lines[-1] == f"{ALONE}-e {tmp_path}"


def test_a_folder_that_cannot_be_read_fails_the_plan(plan, tmp_path):
    write(tmp_path / "repo", {**COMPUTED, "backend.py": "raise OSError('no nvcc')"})
    done = plan("sympy", "repo")
    assert (done.status, done.lines) == (1, ["sympy", TORCH])
    assert "cannot install ./repo (command line): its build stops with: OSError: no nvcc" in done.said


@pytest.mark.parametrize("needs", ['"sympy"', '"flash-attn", "sympy"'])
def test_a_repository_is_installed_alone_only_if_its_requirements_change(plan, tmp_path, needs):
    folder = write(tmp_path / "repo", {"pyproject.toml": f"[project]\nname = 'demo'\ndependencies = [{needs}]"})
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@a.invalid commit -qm a"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    line = f"demo @ git+{folder.as_uri()}"
    expected = [TORCH, "sympy", f"{ALONE}{line}"] if "flash" in needs else [line, TORCH]
    assert plan(f"git+{folder.as_uri()}").lines == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("^1.2.3", "a>=1.2.3,<2"),
        ("^0.2.3", "a>=0.2.3,<0.3"),
        ("^0.0.3", "a>=0.0.3,<0.0.4"),
        ("~1.2", "a>=1.2,<1.3"),
        ("~1", "a>=1,<2"),
        ("1.2.*", "a==1.2.*"),
        (">= 1.2 < 2", "a>=1.2,<2"),
        ("2.1.0+cu118", "a==2.1.0+cu118"),
        ({"version": "~=1.2", "extras": ["b"], "platform": "linux"}, "a[b]~=1.2 ; (sys_platform == 'linux')"),
        ({"git": "https://host.invalid/a.git", "tag": "v1"}, "a @ git+https://host.invalid/a.git@v1"),
        ([{"version": "1", "python": "<3.9"}], "a==1 ; (python_full_version < '3.9')"),
    ],
)
def test_poetrys_spellings(tmp_path, value, expected):
    assert list(poetry.requirements({"dependencies": {"a": value}}, tmp_path)) == [expected]


@pytest.mark.parametrize(
    "source",
    [
        "{path = 'packages/client', editable = true}",
        "{workspace = true}",
        "[{path = 'absent', marker = \"sys_platform == 'linux'\"}, {path = 'packages/client'}]",
    ],
)
def test_uvs_sources_are_not_taken_from_the_index(plan, packages, tmp_path, source):
    packages.wheel("my-client", "9.0")
    own = "[project]\nname = 'demo'\ndependencies = ['my-client[all]']\n[tool.uv.workspace]\nmembers = ['packages/*']\n"
    files = {
        "pyproject.toml": f"{own}[tool.uv.sources]\nMy_Client = {source}",
        "packages/client/pyproject.toml": "[project]\nname = 'my_client'\noptional-dependencies.all = ['sympy']",
    }
    folder = write(tmp_path / "repo", files)
    assert plan(None, "repo").lines == [TORCH, "sympy", f"{ALONE}{folder}/packages/client", f"{ALONE}{folder}"]


@pytest.mark.parametrize(
    ("source", "line"),
    [
        (
            "{git = 'https://host.invalid/a', rev = 'b', subdirectory = 'c'}",
            " @ git+https://host.invalid/a@b#subdirectory=c",
        ),
        ("{git = 'https://host.invalid/a', marker = \"sys_platform == 'linux'\"}", ""),
        ("{git = 'https://host.invalid/a', extra = 'unused'}", ""),
        ("{index = 'other'}", ""),
    ],
)
def test_uvs_remote_sources(plan, tmp_path, source, line):
    write(tmp_path / "repo", {"pyproject.toml": f"{STANDARD}[tool.uv.sources]\nsympy = {source}"})
    assert plan(None, "repo").lines[1] == f"sympy{line}"


def test_a_member_inherits_its_workspaces_sources(plan, tmp_path):
    files = {
        "pyproject.toml": "[tool.uv]\nworkspace.members = ['*']\nsources.b.workspace = true",
        "a/pyproject.toml": "[project]\nname = 'a'\ndependencies = ['b']",
        "b/pyproject.toml": "[project]\nname = 'b'",
    }
    assert f"{ALONE}{write(tmp_path / 'repo', files)}/b" in plan(None, "repo/a").lines


def test_a_revision_is_not_an_option(plan, tmp_path):
    done = plan(f"git+{tmp_path.as_uri()}@--quiet")
    assert done.status == 2 and "git would take for an option" in done.said
