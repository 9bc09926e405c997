"""The last lines of a failed run name the choices of torchport's that lay on its path, and only those."""

import importlib
import json
import re

import pytest
from projects import project  # noqa: F401

import torchport
from torchport.activation.hints import hints_for
from torchport.core.runtime import Runtime
from torchport.core.settings import Settings
from torchport.report.closing import close_run

START = "import importlib.util, torch\nx = torch.ones(1, device='cuda' if torch.cuda.is_available() else 'cpu')\n"
ASK = "def has(name): return importlib.util.find_spec(name) is not None\n"
FLAG = "try:\n import apex\n OK = True\nexcept ImportError:\n OK = False\n"
EXTENSION = "try:\n import my_ext\nexcept ImportError:\n my_ext = None\n"
PROVIDE = r"^\S+:\d+ asked for apex and was told that it is absent\. Try --provide apex$"
TRUTHFUL = r"sample\d+ was shown CUDA at \S+\.py:{}\. Try --truthful sample\d+$"
EXPLAINED = {
    ASK + "assert has('apex')": PROVIDE,
    ASK + "HAS_APEX = has('apex')\nif not HAS_APEX: raise ValueError": PROVIDE,
    ASK + "ok = has('apex')\nraise ImportError('Please install Apex')": PROVIDE,
    ASK + "ok = has('apex')\nassert ok": PROVIDE,
    ASK + "for name in ['os', 'apex']:\n assert has(name)": PROVIDE,
    ASK + "lacking = [name for name in ['apex'] if not has(name)]\nassert not lacking": PROVIDE,
    "import importlib.metadata\nimportlib.metadata.version('apex')": PROVIDE,
    FLAG.replace("apex", "apex.nothing") + "assert OK": "because its stand-in lacks apex.nothing. Use torch",
    EXTENSION + "ops = {True: lambda: my_ext.f()}\nops[x.is_cuda]()": "^my_ext failed to import at \\S+:4, and sample",
    "if x.is_cuda:\n raise RuntimeError('use the other path')": TRUTHFUL.format(3),
    "def f(): raise OSError('libcudart.so.12: not found')\nif x.is_cuda:\n f()": TRUTHFUL.format(4),
    "assert x.device.type == 'mps'": TRUTHFUL.format(3),
    ASK + "try:\n assert has('apex')\nexcept AssertionError as error:\n raise ValueError from error": PROVIDE,
}
ORDINARY = [
    "x @ torch.ones(2, device='cuda')",
    "if x.is_cuda:\n x[5]",
    "if torch.cuda.is_available():\n undefined_name",
    "if torch.cuda.is_available():\n import pandsa",
    "if x.is_cuda:\n if x.sum() > 0:\n  raise ValueError('the loss has diverged')",
    "assert not x.is_cuda",
    ASK + "fast, ok = has('apex'), has('pandsa')\nassert ok",
    "raise RuntimeError('CUDA out of memory. Expected all tensors to be on cuda:0')",
    FLAG + "y = apex.optimizers.FusedAdam() if OK else 1 / 0",
    FLAG + "if not OK:\n assert x.dim() == 2",
    FLAG + "open('/apex/weights.pt')",
    "try:\n import apex\nexcept ImportError:\n {}['key']",
    EXTENSION + "None.attribute",
    EXTENSION.replace("my_ext", "plotting") + "plotting.show()",
]


def test_hints_need_evidence(project):  # noqa: F811
    for index, source in enumerate([*EXPLAINED, *ORDINARY]):
        project.write({f"sample{index}/__init__": START + source})
    with torchport.enable("cpu", written_for="cuda", quiet=True):
        for index, source in enumerate([*EXPLAINED, *ORDINARY]):
            with pytest.raises(Exception) as caught:
                importlib.import_module(f"sample{index}")
            hints = hints_for(Runtime.active, caught.value.with_traceback(caught.tb.tb_next))
            if source in EXPLAINED:
                assert len(hints) == 1 and re.search(EXPLAINED[source], hints[0]), (source, hints)
            else:
                assert hints == [], source


@pytest.mark.parametrize(
    "check",
    [
        "if not has('apex'):\n sys.exit('cannot start')",
        "def ready(): return has('apex')\nif not ready():\n print('Install Apex first')\n sys.exit(1)",
    ],
)
def test_an_exit_is_explained_too(project, capsys, check):  # noqa: F811
    with torchport.enable("cpu", written_for="cuda", quiet=True):
        with pytest.raises(SystemExit):
            project.run(f"{START}{ASK}import sys\n{check}")
        (hint,) = Runtime.active.events.as_json()["sections"]["hints"]
    assert re.search(PROVIDE, hint) and capsys.readouterr().err.endswith(f"{hint}\n")


def test_nothing_is_said_of_a_child_whose_failure_was_handled(capsys):
    record = {"device": "cpu", "substitutions": [], "findings": [], "sections": {"hints": ["Try this"]}}
    close_run([record], Settings(quiet=True), failed=False)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("check", ["assert has('apex')", "if not has('apex'):\n raise SystemExit('cannot start')"])
def test_they_are_the_last_lines_of_a_run(cli, tmp_path, check):
    (tmp_path / "train.py").write_text(f"{START}{ASK}import sys\nsys.excepthook = print\n{check}")
    done = cli("run", "--device", "cpu", "--report", "report.json", "train.py")
    hint = "train.py:3 asked for apex and was told that it is absent. Try --provide apex"
    assert done.returncode == 1 and done.stderr.endswith(f"lay on its path:\n  {hint}\n"), done.stderr
    assert json.loads((tmp_path / "report.json").read_text())["hints"] == [hint]
