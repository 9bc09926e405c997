import pytest

from torchport.kernels.cuda_cpp.building import toolchain


@pytest.mark.parametrize(
    ("machine", "release", "chosen"), [("aarch64", 16, "g++"), ("aarch64", 17, "clang++"), ("x86_64", 16, "clang++")]
)
def test_a_clang_that_the_engine_refuses_is_passed_over(tmp_path, monkeypatch, machine, release, chosen):
    versions = {"clang++": f"Debian clang version {release}.0.6", "g++": "g++ (Debian) 12.2.0"}
    for name in versions:
        (tmp_path / name).touch(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr(toolchain, "_version_of", lambda command: versions[command[0]])
    assert toolchain.find_toolchain("it").command == (chosen,)
