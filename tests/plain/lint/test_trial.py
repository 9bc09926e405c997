"""`fix --test`. A mock of torch stands for the Mac, since each real run takes seconds."""

import json
import os
import pathlib
import signal
import subprocess
import sys
from functools import partial

import pytest

from torchport.core.errors import UsageError
from torchport.launch.environment import add_hook
from torchport.lint.fixing.plan import plan
from torchport.lint.fixing.policy import Policy
from torchport.lint.fixing.trial import project_copy, search
from torchport.lint.fixing.trial.command import HOOKS

MOCK_TORCH = """
from types import SimpleNamespace as N
cuda, backends = N(is_available=lambda: False, device_count=lambda: 0), N(mps=N(is_available=lambda: True))
device = str
class Tensor:
    is_mps = False
    def to(self, device):
        return device
def save(obj, f):
    import os
    os.system(f"echo {obj} > {f}")  # as in torch, Python does not see the write
"""
CHOICE = "import torch\ndevice = 'cuda' if torch.cuda.is_available() else 'cpu'\n"
PYTHON = f"'{sys.executable}' -B"


@pytest.fixture
def trial(tmp_path, monkeypatch, clean_environment):
    """Returns the new text of the files that would change, and the messages of the findings that would remain."""
    (mock := tmp_path / "mock").mkdir()
    (mock / "torch.py").write_text(MOCK_TORCH)
    (tmp_path / "my project").mkdir()
    monkeypatch.chdir(tmp_path / "my project")

    def run(files, command=f"{PYTHON} a.py", **policy):
        for name, text in files.items():
            pathlib.Path(name).parent.mkdir(exist_ok=True)
            pathlib.Path(name).write_text(text)
        environment = {**clean_environment, "PYTHONPATH": str(mock)}
        for hook in HOOKS:
            add_hook(environment, hook)
        try:
            changes, outcome, *_ = search.tested_plan(partial(plan, ["."]), Policy(**policy), command, environment)
        finally:
            assert {str(path): path.read_text() for path in pathlib.Path().rglob("?*.*")} == files
        return {change.path: change.after.decode() for change in changes}, [f.message for f in outcome.findings]

    return run


def test_a_move_that_passes_is_kept(trial):
    saves = "import os\nassert not os.path.exists('out.pt')\nopen('out.pt', 'w')\nopen('log.txt', 'w')\n"
    changed, left = trial({"a.py": CHOICE + saves, "log.txt": "kept"}, f"{PYTHON} '{os.getcwd()}/a.py'")
    assert "mps" in changed["a.py"] and not left


@pytest.mark.parametrize("unsafe", [False, True])
def test_a_failure_names_the_move_and_the_original_line(trial, unsafe, capsys):
    library = "import torch\ndef unused(x):\n    torch.cuda.synchronize()\ndef check(d):\n    assert d == 'cpu', 'no'\n"
    changed, (message,) = trial({"a.py": CHOICE + "import b\nb.check(device)", "b.py": library}, unsafe=unsafe)
    assert list(changed) == ["b.py"] and "b.py:8 raises AssertionError: no" in message  # as the fixed file is numbered
    assert "move to mps at a.py:2, which is left out: b.py:5 raises" in capsys.readouterr().err


def test_a_failure_without_a_traceback_is_bisected(trial):
    code = "import torch\n" + "".join(f"def f{n}(x):\n    return x.cuda()\n" for n in range(5))
    changed, (message,) = trial({"a.py": code}, "grep -A1 f3 a.py | grep -q cuda")
    assert changed["a.py"].count(".cuda()") == 1 and "f3(x):\n    return x.cuda()" in changed["a.py"]
    assert "exits with status 1" in message


@pytest.mark.parametrize(
    ("files", "unrun"),
    [
        ({"a.py": "import torch", "b.py": CHOICE}, "b.py:2"),
        ({"a.py": "import b", "b.py": CHOICE.replace("device", "def f():\n    device")}, "b.py:3"),
        ({"a.py": "import b\nprint()", "b.py": CHOICE, "c.py": "import b\nprint()"}, "c.py"),
    ],
)
def test_a_test_is_no_evidence_for_what_it_does_not_run(trial, files, unrun):
    changed, (message,) = trial(files)
    assert not changed and f"does not run {unrun}," in message


def test_a_choice_that_the_fix_removes_can_still_be_shown_to_work(trial):
    alias = "T = torch.cuda.FloatTensor if torch.cuda.is_available() else torch.FloatTensor"
    code = f"import torch\ntorch.FloatTensor = torch.float32 = None\n{alias}\n\nlambda x: x.type(T)\n"
    assert "x.to(device, torch.float32)" in trial({"a.py": code})[0]["a.py"]


def test_a_script_is_no_evidence_for_the_notebook_of_its_name(trial):
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": [CHOICE]}], "metadata": {}, "nbformat": 4})
    changed, (message,) = trial({"a.py": CHOICE, "a.ipynb": notebook})
    assert list(changed) == ["a.py"] and "does not run a.ipynb" in message


@pytest.mark.parametrize(
    "override", ["if sys.argv[1:]:\n    device = 'cpu'", "def main(chosen=device):\n    pass\nmain(*sys.argv[1:])"]
)
def test_a_test_that_stays_on_the_cpu_is_no_evidence(trial, override):
    changed, (message,) = trial({"a.py": f"{CHOICE}import sys\n{override}"}, f"{PYTHON} a.py cpu")
    assert not changed and "not seen to use mps" in message


def test_a_program_that_needed_cuda_may_fail_before(trial):
    assert trial({"a.py": "import torch\nassert torch.Tensor().cuda() == 'mps'"})[1] == []
    with pytest.raises(search.NeverPasses, match="a.py:2 raises AttributeError.* a.py:3 raises KeyError"):
        trial({"a.py": "import torch\ntorch.Tensor().cuda()\n{}[0]"})


def test_an_installed_project_is_run_from_the_copy(trial, monkeypatch):
    files = {"src/a.py": CHOICE, "b.py": "import a"}
    monkeypatch.syspath_prepend(os.path.abspath("src"))
    assert list(trial(files, f"{PYTHON} b.py")[0]) == ["src/a.py"]
    with pytest.raises(UsageError, match="not the fixed copy"):
        trial(
            {**files, "b.py": f"import sys\nsys.path.insert(0, {os.path.abspath('src')!r})\nimport a"}, f"{PYTHON} b.py"
        )


def test_what_the_test_writes_does_not_reach_the_files_that_were_too_large_to_copy(trial, monkeypatch):
    monkeypatch.setattr(project_copy, "MAX_FILE_BYTES", 0)
    monkeypatch.setattr(project_copy, "MAX_FOLDER_ENTRIES", 2)
    names = ["best.pt", "log.txt", "out/1.png", "out/2.png", "out/3.png", ".old/1.png", "tmp/1.a", "tmp/2.a", "tmp/3.a"]
    writes = """import os, shutil
torch.save("new", "best.pt")
print("er", file=open("log.txt", "a"), flush=True)
open("out/1.png", "w"), open("out/4.png", "w"), os.remove("out/2.png")
os.replace(".old/1.png", "out/3.png"), shutil.rmtree("tmp")
assert [open(name).read() for name in ("best.pt", "log.txt", "out/1.png")] == ["new\\n", "older\\n", ""]
"""
    assert "mps" in trial({"a.py": CHOICE + writes, **dict.fromkeys(names, "old")})[0]["a.py"]


def test_a_write_that_does_reach_them_is_reported(trial, monkeypatch, capsys):
    monkeypatch.setattr(project_copy, "MAX_FILE_BYTES", 0)
    trial({"a.py": CHOICE, "log.txt": "old"}, "touch -t 200001010000 log.txt")
    assert "the test has changed your" in capsys.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_test_leaves_the_files_as_they_were(tmp_path, clean_environment, number):
    (project := tmp_path / "project").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    (project / "a.py").write_text(CHOICE)
    command = f"if grep -q mps a.py; then kill -{int(number)} $PPID; sleep 5; fi"
    result = subprocess.run(
        [sys.executable, "-m", "torchport", "fix", "--test", command, "."],
        cwd=project,
        env={**clean_environment, "TMPDIR": str(scratch)},
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    )
    assert result.returncode in (128 + number, -number)
    assert os.listdir(project) == ["a.py"] and (project / "a.py").read_text() == CHOICE
    assert bool(os.listdir(scratch)) == (number == signal.SIGKILL)


def test_the_command_runs_on_a_mac(cli, tmp_path):
    (tmp_path / "a.py").write_text(CHOICE + "def f(dtype):\n    torch.ones(1, dtype=dtype).to(device)\nf(float)\n")
    result = cli("fix", "--test", f"if grep -q mps a.py; then {PYTHON} a.py; fi", ".")
    assert result.returncode == 0 and "a.py:4 raises TypeError" in result.stdout and "float64" in result.stdout
    assert "mps" not in (tmp_path / "a.py").read_text()
