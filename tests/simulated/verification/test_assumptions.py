"""Doctor's tests of what torchport assumes of a Mac: each can be confirmed, and each can be refuted."""

import pytest
import torch

from torchport.core.releases import NEWEST_TESTED_TORCH, release_of
from torchport.report.findings import doctor_facts
from torchport.sim.tables import hazard_catalog
from torchport.verification.doctor import worker
from torchport.verification.doctor.assumptions import ASSUMPTIONS, Assumption

mac = pytest.mark.sim_mps

# Each assumption -> the hazard behind it, and a release of torch on which it holds.
HAZARDS = {
    "platform": ("platform", "2.13"),
    "spawn": ("spawn", "2.13"),
    "fork-device": ("spawn", "2.13"),
    "threads": ("threads", "2.13"),
    "float64-download": ("float64-download", "2.14"),
    "float64-download-large": ("float64-download", "2.13"),
    "non-blocking": ("non-blocking", "2.13"),
    "unaligned-download": ("unaligned-download", "2.13"),
    "float8-cast": ("float8-cast", "2.13"),
    "metal-compiler": ("metal-compiler", "2.13"),
    "buffer-limit": ("buffer-limit", "2.13"),
    "attention-scores": ("attention-scores", "2.13"),
    "attention-scores-64": ("attention-scores", "2.11"),
    "shape-memory": ("shape-memory", "2.13"),
    "shape-memory-freed": ("shape-memory", "2.13"),
    "complex-gather": ("complex-ops", "2.11"),
    "grid-sample-3d": ("grid-sample-3d", "2.11"),
    "complex-inv": ("complex-linalg", "2.13"),
    "complex-lu-factor": ("complex-linalg", "2.13"),
    "complex-solve-triangular": ("complex-linalg", "2.13"),
}
ON_SOME_MACS = ["unreachable-metal", "unresolved-host-name"]
# An older torch cannot be made to choose the attention kernel of 2.16.
RELEASES = ["2.9", "2.11", "2.13", "2.14", *["2.16"] * (release_of(torch.__version__) >= (2, 16))]
SLOW = ["threads", "fork-device", "fork-host"]


@pytest.fixture
def judge(request, monkeypatch):
    """The simulator takes on a release's behaviour, but not its version number."""
    monkeypatch.setattr(torch, "__version__", request.node.get_closest_marker("sim_mps").kwargs["torch"])
    return lambda name: worker.judge(name)["status"]


@pytest.mark.parametrize(
    ("name", "status"),
    [
        pytest.param(name, status, marks=[mac(torch=release, memory="200MB", no_hazards=off), *slow])
        for name, (hazard, release) in HAZARDS.items()
        for status, off in (("confirmed", []), ("refuted", [hazard]))
        for slow in [[pytest.mark.slow] if (name, status) == ("threads", "refuted") else []]
    ],
)
def test_an_assumption_is_confirmed_only_while_its_hazard_is_on(judge, name, status):
    assert judge(name) == status


@pytest.mark.parametrize("_", [pytest.param(each, marks=mac(torch=each, memory="200MB")) for each in RELEASES])
def test_doctor_and_the_simulator_agree_on_each_release(judge, _):
    statuses = {name: judge(name) for name in ASSUMPTIONS if name not in (*SLOW, *ON_SOME_MACS)}
    assert statuses == dict.fromkeys(statuses, "confirmed")


@mac(torch="2.13")
def test_the_host_works_in_a_forked_child(judge):
    assert judge("fork-host") == "confirmed"


@pytest.mark.parametrize("name", [pytest.param(name, marks=mac(hazards=[name])) for name in ON_SOME_MACS])
def test_what_varies_between_macs_is_only_noted(name):
    outcome = worker.judge(name)
    assert (outcome["status"], outcome["seen"]) == ("noted", True)


def test_each_hazard_is_probed_or_known_not_to_be():
    probed = {hazard for hazard, _ in HAZARDS.values()} | {*ON_SOME_MACS}
    assert hazard_catalog().keys() - probed == {"grouped-attention"}  # its abort would show a crash dialog


def test_nothing_is_expected_of_an_untested_torch(monkeypatch):
    monkeypatch.setattr(torch, "__version__", f"{NEWEST_TESTED_TORCH[0] + 1}.0")
    assert worker.judge("integer-bincount")["status"] == "noted"


def test_the_text_names_each_claim_that_is_not_confirmed(monkeypatch):
    probes = []
    for claim, observe in {"holds": lambda: True, "fails": lambda: False, "breaks": lambda: 1 / 0}.items():
        monkeypatch.setitem(ASSUMPTIONS, claim, Assumption(claim, observe))
        probes.append({"claim": claim, "seen": None, **worker.judge(claim)})
    empty = dict.fromkeys(("lacks", "missing_ops", "known_bugs", "common_ops"), [])
    assert doctor_facts({**empty, "machine": worker.describe_machine("mps"), "assumptions": probes})[-3:] == [
        ("assumptions", "3 probes: 1 confirmed, 1 refuted, 1 refused"),
        ("  refuted", "fails: false here"),
        ("  refused", "breaks: ZeroDivisionError: division by zero"),
    ]
