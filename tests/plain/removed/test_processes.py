"""Whole programs: names used before torch is imported, and the launcher's argument."""

import json

import pytest


@pytest.fixture(scope="module")
def enabled():
    """The programs here switch torchport on themselves."""


@pytest.fixture
def run(cli, tmp_path):
    def run(code, *before, **options):
        (tmp_path / "old.py").write_text(code)
        done = cli("run", "--device", "cpu", "--report", "report.json", *(before or ["old.py"]), **options)
        assert done.returncode == 0, done.stderr
        report = json.loads((tmp_path / "report.json").read_text())
        return done, report, {row["what"]: (row["count"], row["line"]) for row in report["substitutions"]}

    return run


def test_before_and_after_torch(run):
    done, report, rows = run(
        "import sys, numpy as np\n"
        "print(np.float, 'torch' in sys.modules)\n"
        "import torch\n"
        "print(np.float, hasattr(np, 'float'))\n"
    )
    assert done.stdout == "<class 'float'> False\n<class 'float'> False\n"
    assert report["device"] == "cpu" and rows["removed numpy.float"][0] == 2
    assert "removed numpy.float -> float" in done.stderr


@pytest.mark.parametrize(
    ("code", "printed"),
    [
        ("import numpy as np; print(np.object)", "<class 'object'>"),
        ("from numpy import Inf; print(Inf)", "inf"),
        ("from numpy import *; print(NaN, ones(1))", "nan [1.]"),
        ("from numpy.lib.arraypad import pad; print(pad([1], 1))", "[0 1 0]"),
        ("import numpy as np; print(np.lib.pad([1], 1))", "[0 1 0]"),
    ],
)
def test_without_torch(run, code, printed):
    done, _, rows = run(f"{code}\nimport sys; assert 'torch' not in sys.modules", env={"PYTHONWARNINGS": "error"})
    assert done.stdout == f"{printed}\n" and list(rows.values()) == [(1, 1)]


def test_pkg_resources_without_torch(run):
    done, _, _ = run("import sys, pkg_resources as p; print(p.parse_version('1.10') > p.parse_version('1.9'))")
    assert done.stdout == "True\n"


def test_a_real_pkg_resources_wins(run, tmp_path):
    (tmp_path / "pkg_resources.py").write_text("parse_version = 'real'")
    done, _, rows = run("import pkg_resources, sys; print(pkg_resources.parse_version, 'torchport' in sys.modules)")
    assert done.stdout == "real False\n" and not rows


def test_a_modern_numpy_program_loads_nothing(run):
    done, _, _ = run("import sys, numpy as np; np.random.rand(); assert np.__doc__; print('torchport' in sys.modules)")
    assert done.stdout == "False\n"


def test_probes_before_torch_see_nothing(run):
    done, _, rows = run("import numpy as np; print(hasattr(np, 'Inf'), 'ones' in np.__all__, hasattr(np, 'Inf'))")
    assert done.stdout == "False True False\n" and not rows


PARSER = (
    "import argparse\n"
    "parser = argparse.ArgumentParser()\n"
    "parser.add_argument({!r}, type=int, default=-1)\n"
    "print(parser.parse_args().local_rank, parser.parse_known_args()[0].local_rank)\n"
)


def test_local_rank_from_the_real_launcher(run):
    done, _, rows = run(PARSER.format("--local_rank"), "-m", "torch.distributed.launch", "--standalone", "old.py")
    assert done.stdout == "0 0\n" and rows["the launcher's --local-rank"] == (2, 4)


def test_a_script_with_the_new_spelling_keeps_it(run):
    done, _, rows = run(PARSER.format("--local-rank"), "old.py", "--local-rank=1", env={"LOCAL_RANK": "1"})
    assert done.stdout == "1 1\n" and not rows
