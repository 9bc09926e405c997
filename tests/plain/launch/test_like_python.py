"""A program under `torchport run` against the same program under python."""

import os
import signal
import subprocess
import sys
import time
import zipfile

import pytest

FACTS = """
import sys
main = sys.modules["__main__"]
print(sys.argv, sys.path, __name__, getattr(main, "__file__", None), main.__spec__ and main.__spec__.name)
print(sys.stdin.read(), sys.flags)
raise SystemExit(7)
"""


@pytest.fixture
def programs(tmp_path):
    (tmp_path / "package").mkdir()
    for name in ("script.py", "package/__main__.py", "no_suffix", "späce d.py"):
        (tmp_path / name).write_text(FACTS)
    with zipfile.ZipFile(tmp_path / "app.pyz", "w") as archive:
        archive.writestr("__main__.py", FACTS)


@pytest.mark.parametrize(
    "program",
    [
        ["script.py"],
        ["späce d.py"],
        ["no_suffix"],
        ["package"],
        ["app.pyz"],
        ["-m", "package"],
        ["-mscript"],
        ["-c", FACTS],
    ],
)
def test_argv_path_main_stdin_and_status(program, programs, cli, python):
    arguments = [*program, "--device", "x", "--", "-m", ""]
    plain, ported = python(*arguments, input="typed"), cli("run", "--device", "cpu", *arguments, input="typed")
    assert "typed" in plain.stdout
    assert (ported.returncode, ported.stdout) == (7, plain.stdout)


def test_any_command_runs_with_default_signal_handling(cli):
    done = cli("run", "--quiet", "sh", "-c", "yes | head -1; exit 5")
    assert (done.returncode, done.stdout, done.stderr) == (5, "y\n", "")


def test_traceback_is_pythons_own(tmp_path, cli, python):
    (tmp_path / "bad.py").write_text("import torch\ndef make():\n    return torch.zeros(-1)\nmake()\n")
    plain, ported = python("bad.py"), cli("run", "--quiet", "bad.py")
    assert "negative" in plain.stderr or "Dimension" in plain.stderr
    assert (ported.returncode, ported.stderr) == (1, plain.stderr)


def test_process_without_torch_imports_nothing_of_ours(cli, python):
    code = "import sys; print(*sorted(sys.modules))"
    extra = set(cli("run", "-c", code).stdout.split()) - set(python("-c", code).stdout.split())
    assert extra <= {"sitecustomize", "__future__"}


def test_existing_sitecustomize_still_runs(tmp_path, cli):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("theirs = 1")
    done = cli(
        "run", "-c", "import sitecustomize; print(sitecustomize.theirs)", env={"PYTHONPATH": str(tmp_path / "site")}
    )
    assert done.stdout == "1\n"


def test_death_by_signal_is_passed_on(cli):
    assert cli("run", "-c", "import os; os.kill(os.getpid(), 11)").returncode == -signal.SIGSEGV


WAITS = """
import os, signal, sys, time
seen = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, frame: seen.append(number))
print(os.getpid(), flush=True)
while not seen:
    time.sleep(0.02)
time.sleep(1)
print(*seen)
"""


@pytest.fixture
def waiting(tmp_path, clean_environment):
    (tmp_path / "temp").mkdir()
    command = [sys.executable, "-m", "torchport", "run", "--report", tmp_path / "report.json", "-c", WAITS]
    environment = {**clean_environment, "TMPDIR": str(tmp_path / "temp")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True) as run:
        yield run, int(run.stdout.readline())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_signal_reaches_the_program_once(waiting, tmp_path, number, send):
    run, _ = waiting
    send(run.pid, number)
    assert (run.stdout.read().split(), run.wait()) == ([str(int(number))], 0)
    assert (tmp_path / "report.json").read_text().endswith("}\n")
    assert not os.listdir(tmp_path / "temp")


# `timeout` signals its child and then the whole group. Here the second signal comes at the worst moment: after the
# first one's handler has seen that the witness wrote, and before it reads.
TWO_SIGNALS = """
import os, select, signal
from torchport.launch.supervisor import supervise

real_waitpid, real_select = os.waitpid, select.select

def waitpid(*args):
    os.waitpid = real_waitpid
    os.killpg(0, signal.SIGTERM)
    return real_waitpid(*args)

def interrupted_select(*args):
    select.select = real_select
    ready = real_select(*args[:3])
    signal.raise_signal(signal.SIGTERM)
    print("interrupted")
    return ready

os.waitpid, select.select = waitpid, interrupted_select
print(supervise(["/bin/sleep", "60"], {}, abandoned=lambda: None))
"""


def test_a_second_signal_during_the_first_ones_handler_does_not_hang(python):
    assert python("-c", TWO_SIGNALS, start_new_session=True, timeout=30).stdout.split() == ["interrupted", "-15"]


def test_kill_9_leaves_no_orphan_and_no_file(waiting, tmp_path):
    run, _ = waiting
    time.sleep(0.5)
    run.kill()
    assert run.stdout.read() == ""  # ends only when the program and the witness have closed it
    assert os.listdir(tmp_path) == ["temp"]
    assert not os.listdir(tmp_path / "temp")


def test_unhandled_ctrl_c_ends_as_under_python(cli, python):
    code = "import os, time; os.kill(os.getpid(), 2); time.sleep(60)"
    plain, ported = python("-c", code), cli("run", "--quiet", "-c", code)
    assert (ported.returncode, ported.stderr) == (-signal.SIGINT, plain.stderr)
