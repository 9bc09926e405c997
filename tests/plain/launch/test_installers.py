import pytest

from torchport.launch.installers import beside_torch


@pytest.mark.parametrize(
    ("command", "added"),
    [
        ("/env/bin/pip3.11 install -e cuda[extra]", "--no-build-isolation"),
        ("python -m pip wheel cuda", "--no-build-isolation"),
        ("uv pip install ./cuda", "--no-build-isolation --no-cache"),
        ("pip install --no-build-isolation cuda", ""),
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
