"""The options of `fix`, and the files that it was not given."""

import pathlib

import pytest
from plain.lint.test_commands import run as run
from plain.lint.test_moves import CHOICE, GUARDED

MIXED = "import torch\ndef f(x):\n    torch.cuda.synchronize()\n    return x.cuda()\n"
OFFERS_MPS = """
parser.add_argument("--cuda", action="store_true")
use_cuda = args.cuda and torch.cuda.is_available()
device = "cuda" if use_cuda else "mps" if args.mps and torch.backends.mps.is_available() else "cpu"
"""


def text_of(name):
    return pathlib.Path(name).read_text()


def test_check(run):
    assert run("fix", "--check", ".", files={"a.py": MIXED})[:2] == (1, "would change a.py\n")
    status, out, _ = run("fix", "--check", "--diff", ".")
    assert status == 1 and out.startswith("--- a/a.py") and text_of("a.py") == MIXED
    run("fix", ".", files={"b.py": "import torch\ntorch.cuda.Event()"})
    assert run("fix", "--check", ".")[:2] == (0, "")


def test_select(run):
    assert run("fix", "--select", "tp008,TP01", ".", files={"a.py": MIXED})[:2] == (0, "")
    assert "x.cuda()" in text_of("a.py") and "mps.synchronize" in text_of("a.py")
    run("fix", "--select", "TP001", "--unsafe", "b.py", files={"b.py": MIXED + CHOICE})
    assert text_of("b.py") == MIXED.replace("x.cuda()", "x.to(device)") + CHOICE


def test_a_flag_beats_a_variable_which_beats_the_file(run, monkeypatch):
    files = {"a.py": MIXED, "pyproject.toml": "[tool.torchport.fix]\ncheck = true\nselect = ['TP009']"}
    assert run("fix", ".", files=files)[0] == 0
    monkeypatch.setenv("TORCHPORT_FIX_SELECT", "TP001")
    assert (run("fix", ".")[0], run("fix", "--select", "TP009", ".")[0], text_of("a.py")) == (1, 0, MIXED)


def test_a_command_in_the_projects_file_is_offered_and_not_run(run, tmp_path):
    files = {"a.py": MIXED + CHOICE, "pyproject.toml": f"[tool.torchport.fix]\ntest = 'touch {tmp_path}/ran'"}
    status, _, err = run("fix", ".", files=files)
    assert status == 0 and f"--test 'touch {tmp_path}/ran'" in err and not (tmp_path / "ran").exists()
    assert text_of("a.py").endswith(CHOICE)


@pytest.mark.parametrize("option", [("--select", "E501"), ("--select", ""), ("--test", " ")])
def test_a_bad_option(run, option):
    status, _, err = run("fix", *option, ".", files={"a.py": MIXED})
    assert status == 2 and option[0] in err and text_of("a.py") == MIXED


@pytest.mark.parametrize(
    ("code", "helps"),
    [
        (CHOICE, True),
        ("def f(x, use_cuda=True):\n    return x.cuda() if use_cuda else x", True),
        (CHOICE + "x.double().to(device)", False),
        (OFFERS_MPS, False),
        ("def f(x, use_cuda=True):\n    return x.cuda() if use_cuda else x\nregister(f)", False),
    ],
)
def test_unsafe_is_suggested_only_where_it_helps(run, code, helps):
    _, out, err = run("fix", ".", files={"a.py": "import torch\n" + code})
    assert out and ("--unsafe" in out + err) == helps


@pytest.mark.parametrize(
    ("files", "path", "reason"),
    [
        ({"pyproject.toml": "[tool.torchport.lint]\nexclude = ['lib/']"}, ".", "it is excluded"),
        ({"lib/nets.py": "print 1"}, ".", "does not parse"),
        ({".gitignore": "lib/"}, ".", "not among the given files"),
        ({}, "a.py", "not among the given files"),
    ],
)
def test_nothing_moves_without_the_files_that_it_imports(run, files, path, reason):
    code = "import torch, b\n" + CHOICE
    files = {"a.py": code, "b.py": "from lib import nets", "lib/nets.py": GUARDED, **files}
    out = run("fix", "--unsafe", path, files=files)[1]
    assert reason in out and "lib/nets.py" in out and text_of("a.py") == code


def test_a_patch_holds_the_new_module(run):
    out = run("fix", "--diff", ".", files={"a.py": "import b\n" + MIXED, "b.py": MIXED})[1]
    assert out.startswith("--- /dev/null\n+++ b/_device.py\n") and not pathlib.Path("_device.py").exists()
