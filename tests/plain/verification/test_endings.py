"""However a run ends, its findings are reported, and its status claims no more than was checked."""

import json
import os
import signal
import sys

import pytest

from torchport.core.settings import Settings
from torchport.launch.launcher import run_program

WRONG_TANH = """
import os, shutil, signal, time, torch, warnings
warnings.simplefilter("ignore")
library, calls = torch.library.Library("aten", "IMPL"), []
def tanh(x):
    calls.append(x)
    if len(calls) > 1:  # verify is repeating the call
        shutil.rmtree(os.environ["TMPDIR"])
        os.kill(os.getpid(), signal.SIGKILL)
    return x + 1
library.impl("tanh", tanh, "MPS")
torch.ones(3, device="mps").tanh()
"""
TERMINATED = """
import glob, json, os, signal, time, torch
x = torch.ones(3, device="mps")
for _ in range(42):
    x.sin()
def reported():
    (record,) = glob.glob(os.path.join(json.loads(os.environ["_TORCHPORT_RUN"])["spool"], "*.json"))
    return json.load(open(record))["sections"]["verification"]["checked"]
while reported() < 43:
    time.sleep(0.05)
os.kill(os.getpid(), signal.SIGTERM)
"""
WITHOUT_TORCH = """
import json, os, shutil
from torchport.launch.spool import Spool
run = json.loads(os.environ["_TORCHPORT_RUN"])
spool = Spool(run["spool"], run["launcher"])
def record(checked, findings=()):
    coverage = {"calls": 1, "checked": checked}
    return {"device": "mps", "substitutions": [], "findings": [*findings], "sections": {"verification": coverage}}
wrong = record(1, [{"op": "aten::tanh"}])
"""


def test_a_finding_outlasts_a_crash_and_the_loss_of_the_temporary_folder(cli, tmp_path):
    (tmp_path / "temp").mkdir()
    done = cli("verify", "--device", "sim", "-c", WRONG_TANH, env={"TMPDIR": str(tmp_path / "temp")})
    assert done.returncode == 3 and "aten::tanh at <string>:12" in done.stderr
    assert "the process ended while the call was being repeated" in done.stderr


def test_a_terminated_run_reports_what_it_checked(cli, tmp_path):
    done = cli("verify", "--device", "sim", "--report", "report.json", "-c", TERMINATED)
    assert done.returncode == -signal.SIGTERM
    assert "no wrong result in what was checked: checked 43 of the 43" in done.stderr and "killed" in done.stderr
    assert json.loads((tmp_path / "report.json").read_text())["verification"][0]["finished"] is False


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("pass", 4),
        ("raise SystemExit(7)", 7),
        ("spool.write('a', record(0))", 4),
        ("spool.write('a', record(0)); spool.write('b', record(1))", 0),
        ("spool.open_journal(); spool.remove(); spool.add_to_journal('a', wrong)", 3),
        ("spool.remove(); spool.write('a', wrong)", 3),
        ("spool.open_journal(); os.closerange(3, 99); spool.remove(); spool.write('a', wrong)", 3),
    ],
)
def test_the_exit_status(code, status, monkeypatch):
    monkeypatch.setattr("gc.freeze", lambda: None)
    command = [sys.executable, "-c", WITHOUT_TORCH + code]
    assert run_program(command, Settings(verify="sampled", device="mps", written_for="mps"), dict(os.environ)) == status
