import os
import signal
import subprocess
import sys
import time

import pytest

from torchport.kernels.cuda_cpp.building.cache import Cache, CompilerFailed

# The "compiler" says that it has started, and goes on once the file `go` exists.
BUILD = """
import sys
from pathlib import Path
from torchport.kernels.cuda_cpp.building.cache import Cache
cache = Cache(Path.cwd())
script = 'echo $$ >> started; echo part > "$0/out"; until [ -e go ]; do sleep 0.05; done; echo whole > "$0/out"'
entry = cache.ensure(cache.place("object", "a"), "it", lambda to: cache.run(["sh", "-c", script, to], to))
print((entry / "out").read_text(), end="")
"""


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_killed_build_is_taken_over_by_one_that_waits(tmp_path):
    def start():
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-c", BUILD], cwd=tmp_path, **pipes)

    first = start()
    until(lambda: list(tmp_path.rglob("out")))
    others = [start(), start()]
    assert all("waiting for another process" in each.stderr.readline() for each in others)
    first.send_signal(signal.SIGKILL)
    first.communicate()
    until(lambda: len((tmp_path / "started").read_text().split()) == 2)
    (tmp_path / "go").touch()
    assert [each.communicate()[0] for each in others] == ["whole\n"] * 2
    assert len((tmp_path / "started").read_text().split()) == 2 and not list(tmp_path.glob("*.draft"))


def test_a_damaged_entry_is_built_again(tmp_path):
    cache = Cache(tmp_path)
    entry = cache.ensure(cache.place("object", "a"), "it", lambda to: (to / "out").write_text("first"))
    assert (cache.ensure(entry, "it", lambda to: 1 / 0) / "out").read_text() == "first"
    (entry / "out").write_text("fi")
    assert (cache.ensure(entry, "it", lambda to: (to / "out").write_text("again")) / "out").read_text() == "again"


def test_a_failure_leaves_no_entry(tmp_path):
    cache = Cache(tmp_path)
    with pytest.raises(CompilerFailed, match="wrong"):
        cache.ensure(cache.place("object", "a"), "it", lambda to: cache.run(["sh", "-c", "echo wrong; exit 1"], to))
    assert [path.suffix for path in tmp_path.iterdir()] == [".lock"]


def test_only_unused_entries_are_removed(tmp_path):
    cache = Cache(tmp_path)
    used, unused = (cache.ensure(cache.place("object", name), "it", lambda to: None) for name in "ab")
    for entry in used, unused:
        os.utime(entry, (0, 0))
    assert cache.has(used)
    cache.remove_unused()
    assert used.exists() and not unused.exists()
