import pytest

from torchport.core.errors import UsageError
from torchport.kernels.cuda_cpp.building import toolchain
from torchport.kernels.cuda_cpp.building.build import build_source
from torchport.kernels.cuda_cpp.building.builder import Builder
from torchport.kernels.cuda_cpp.building.cache import Cache
from torchport.kernels.cuda_cpp.building.flags import link_flags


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


def test_an_unfit_compiler_is_blamed_and_not_the_extension(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CXX", "false")
    with pytest.raises(UsageError, match=r"needs a C\+\+20 compiler .* false is not one.* or set CXX"):
        build_source("empty", "")


@pytest.mark.parametrize("flags", ["-L. -lown", "-L. -l:libown.a", "libown.a", "-Wl,--whole-archive,libown.a"])
def test_an_extension_is_linked_again_if_a_library_has_changed(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    builder, entries = Builder(toolchain.find_toolchain("it"), Cache(tmp_path)), []
    for contents in "first", "first", "other":
        (tmp_path / "libown.a").write_text(contents)
        entries.append(builder.link("it", [], link_flags(flags.split()), False, "stamp").entry)
    assert entries[0] == entries[1] != entries[2]
