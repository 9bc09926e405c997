"""A Mac whose torch has mps, but no Metal device."""

import os
import platform
import subprocess
import sys

import pytest
import torch

import torchport
from torchport.compat import metal_probe
from torchport.core.errors import DeviceError
from torchport.core.runtime import Runtime

unreachable = pytest.mark.sim_mps(hazards=["unreachable-metal"])


@unreachable
def test_auto_takes_the_cpu_and_says_so(capfd):
    assert torchport.device("auto") == torch.device("cpu")
    with torchport.enable(written_for="cuda") as enabled:
        torch.manual_seed(0)
        assert enabled.device == "cpu" and torch.ones(2).cuda().sum().item() == 2
        assert "no-metal" in [row["code"] for row in Runtime.active.events.as_json()["substitutions"]]
    assert capfd.readouterr().err.count("torch cannot reach Metal") == 1


@unreachable
def test_asking_for_mps_is_an_error():
    with pytest.raises(DeviceError, match=r"cannot reach Metal.*--device cpu"):
        torchport.enable("mps")


def test_auto_takes_a_reachable_device():
    with torchport.enable(quiet=True) as enabled:
        assert enabled.device == "mps"


@pytest.fixture
def frameworks(tmp_path, monkeypatch):
    """Two small libraries in the place of Apple's. $DEVICES is how many devices they have."""
    source = """#include <stdlib.h>
        void* MTLCopyAllDevices() { return getenv("DEVICES"); }
        long CFArrayGetCount(char* array) { return atol(array); }"""
    for name in ("Metal", "CoreFoundation"):
        (folder := tmp_path / f"{name}.framework").mkdir()
        subprocess.run(["gcc", "-xc", "-shared", "-fPIC", "-o", folder / name, "-"], input=source.encode(), check=True)
    monkeypatch.setattr(metal_probe, "FRAMEWORKS", str(tmp_path))
    monkeypatch.setattr(platform, "mac_ver", lambda: ("15.6", ("", "", ""), "arm64"))
    metal_probe.finds_metal.cache_clear()
    yield
    metal_probe.finds_metal.cache_clear()


def test_a_device_that_another_process_finds_is_not_started_in_this_one(frameworks, monkeypatch):
    monkeypatch.setenv("DEVICES", "1")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: pytest.fail("this starts Metal"))
    with torchport.enable(quiet=True) as enabled:
        assert enabled.device == "mps"


def test_what_the_other_process_does_not_confirm(frameworks, monkeypatch):
    finds_metal = metal_probe.finds_metal.__wrapped__
    assert not finds_metal("2.14.1")
    monkeypatch.setenv("DEVICES", "0")
    assert not finds_metal("2.14.1")
    monkeypatch.setenv("DEVICES", "1")
    monkeypatch.setattr(platform, "mac_ver", lambda: ("14.7", ("", "", ""), "arm64"))
    assert finds_metal("2.14.1") and not finds_metal("2.15.0")


def test_a_worker_does_not_ask_again(frameworks, monkeypatch):
    monkeypatch.setenv("DEVICES", "1")
    finds_metal = metal_probe.finds_metal.__wrapped__  # as in a new process
    with torchport.enable(quiet=True):
        monkeypatch.setattr(subprocess, "run", lambda *args, **kwargs: pytest.fail("a second probe"))
        assert finds_metal("2.14.1")
    assert metal_probe.FOUND_VARIABLE not in os.environ


def test_a_frozen_application_is_not_started_again(frameworks, monkeypatch):
    monkeypatch.setenv("DEVICES", "1")
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert not metal_probe.finds_metal("2.14.1")
