import pathlib
import runpy
import shutil
import sys

import pytest
import torch
from plain.lint.helpers import fix_program
from plain.lint.programs import PROGRAMS, outcome_of, source_of

from torchport.lint.fixing.output import write
from torchport.lint.fixing.plan import plan
from torchport.lint.fixing.policy import Policy


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_fixed_program_runs_on_mps(name):
    if name == "compiled" and torch.__version__ < "2.10":
        pytest.skip("this torch cannot trace `current_accelerator()`, as docs/fix.md says")
    text, values = PROGRAMS[name]
    assert outcome_of(fix_program(text, unsafe=True)) == ("mps", values)


# These ask before they use CUDA. The others stop at their first use of it.
FALL_BACK_TO_THE_CPU = ("choice and guards", "flag")


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_original_does_not_run_on_mps(name):
    if name in FALL_BACK_TO_THE_CPU:
        assert outcome_of(source_of(name)) == ("cpu", PROGRAMS[name][1])
    else:
        with pytest.raises(
            (AssertionError, AttributeError, TypeError),
            match="not compiled with CUDA|_cuda_setDevice|cuda.FloatTensor not available",
        ):
            outcome_of(source_of(name))


def test_a_converted_flag_obeys_the_device_that_it_is_given():
    exec(
        fix_program("def make(with_cuda):\n    return torch.ones(1, device='cuda' if with_cuda else 'cpu')", True),
        names := {},
    )
    given = ("mps", torch.device("mps", 0), None, "cpu")
    assert [names["make"](device=device).device.type for device in given] == ["mps", "mps", "mps", "cpu"]


def test_a_cuda_checkpoint_loads(tmp_path, monkeypatch):
    with monkeypatch.context() as saving:
        saving.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        torch.save(torch.ones(1), path := str(tmp_path / "a.pt"))
    assert outcome_of(fix_program(f"x = torch.ones(1).cuda()\nresult = torch.load({path!r})")) == ("mps", [1])


PROJECTS = pathlib.Path(__file__).parents[2] / "cases" / "fix" / "projects"
NAMES = sorted(path.name for path in PROJECTS.iterdir())
# Only a test can tell that mps refuses this pooling, so --unsafe breaks it.
RUNS = [(name, unsafe) for name in NAMES for unsafe in (False, True) if not (unsafe and name.startswith("pooling"))]


def runs(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    try:
        return bool(runpy.run_path(str(folder / "main.py")))
    except (AssertionError, AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        return False
    finally:
        for path in folder.glob("*.py"):
            sys.modules.pop(path.stem, None)


@pytest.mark.parametrize(("name", "unsafe"), RUNS)
def test_a_project_runs_after_the_fix_or_never_did(name, unsafe, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    folder = shutil.copytree(PROJECTS / name, tmp_path / name)
    ran = runs(folder, monkeypatch)
    changes, outcome, *_ = plan([str(folder)], Policy(unsafe))
    assert write(changes, []) == changes
    assert runs(folder, monkeypatch) or (not ran and outcome.findings)


def test_a_checkpoint_from_mps_loads_without_it(tmp_path, monkeypatch):
    text = fix_program((PROJECTS.parent / "checkpoint_from_a_mac" / "main.py").read_text(), unsafe=True)
    for step, device in (("save", "mps"), ("load", "cpu")):
        monkeypatch.setattr(sys, "argv", ["main.py", step, str(tmp_path / "a.pt")])
        exec(text, names := {})
        assert names["device"] == device
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
