"""The pytest plugin. Every pytest run loads it, so without `--sim-mps` it imports no torch and changes nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import pytest

MARKER = "sim_mps"
_LIST_OPTIONS = ("bugs", "hazards", "no_hazards")
_OPPOSITES = {"hazards": "no_hazards", "no_hazards": "hazards"}
_MARKER_OPTIONS = (*_LIST_OPTIONS, "torch", "macos", "memory")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("torchport").addoption(
        "--sim-mps", action="store_true", help="give the tests a simulated mps device"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may already ask whether mps is available."""
    if early_config.known_args_namespace.sim_mps:
        _activate(early_config)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(bugs=[], hazards=[], no_hazards=[], torch=None, macos=None, memory=None): "
        "run on this simulated Mac; skipped where there is no simulator",
    )
    if config.getoption("sim_mps"):  # for xdist's workers, and for a plugin that is loaded late
        _activate(config)


def _activate(config: pytest.Config) -> None:
    import contextlib

    from torchport.core.errors import TorchportError
    from torchport.sim import activate, environment

    if environment.is_real_mac():
        return
    capture: Any = config.pluginmanager.getplugin("capturemanager")
    try:
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():  # for the progress line
            activate()
    except TorchportError as error:
        raise pytest.UsageError(f"torchport: {error}") from None


def _simulator() -> Any:
    from torchport.sim import activate, environment

    if not environment.is_active(os.environ):
        return None
    activate()
    from torchport.sim.simulator import Simulator

    return Simulator.active


def pytest_report_header(config: pytest.Config) -> str | None:
    if not config.getoption("sim_mps"):
        return None
    if (simulator := _simulator()) is None:
        return "torchport: this is a real Mac, so mps is the real device"
    release, macos = (
        ".".join(map(str, version)) for version in (simulator.machine.profile.torch, simulator.machine.profile.macos)
    )
    bugs = f", bugs: {' '.join(simulator.machine.options.bugs)}" if simulator.machine.options.bugs else ""
    return f"torchport: mps is simulated (torch {release}, macOS {macos}{bugs})"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "torchport_device" not in metafunc.fixturenames:
        return
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        if "torchport_device" in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return
    from torchport.compat.devices import present_devices

    metafunc.parametrize("torchport_device", present_devices(), indirect=True)


@pytest.fixture
def torchport_device(request: pytest.FixtureRequest) -> Any:
    """Runs the test once for each kind of device present, as a `torch.device`."""
    import torch

    return torch.device(request.param)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.get_closest_marker(MARKER) and hasattr(item, "fixturenames"):
            # Not autouse, which would show in every test of every project. The list is shared between items.
            item.fixturenames = ["_torchport_marked_mac", *item.fixturenames]


@pytest.fixture
def _torchport_marked_mac(request: pytest.FixtureRequest) -> Iterator[None]:
    from torchport.core.errors import UsageError
    from torchport.sim.options import Options

    choices: dict[str, Any] = {}
    for mark in reversed(list(request.node.iter_markers(MARKER))):  # the closest comes last, and wins
        if mark.args or set(mark.kwargs) - set(_MARKER_OPTIONS):
            pytest.fail(f"torchport: {MARKER} takes only the keywords {', '.join(_MARKER_OPTIONS)}.", pytrace=False)
        if isinstance(mark.kwargs.get("torch"), float) or isinstance(mark.kwargs.get("macos"), float):
            pytest.fail(f'torchport: give {MARKER} its versions as strings, such as "2.11".', pytrace=False)
        for option, value in mark.kwargs.items():
            if option in _LIST_OPTIONS:
                names = [value] if isinstance(value, str) else list(value)
                choices.setdefault(option, []).extend(names)
                if (opposite := _OPPOSITES.get(option)) in choices:
                    choices[opposite] = [name for name in choices[opposite] if name not in names]
            else:
                choices[option] = value
    simulator = _simulator()
    try:
        options = (simulator.machine.options if simulator else Options()).updated(**choices)
    except UsageError as error:
        raise pytest.fail.Exception(f"torchport: {error}", pytrace=False) from None
    if simulator is None:
        pytest.skip("needs the simulated Mac: pass --sim-mps on Linux")
    with simulator.configured(options):
        yield
