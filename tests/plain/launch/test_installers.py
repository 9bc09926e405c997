import pytest

from torchport.launch.installers import beside_torch, discard_built_wheels


@pytest.mark.parametrize(
    ("command", "added"),
    [
        ("/env/bin/pip3.11 install -e cuda[extra]", "--no-build-isolation"),
        ("python -m pip wheel cuda", "--no-build-isolation"),
        ("uv pip install ./cuda", "--no-build-isolation --no-cache"),
        ("pip install --no-build-isolation cuda", ""),
        ("uv pip install --no-build-isolation gsplat", "--no-cache"),
        ("pip install --no-build-isolation gsplat", ""),
        ("pip install plain numpy", ""),
        ("pip uninstall cuda", ""),
        ("python train.py install cuda", ""),
    ],
)
def test_only_a_cuda_project_is_built_without_isolation(tmp_path, monkeypatch, command, added):
    for name, text in {"cuda": "CUDAExtension('a', ['a.cu'])", "plain": "setup()"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "setup.py").write_text(text)
    monkeypatch.chdir(tmp_path)
    assert beside_torch(command.split()) == f"{command} {added}".split()


def test_pip_keeps_its_downloads_but_no_wheel_that_it_builds(cli, tmp_path, clean_environment):
    for name in ("http-v2", "wheels"):
        (tmp_path / "cache" / name).mkdir(parents=True)
    clean_environment.pop("PIP_NO_CACHE_DIR", None)
    script = 'cd "$(python -m pip cache dir)" && mkdir -p http-v2 wheels && touch http-v2/download wheels/built'
    done = cli("run", "--device", "cpu", "sh", "-c", script, env={"PIP_CACHE_DIR": str(tmp_path / "cache")})
    assert done.returncode == 0, done.stderr
    assert [file.name for file in (tmp_path / "cache").glob("*/*")] == ["download"]


def test_without_a_folder_for_the_run_pip_has_no_cache():
    discard_built_wheels(environment := {}, None)
    assert environment == {"PIP_NO_CACHE_DIR": "1"}
