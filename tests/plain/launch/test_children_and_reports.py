import json
import os
import resource
import signal

import pytest

from torchport.core.files import write_atomically
from torchport.core.settings import Settings
from torchport.report.closing import close_run, merge
from torchport.report.terminal import summary

FAMILY = """
import multiprocessing, os, subprocess, sys
import torch

def work():
    torch.cuda.nvtx.mark("here")
    assert torch.ones(1, device="cuda").is_cuda

if __name__ == "__main__":
    work()
    children = [multiprocessing.get_context(way).Process(target=work) for way in ["fork"] * 6 + ["spawn"]]
    for child in children:
        child.start()
    bare = subprocess.run([sys.executable, "-c", "import family; family.work()"], env={"PYTHONPATH": "elsewhere"})
    for child in children:
        child.join()
    assert {bare.returncode, *(child.exitcode for child in children)} == {0}
"""


def test_eight_children_count_in_one_report(cli, tmp_path):
    (tmp_path / "family.py").write_text(FAMILY)
    done = cli("run", "--device", "cpu", "--report", "out.json", "family.py")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert done.stderr.count("running on cpu, as written for cuda") == 1
    assert "9x  NVTX range -> a torch.profiler range  (family.py:6)" in done.stderr
    report = json.loads((tmp_path / "out.json").read_text())
    assert (report["version"], report["device"], report["findings"]) == (1, "cpu", [])
    (placed,) = [each for each in report["substitutions"] if each["what"] == "device cuda"]
    assert (placed["count"], placed["line"], placed["grade"]) == (9, 7, "same")


def test_full_disk_costs_only_the_report(cli, tmp_path):
    def no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    (tmp_path / "out.json").write_text("earlier")
    code = "import torch; print(torch.ones(2).cuda().sum().item())"
    environment = {"HOME": "/proc/none", "XDG_DATA_HOME": "", "PYTHONDONTWRITEBYTECODE": "1"}
    done = cli("run", "--device", "cpu", "--report", "out.json", "-c", code, preexec_fn=no_room, env=environment)
    assert (done.returncode, done.stdout) == (0, "2.0\n"), done.stderr
    assert "device cuda -> cpu" in done.stderr and "could not write the report" in done.stderr
    assert os.listdir(tmp_path) == ["out.json"] and (tmp_path / "out.json").read_text() == "earlier"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_while_writing_leaves_the_old_file(python, tmp_path, number):
    (tmp_path / "out.json").write_text("earlier")
    code = f"""
import os
from torchport.core.files import write_atomically
os.link = os.replace = lambda *args, **kwargs: os.kill(os.getpid(), {number})
write_atomically("out.json", b"new" * 99999)
"""
    assert python("-c", code).returncode == -number
    assert (tmp_path / "out.json").read_text() == "earlier"
    assert os.listdir(tmp_path) == ["out.json"] or not hasattr(os, "O_TMPFILE")


def test_atomic_write_keeps_links_and_permissions(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "real").chmod(0o750)
    (tmp_path / "link").symlink_to("real")
    write_atomically(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o750


def record(*trips):
    substitutions = []
    for what, line, seconds in trips:
        where = {"file": "/work.py", "line": line, "count": 1, "seconds": seconds}
        substitutions.append({"what": what, "replacement": "the CPU", "grade": "slower", **where, "lines": [where]})
    return {"device": "mps", "substitutions": substitutions, "findings": [], "sections": {}}


def test_round_trips_are_ranked_by_time_over_all_processes():
    report = merge([record(("eig", 3, 0.5), ("mode", 9, 0.75)), record(("eig", 3, 0.5))], Settings())
    ranking = summary(report, quiet=False).partition("slowest first:\n")[2].splitlines()
    assert [row.split()[:4] for row in ranking] == [["1.000", "s", "2x", "eig"], ["0.750", "s", "1x", "mode"]]
    assert ranking[0].endswith("work.py:3)")


def test_html_report_is_chosen_by_suffix(tmp_path):
    close_run([record(("<eig>", 3, 0.5))], Settings(report=str(tmp_path / "out.HTML"), quiet=True))
    assert "&lt;eig&gt;" in (tmp_path / "out.HTML").read_text()
