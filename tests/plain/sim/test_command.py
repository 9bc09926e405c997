import os
import sys
import types

import pytest

from torchport.cli import main
from torchport.core.errors import UsageError
from torchport.sim import environment
from torchport.sim.options import Options

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the simulator needs Linux")


def complaints(result):
    return [line for line in result.stderr.splitlines() if "compil" not in line]


@pytest.mark.parametrize(
    "arguments, text",
    [
        ([], "give a command"),
        (["--torch", "2.5", "true"], "Choose from 2.4, 2.6"),
        (["--macos", "sonoma", "true"], "cannot simulate macOS 'sonoma'"),
        (["--macos", "13.6", "true"], "Add --torch 2.6"),
        (["--torch", "2.15", "--macos", "14.6", "true"], "Add --torch 2.14"),
        (["--memory", "0", "true"], "not a memory size"),
        (["--memory", "lots", "true"], "not a memory size"),
        (["--bug", "arange-zero", "true"], "Did you mean arange-zeros?"),
    ],
)
def test_wrong_usage(arguments, text, capsys):
    assert main(["sim", *arguments]) == 2
    assert text in capsys.readouterr().err


@pytest.mark.parametrize("text, size", [("8GB", 8 << 30), ("1.5 GiB", 3 << 29), ("512m", 512 << 20), ("1000", 1000)])
def test_sizes(text, size):
    assert Options().updated(memory=text).memory == size


def test_each_listed_bug_has_its_id_first_and_a_link(capsys):
    assert main(["sim", "--list-bugs"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert tuple(row[0] for row in rows) == Options().updated(bugs=["all"]).bugs and len(rows) >= 22
    assert all(row[-1].startswith("https://github.com/") for row in rows)
    assert Options().bugs == ()


def test_entering_keeps_an_enclosing_simulation(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    variables, options = {}, Options().updated(torch="2.4.1", bugs=["topk-over-16"])
    assert not environment.is_active(variables)
    environment.enter(variables, options)
    before = dict(variables)
    environment.enter(variables)
    assert environment.is_active(variables) and variables == before and Options.read(variables).torch == "2.4"


def test_other_platforms(monkeypatch, capsys):
    variables = {}
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(UsageError, match="needs Linux"):
        environment.enter(variables)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(os, "uname", lambda: types.SimpleNamespace(machine="arm64"))
    environment.enter(variables)
    assert "real Mac" in capsys.readouterr().err and variables == {}


@linux_only
def test_it_wraps_any_command(cli):
    result = cli("sim", "sh", "-c", 'echo "$0"; exit 7', "--bug")
    assert (result.returncode, result.stdout, result.stderr) == (7, "--bug\n", "")
    result = cli("sim", "train.py")
    assert result.returncode == 2 and "Use `torchport sim python train.py" in result.stderr


PROGRAM = """
import sys, torch
print(torch.arange(2, device="mps"), torch.mps.recommended_max_memory(), torch.backends.mps.is_macos_or_newer(15, 0))
loss = (torch.ones(2, device="mps", requires_grad=True) * 2).sum()
sys.setswitchinterval(100)  # keeps autograd's device thread waiting for the GIL until Python shuts down
loss.backward()
"""


@linux_only
def test_options_reach_a_grandchild_which_exits_quietly_after_backward(cli):
    options = "--bug", "arange-zeros", "--memory", "1KB", "--torch", "2.14", "--macos", "14"
    result = cli("sim", *options, "sh", "-c", 'python -c "$0"; exit $?', PROGRAM)
    assert (result.returncode, complaints(result)) == (0, [])
    assert result.stdout == "tensor([0, 0], device='mps:0') 1024 False\n"


@linux_only
def test_activating_after_torch_was_asked(python):
    result = python(
        "-c",
        "import os, torch, torchport.sim.environment\n"
        "assert not torch.backends.mps.is_available()\n"
        "torchport.sim.activate(); torchport.sim.activate()\n"
        "assert torch.backends.mps.is_available() and torchport.sim.environment.is_active(os.environ)\n" + PROGRAM,
    )
    assert (result.returncode, complaints(result)) == (0, [])


@linux_only
def test_activating_after_a_backward_pass_is_too_late(python):
    result = python(
        "-c",
        "import torch, torchport.sim\n"
        "torch.ones(1, requires_grad=True).backward()\n"
        "try: torchport.sim.activate()\n"
        "finally: print(torch.backends.mps.is_available(), torch.ones(1, requires_grad=True).backward())",
    )
    assert result.stdout == "False None\n" and "too late to simulate a Mac" in result.stderr
