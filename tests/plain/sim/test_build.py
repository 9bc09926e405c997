"""The cache of the native part. A script stands in for the compiler, so that each test takes a moment."""

import multiprocessing
import os
import signal
import stat
import sys
import tempfile
import time
from pathlib import Path

import pytest

from torchport.core.errors import UsageError

if sys.platform != "linux":
    pytest.skip("the simulator needs Linux", allow_module_level=True)

from torchport.compat.native_build import cache_folder
from torchport.sim import build

fork = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Sets the script that runs as the compiler, with $out as its output file. Each run adds a line to `runs`."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache with spaces"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def use(body):
        script = tmp_path / "compiler"
        script.write_text(f"#!/bin/sh\nfor out; do :; done\ncd '{tmp_path}'\necho run >> runs\n{body}\n")
        script.chmod(0o755)
        monkeypatch.setenv("CXX", str(script))

    use('echo library > "$out"')
    return use


def cached():
    return sorted(path.suffix or path.name for path in cache_folder("sim").iterdir())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_it_builds_once_into_a_private_folder(compiler, capsys):
    first = build.ensure_built()
    assert "compiling the simulated Mac" in capsys.readouterr().err
    assert build.ensure_built() == first and capsys.readouterr() == ("", "")
    assert stat.S_IMODE(cache_folder("sim").stat().st_mode) == 0o700
    assert "add.Tensor" in first.table.native and "mode" in first.table.missing


def test_eight_at_once_compile_once(compiler, tmp_path):
    compiler('echo half > "$out"; sleep 0.5; echo library > "$out"')

    def start():
        assert build.ensure_built().library.read_text() == "library\n"

    processes = [fork.Process(target=start) for _ in range(8)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 8
    assert (tmp_path / "runs").read_text() == "run\n" and cached() == [".json", ".so", "lock"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_kill_halfway_leaves_no_file_and_no_compiler(compiler, tmp_path, how):
    compiler('echo half > "$out"; sleep 600 & echo $! > pid.part; mv pid.part pid; wait')
    process = fork.Process(target=build.ensure_built)
    process.start()
    wait_until((tmp_path / "pid").exists)
    os.kill(process.pid, how)
    process.join()
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())) and cached() == ["lock"])
    compiler('echo library > "$out"')
    assert build.ensure_built().library.read_text() == "library\n"


@pytest.mark.parametrize("suffix", [".so", ".json"])
def test_a_damaged_file_is_built_again(compiler, suffix):
    library = build.ensure_built().library
    library.with_suffix(suffix).write_text("{")
    assert build.ensure_built().library.read_text() == "library\n"


def test_a_folder_that_others_could_write_is_not_trusted(compiler, tmp_path):
    build.ensure_built()
    cache_folder("sim").chmod(0o777)
    build.ensure_built()
    assert (tmp_path / "runs").read_text() == "run\nrun\n"
    assert stat.S_IMODE(cache_folder("sim").stat().st_mode) == 0o700


@pytest.mark.parametrize(
    "body, text",
    [
        ("echo 'x.h:1: error: no such thing'; exit 1", r"could not compile(.|\n)*no such thing"),
        (
            "echo 'ld: final link failed: No space left on device'; exit 1",
            "No space left on device. Set XDG_CACHE_HOME",
        ),
    ],
)
def test_a_failed_compilation_is_explained(compiler, body, text):
    compiler(f'echo half > "$out"; {body}')
    with pytest.raises(UsageError, match=text):
        build.ensure_built()
    assert cached() == ["lock"]


def test_a_failed_compilation_for_an_unknown_release_names_the_way_out(compiler, monkeypatch):
    compiler("echo 'x.h:1: error: marked override, but does not override'; exit 1")
    monkeypatch.setattr(build.torch, "__version__", "3.2.0")
    with pytest.raises(UsageError, match=r"knows releases up to 2\.\d+.*pip install 'torch==(.|\n)*does not override"):
        build.ensure_built()


def test_no_compiler(compiler, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(UsageError, match="CXX names 'no-such-compiler'"):
        build.ensure_built()
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match=r"none was found. Install g\+\+"):
        build.ensure_built()


def test_an_unwritable_cache_costs_only_the_cache(compiler, monkeypatch, tmp_path, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    library = build.ensure_built().library
    assert library.parent.parent == tmp_path and stat.S_IMODE(library.parent.stat().st_mode) == 0o700
    assert "cannot write the cache of the simulated Mac" in capsys.readouterr().err


def test_no_writable_folder_at_all(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "file"))
    with pytest.raises(UsageError, match="cannot write the cache of the simulated Mac.*Set XDG_CACHE_HOME"):
        build.ensure_built()
