import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys

import pytest

from torchport.cli import main
from torchport.lint.source import MAX_SOURCE_BYTES

BAD = "import torch\ns = 'é'; x.cuda()\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Write `files` into the working folder, run a command, and return its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*argv, files=None):
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return main(list(argv)), *capsys.readouterr()

    return run


def reported(run, *paths, files=None):
    return [(row["file"], row["code"]) for row in json.loads(run("lint", "--format", "json", *paths, files=files)[1])]


def test_text_json_and_status(run):
    status, out, _ = run("lint", "a.py", files={"a.py": BAD, "b.py": "x = 1"})
    assert status == 1 and out.startswith("a.py:2:10: TP001 ")
    (row,) = json.loads(run("lint", ".", "a.py", "--format", "json")[1])
    assert out == f"a.py:2:10: TP001 {row.pop('message')} [{row.pop('run_note')}]\n"
    assert row == {"code": "TP001", "file": "a.py", "line": 2, "column": 10, "run": "handled"}
    assert run("lint", "b.py")[:2] == (0, "")


def test_a_file_name_stays_text_in_every_format(run):
    name = "a,b:%\n::stop-commands::x\x1b[2J é.py"
    text = run("lint", ".", files={name: BAD})[1]
    assert text.count("\n") == 1 and "\x1b" not in text
    github = run("lint", "--format", "github", ".")[1]
    assert github.startswith("::error file=a%2Cb%3A%25%0A%3A%3Astop") and github.count("::") == 2
    assert reported(run, ".") == [(name, "TP001")]
    (sarif,) = json.loads(run("lint", "--format", "sarif", ".")[1])["runs"]
    assert sarif["results"][0]["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%2Cb%3A%25%0A%3A%3Astop-commands%3A%3Ax%1B%5B2J%20%C3%A9.py"},
        "region": {"startLine": 2, "startColumn": 10},
    }


@pytest.mark.parametrize("command", ["lint", "fix"])
@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.py", b"print 'x'\n", "does not parse (line 1"),
        ("a.py", b"x = 1\0", "does not parse"),
        ("a.py", b"s = '\xe9'", "cannot be decoded"),
        ("a.py", b"# coding: hex\n", "cannot be decoded"),
        ("a.py", "x = 1".encode("utf-16"), "cannot be decoded"),
        ("a.py", b"#" * (MAX_SOURCE_BYTES + 1), "limit of 4 MiB"),
        ("a.py", b"(" * 300 + b")" * 300, "nested"),
        pytest.param(
            "a.py",
            b"x" + b".cuda()" * 5000,
            "nested",
            marks=pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 parses it, and it is linted"),
        ),
        ("a.ipynb", b"{", "not JSON"),
        ("a.ipynb", b"[" * 100_000, "not JSON"),
        ("a.ipynb", b'{"worksheets": []}', "format 4"),
        ("a.ipynb", b'{"cells": [{"cell_type": "code", "source": [1]}]}', "format 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line_and_the_rest_go_on(run, command, name, content, reason):
    status, out, err = run(command, ".", files={name: content, "z.py": BAD})
    (line,) = (line for line in err.splitlines() if name in line)
    assert status == 1 and reason in line and pathlib.Path(name).read_bytes() == content
    assert "z.py" in out if command == "lint" else "_pick_device" in pathlib.Path("z.py").read_text()


def test_gitignore_and_other_peoples_folders(run):
    files = dict.fromkeys(["src/a.py", "src/gen/b.py", "src/x_pb.py", "src/keep_pb.py", "env/c.py", ".tox/d.py"], BAD)
    files |= {
        ".git/HEAD": "",
        ".gitignore": "gen/\n*_pb.py\n!\n",
        "src/.gitignore": "!keep_pb.py",
        "env/pyvenv.cfg": "",
    }
    expected = [("src/a.py", "TP001"), ("src/keep_pb.py", "TP001")]
    assert reported(run, ".", files=files) == reported(run, "src") == expected
    assert [file for file, _ in reported(run, "src/gen", "src/x_pb.py")] == ["src/gen/b.py", "src/x_pb.py"]


def test_settings(run):
    code = BAD + "torch.load(p)\ntorch.linalg.qr(x)\ntorch.cuda.Event()\n"
    settings = """[tool.torchport.lint]
        select = ["TP00", "TP014"]
        ignore = ["TP009"]
        exclude = ["old/"]
        per-file-ignores = {"test_*.py" = ["TP001"]}
        torch = "2.9"
    """
    files = {"pyproject.toml": settings, "a.py": code, "old/b.py": code, "t/test_c.py": code}
    assert reported(run, ".", files=files) == [("a.py", "TP001"), ("a.py", "TP014"), ("t/test_c.py", "TP014")]
    assert reported(run, "--torch", "2.13", "t", "old/b.py") == []
    run("fix", ".")
    assert pathlib.Path("t/test_c.py").read_text() == code and "torch.load(p)\n" in pathlib.Path("a.py").read_text()


@pytest.mark.parametrize(
    ("setting", "words"),
    [("ignor = []", "unknown setting"), ("ignore = ['E1']", "unknown rule"), ("exclude = 'a'", "list of strings")]
    + [("torch = 2.10", '"2.10"'), ("torch = '1.13'", "from"), ("per-file-ignores = 1", "table"), ("x", "TOML")],
)
def test_bad_settings(run, setting, words):
    status, _, err = run("lint", ".", files={"pyproject.toml": f"[tool.torchport.lint]\n{setting}", "a.py": BAD})
    assert status == 2 and words in err and "pyproject.toml" in err


@pytest.mark.parametrize("argv", [["lint"], ["fix", "missing.py"], ["lint", "--format", "xml", "."]])
def test_wrong_usage(run, argv):
    assert run(*argv)[:2] == (2, "")


def test_notebook(run):
    sources = ["%%bash\nx.cuda()", "!ls\nimport torch as th\nx?", "if (", "n = !ls\n%time th.cuda.Event()"]
    cells = [{"cell_type": "code", "source": source.splitlines(keepends=True)} for source in sources]
    text = json.dumps({"cells": [{"cell_type": "markdown", "source": "x.cuda()"}, *cells]}, indent=1)
    _, out, err = run("lint", ".", files={"a.ipynb": text})
    assert out.startswith("a.ipynb:cell 5:2:7: TP009") and out.count("\n") == 1 and "cell 4: it does not parse" in err
    line = next(number for number, line in enumerate(text.splitlines(), 1) if "Event" in line)
    assert f",line={line}," in run("lint", "--format", "github", ".")[1]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_diff_changes_nothing_and_applies(cli, tmp_path):
    content = b"# coding: latin-1\r\nimport torch\r\ns = '\xe9'; x.cuda()"
    (path := tmp_path / "a é.py").write_bytes(content)
    diff = cli("fix", "--diff", ".", text=False).stdout
    assert path.read_bytes() == content
    subprocess.run(["git", "apply"], input=diff, cwd=tmp_path, check=True, capture_output=True)
    patched = path.read_bytes()
    path.write_bytes(content)
    assert cli("fix", ".").returncode == 0 and path.read_bytes() == patched != content


def test_fix_keeps_modes_and_links_and_spares_read_only_files(run):
    run("lint", ".", files={"a.py": BAD, "b.py": BAD})
    os.chmod("a.py", 0o751), os.chmod("b.py", 0o444), os.symlink("a.py", "link.py")
    assert "read-only" in run("fix", "link.py", "b.py")[1]
    assert os.path.islink("link.py") and os.stat("a.py").st_mode & 0o777 == 0o751
    assert pathlib.Path("a.py").read_text() != BAD == pathlib.Path("b.py").read_text()


# Sends the signal from inside the second file's write, at the moment that the named function is called.
INTERRUPTED = """
import os, sys
from torchport.cli import main
name, number, calls = sys.argv[1], int(sys.argv[2]), []
real = getattr(os, name)
def interrupt(*args, **kwargs):
    calls.append(name)
    if len(calls) == 2:
        os.kill(os.getpid(), number)
    return real(*args, **kwargs)
setattr(os, name, interrupt)
sys.exit(main(["fix", "src"]))
"""


@pytest.mark.parametrize(
    ("moment", "number"),
    [("urandom", signal.SIGINT), ("replace", signal.SIGTERM), ("chmod", signal.SIGKILL), ("replace", signal.SIGKILL)],
)
def test_an_interrupted_fix_leaves_only_whole_files(run, python, tmp_path, moment, number):
    script = "import torch\nx.cuda()\n"
    run("fix", "whole.py", files=dict.fromkeys(["whole.py", "src/a.py", "src/b.py", "src/c.py"], script))
    whole = (tmp_path / "whole.py").read_text()
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731  a background job inherits "ignore"
    assert python("-c", INTERRUPTED, moment, int(number), preexec_fn=restore).returncode in (130, -number)
    contents = {path.name: path.read_text() for path in (tmp_path / "src").iterdir()}
    if number == signal.SIGKILL:
        assert [contents[name] for name in ("a.py", "b.py", "c.py")] == [whole, script, script]
        assert set(contents.values()) == {whole, script}
    else:
        assert contents == dict.fromkeys(["a.py", "b.py", "c.py"], whole)


def test_a_full_disk_loses_nothing(run, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    status, _, err = run("fix", ".", files={"a.py": BAD})
    assert status == 1 and "No space left" in err
    assert os.listdir() == ["a.py"] and pathlib.Path("a.py").read_text() == BAD


def test_neither_command_imports_torch_or_the_simulator(python, tmp_path):
    (tmp_path / "a.py").write_text(BAD)
    program = "import sys; from torchport.cli import main; main(['lint', '.']); main(['fix', '.']); print(*sys.modules)"
    assert not {"torch", "torchport.sim"} & set(python("-c", program).stdout.split())
