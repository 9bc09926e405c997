"""Shared fixtures. tests/plain runs in an ordinary process, tests/simulated under `torchport sim`."""

import os
import signal
import subprocess
import sys

import pytest
from hypothesis import settings

from torchport.launch.environment import BOOT_FOLDER
from torchport.sim.environment import is_real_mac

# On a Mac `torchport sim` runs its command on the real device, which no option can change.
SIMULATOR_OPTIONS = {"--bug", "--torch", "--macos", "--memory", "--hazard", "--no-hazard"}
collect_ignore = ["plain/sim", "simulated/sim"] if is_real_mac() else []

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell starts background jobs with Ctrl-C ignored, and the processes that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def private_data_folder(tmp_path, monkeypatch):
    """No test reads or writes the user's remembered cures."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "user-data"))


@pytest.fixture
def clean_environment(private_data_folder):
    """The environment of a shell in which torchport has not been used."""
    environment = {name: value for name, value in os.environ.items() if "TORCHPORT_" not in name}
    path = [entry for entry in environment.pop("PYTHONPATH", "").split(os.pathsep) if entry not in ("", BOOT_FOLDER)]
    if path:
        environment["PYTHONPATH"] = os.pathsep.join(path)
    environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), environment["PATH"]])
    return {**environment, "OMP_NUM_THREADS": "1"}


@pytest.fixture
def python(tmp_path, clean_environment):
    """Run python in `tmp_path`; the result has `returncode`, `stdout` and `stderr`."""

    def run(*args, env=None, **options):
        if is_real_mac() and "sim" in args and SIMULATOR_OPTIONS.intersection(map(str, args)):
            pytest.skip("needs the simulator")
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 600, **options}
        return subprocess.run([sys.executable, *map(str, args)], env={**clean_environment, **(env or {})}, **options)

    return run


@pytest.fixture
def cli(python):
    """Run the `torchport` command, likewise."""
    return lambda *args, **options: python("-m", "torchport", *args, **options)
