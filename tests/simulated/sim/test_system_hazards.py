"""The hazards that come from macOS rather than from torch."""

import faulthandler
import multiprocessing
import os
import platform
import runpy
import signal
import socket

import pytest
import torch
from packaging import markers, tags

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def status_of_fork(action):
    def quietly():
        faulthandler.disable()
        action()

    child = multiprocessing.get_context("fork").Process(target=quietly)
    child.start()
    child.join()
    return child.exitcode


def test_workers_are_spawned_and_linux_functions_are_absent():
    assert multiprocessing.get_start_method() == "spawn"
    assert not hasattr(os, "sched_getaffinity") and not hasattr(os, "POSIX_FADV_RANDOM")


def test_a_started_device_does_not_survive_a_fork():
    x = torch.ones(2, device="mps")
    uses = (lambda: torch.ones(1, device="mps"), x.neg_, x.cpu)
    assert [status_of_fork(use) for use in uses] == [-signal.SIGABRT] * 3
    assert status_of_fork(lambda: (x.shape, torch.manual_seed(0), torch.ones(2).sum())) == 0


@pytest.mark.sim_mps(no_hazards=["spawn"])
def test_processes_are_linuxs_without_the_hazard():
    assert multiprocessing.get_start_method() != "spawn" and os.sched_getaffinity(0)
    assert status_of_fork(torch.ones(2, device="mps").cpu) == 0


@pytest.mark.sim_mps(macos="26.1")
def test_code_that_chooses_mps_is_told_that_this_is_a_mac():
    assert (platform.system(), platform.machine(), platform.processor()) == ("Darwin", "arm64", "arm")
    assert platform.mac_ver()[0] == "26.1" and platform.platform().startswith("macOS-26.1-arm64")
    assert (platform.uname().system, platform.uname().processor) == ("Darwin", "arm")


def test_packaging_is_not():
    assert markers.default_environment()["platform_system"] == "Linux"
    assert all("linux" in name for name in tags.platform_tags())


@pytest.mark.parametrize(
    ("code", "system"),
    [("use_mps = True", "Darwin"), ("dumps = None", "Linux"), ("use_mps = 'ctypes.\x43DLL'", "Linux")],
)
def test_a_library_is_told_so_unless_it_has_no_use_for_mps_or_loads_native_code(tmp_path, code, system):
    # The escape above keeps this file from counting as one that loads native code.
    (file := tmp_path / "library.py").write_text(f"import platform\nanswer = platform.system()\n{code}")
    assert runpy.run_path(str(file), run_name="library")["answer"] == system


@pytest.mark.sim_mps(no_hazards=["platform"])
def test_platform_is_linuxs_without_the_hazard():
    assert platform.system() == "Linux" and platform.mac_ver()[0] == ""


@pytest.mark.sim_mps(hazards=["unreachable-metal"])
def test_unreachable_metal():
    assert torch.backends.mps.is_built() and not torch.backends.mps.is_available() and torch.mps.device_count() == 0
    with pytest.raises(RuntimeError, match=r"The MPS backend is supported on [Mm]acOS 1\d.0\+"):
        torch.ones(1, device="mps")


def test_the_usual_errors_return_with_metal():
    with pytest.raises(TypeError, match="float64"):
        torch.ones(1, device="mps").double()


@pytest.mark.sim_mps(hazards=["unresolved-host-name"])
def test_unresolved_host_name():
    assert socket.getfqdn() == socket.gethostname() and socket.getaddrinfo("localhost", None)
    with pytest.raises(socket.gaierror, match="nodename nor servname"):
        socket.gethostbyname(socket.gethostname())
