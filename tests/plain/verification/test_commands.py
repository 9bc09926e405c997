"""`verify`, `run --heal` and `doctor`, as a user types them."""

import json
import os
import sys

import pytest
from bug_programs import line_of, program_of

from torchport.verification.doctor import probe_runner
from torchport.verification.doctor.assumptions import ASSUMPTIONS

BUG = "addcdiv-noncontiguous"
ON_A_BUGGY_MAC = ("sim", "--bug", BUG, sys.executable, "-m", "torchport")
# Each common op in one dtype and layout. tests/simulated has the rest, and the probe that takes a process of its own.
FEWER_PROBES = """
from torchport.verification.doctor import bug_probes, worker
every, left_out = worker.probes, ("threads", *bug_probes.SLOW)
def is_quick(group, name, _):
    return name.endswith("float32, contiguous, size 24") if group == "common op" else name not in left_out
worker.probes = lambda *args: [each for each in every(*args) if is_quick(*each)]
worker.main()
"""
QUICK_DOCTOR = f"""
import runpy
from torchport.verification.doctor import probe_runner
probe_runner.WORKER = {FEWER_PROBES!r}
runpy.run_module("torchport", run_name="__main__")
"""


def test_verify_exits_3_and_doctor_heals_for_later_runs(cli, tmp_path):
    program = program_of(BUG, tmp_path)
    verified = cli(*ON_A_BUGGY_MAC, "verify", "--report", "report.html", program)
    assert verified.returncode == 3 and f"aten::addcdiv_ at {program}:{line_of(BUG, program)}" in verified.stderr
    assert "only when `self` is non-contiguous" in (tmp_path / "report.html").read_text()

    examined = cli(*ON_A_BUGGY_MAC[:-2], "-c", QUICK_DOCTOR, "doctor", "--heal", "--report", "doctor.json")
    assert examined.returncode == 3 and BUG in examined.stdout
    assert "probes" not in examined.stderr  # the progress bar is only for a terminal
    text = (tmp_path / "doctor.json").read_text()
    assert not any(path in text for path in (str(tmp_path), sys.prefix, os.path.expanduser("~") + "/", ".py"))
    report = json.loads(text)
    assert [each["name"] for each in report["known_bugs"] if each["status"] == "wrong"] == [BUG]
    assert "float64" in [each["name"] for each in report["lacks"]] and "aten::mode" in report["missing_ops"]
    assert report["common_ops"] and not [each for each in report["common_ops"] if each["error"]]
    assumed = {each["name"]: each for each in report["assumptions"]}
    assert assumed.keys() == ASSUMPTIONS.keys() - {"threads"} and f"{len(assumed)} probes: " in examined.stdout
    assert {each["status"] for each in assumed.values()} == {"confirmed", "noted"}
    assert assumed["spawn"]["claim"] == ASSUMPTIONS["spawn"].claim and assumed["spawn"]["seen"] is True
    assert "Metal cannot be reached: false here" in examined.stdout

    later = cli(*ON_A_BUGGY_MAC, "run", program)
    assert later.returncode == 0 and "cure: contiguous copies" in later.stderr


def test_verify_on_the_cpu_says_that_it_verified_nothing(cli):
    result = cli("verify", "--device", "cpu", "-c", "import torch; torch.ones(2).cuda().sin()")
    assert result.returncode == 4 and "nothing was verified" in result.stderr


@pytest.mark.parametrize("words", [("--device", "tpu"), ("--report", "/no/such/folder/x.json"), ("extra",)])
def test_doctor_refuses_bad_options_in_one_message(cli, words):
    result = cli("doctor", *words)
    assert result.returncode == 2 and len(result.stderr.splitlines()) == 1


def test_doctor_goes_on_after_a_probe_that_crashes_or_hangs(monkeypatch):
    worker = """
import json, os, sys, time
probes = [["common op", name] for name in ("crashes", "hangs", "works")]
print("a driver's chatter", json.dumps({"machine": {"device": "mps"}, "missing_ops": [], "probes": probes}), sep="\\n")
sys.stdout.flush()
[lambda: os._exit(1), lambda: time.sleep(99), lambda: None][int(sys.argv[2])]()
print(json.dumps({"outcome": {"status": "right", "error": None, "findings": []}}))
"""
    monkeypatch.setattr(probe_runner, "WORKER", worker)
    monkeypatch.setattr(probe_runner, "MAX_PROBE_SECONDS", 1)
    report = probe_runner.ProbeRunner("mps", False, dict(os.environ)).run(lambda done, total: None)
    assert [each["status"] for each in report["common_ops"]] == ["crashed", "hung", "right"]
