import sys

import pytest
import torch

from torchport.core.errors import UsageError
from torchport.core.settings import load_settings
from torchport.launch.program import written_for

STARTS = ("-c", "print('started')")
ABSENT = "cuda" if sys.platform == "darwin" else "mps"


def assert_refused(done, words):
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--device", "tpu", *STARTS), "Use one of auto, mps"),
        (("--device", ABSENT, *STARTS), f"no {ABSENT} device"),
        (("--device", "xpu", *STARTS), "no xpu device"),
        (("--float64", "maybe", *STARTS), "exact, demote, error"),
        (("--devcie", "cpu", *STARTS), "--devcie"),
        (("--device",), "expected one argument"),
        (("missing.py",), "no script 'missing.py'"),
        (("no-such-command",), "no script or command"),
        ((), "no program"),
        (("-c",), "no program"),
        (("--report", "absent/report.json", *STARTS), "cannot write the report"),
        (("--report", "/proc/report.json", *STARTS), "cannot write the report"),
        (("--report", "report.txt", *STARTS), ".json or .html"),
    ],
)
def test_refused_before_the_program_starts(cli, arguments, words):
    assert_refused(cli("run", *arguments), words)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"[tool.torchport]\ndevcie = 'cpu'", "unknown setting 'devcie'"),
        (b"[tool.torchport]\nquiet = 'sometimes'", "true or false"),
        (b"[tool.torchport]\ntruthful = [1]", "list of package names"),
        (b"[tool.torchport\n", "not valid TOML"),
        (b"[tool.torchport] # \xe9", "not valid TOML"),
        (b"[tool]\ntorchport = 3", "not a table"),
    ],
)
def test_bad_settings_file(cli, tmp_path, content, words):
    (tmp_path / "pyproject.toml").write_bytes(content)
    assert_refused(cli("run", *STARTS), words)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_absent_device_under_a_command_is_one_message(cli):
    done = cli("run", "--device", "cuda", "python", "-c", "import torch; print('started')")
    assert_refused(done, "no cuda device")
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("content", "float64"),
    [
        ('[tool."torchport"]\nfloat64 = "error"', "error"),
        ("[ tool . 'torchport' ]\nfloat64 = 'error'", "error"),
        ('tool = { torchport = { float64 = "error" } }', "error"),
        ("[tool.other\n", "exact"),
        ("a = " + "[" * 5000, "exact"),
    ],
    ids=["quoted", "spaced", "inline", "broken", "deep"],
)
def test_any_spelling_of_the_table_counts_and_another_tools_mistake_does_not(tmp_path, monkeypatch, content, float64):
    (tmp_path / "pyproject.toml").write_text(content)
    monkeypatch.chdir(tmp_path)
    assert load_settings().float64 == float64


def test_a_hook_that_stops_the_process_is_heard_under_pytest(python, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "from torchport.core.errors import UsageError\n"
        "from torchport.launch.hooks import run_hooks\n"
        "def hook(): raise UsageError('the compiler failed')\n"
        "def test_it(): run_hooks(['test_it:hook'])\n"
    )
    done = python("-m", "pytest", "-q", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert (done.returncode, done.stderr) == (2, "torchport: the compiler failed\n")


def test_flag_beats_variable_beats_file(tmp_path, monkeypatch):
    text = "\ufeff[tool.torchport]\r\ndevice = 'mps'\r\nwritten-for = 'mps'\r\nfloat64 = 'error'\r\n"
    (tmp_path / "pyproject.toml").write_bytes(text.encode())
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path / "inner")
    monkeypatch.setenv("TORCHPORT_DEVICE", "xpu")
    monkeypatch.setenv("TORCHPORT_FLOAT64", "demote")
    settings = load_settings(device="CPU")
    assert (settings.device, settings.float64, settings.written_for) == ("cpu", "demote", "mps")
    monkeypatch.setenv("TORCHPORT_DEVICE", "gpu0")
    with pytest.raises(UsageError, match="TORCHPORT_DEVICE"):
        load_settings()


@pytest.mark.parametrize("imports", ["import mpsify", "import torch, mpsify"])
def test_rival_patcher(cli, tmp_path, imports):
    (tmp_path / "mpsify.py").write_text("import torch")
    assert_refused(cli("run", "--quiet", "-c", f"{imports}; print('started')"), "mpsify also patches")


def test_unnamed_rival_is_recognised_by_its_patch(monkeypatch):
    import torchport

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(UsageError, match="also patches"):
        torchport.enable("cpu")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x.to('mps')", "mps"),
        ("torch.backends.mps.is_available()", "mps"),
        ("'''Not for CUDA.'''\n# .cuda()\nx.to('mps:0'); print('no cuda here')", "mps"),
        ("x.to('mps' if mac else 'cuda')", "cuda"),
        ("x.is_mps or x.is_cuda", "cuda"),
        ("json.dumps(timestamps)", "cuda"),
        ("print('mps is slow')", "cuda"),
        ("x.to('mps'", "cuda"),
    ],
)
def test_written_for_is_read_from_the_code(tmp_path, monkeypatch, code, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "package").mkdir()
    for name in ("train.py", "package/__main__.py"):
        (tmp_path / name).write_text(code)
    programs = (["-c", code], ["train.py", "-c", "x"], ["-m", "package"], ["torchrun", "--standalone", "train.py"])
    assert {written_for(program) for program in programs} == {expected}
