"""The sample programs, through the real command line."""

from pathlib import Path

import pytest

CASES = Path(__file__).parents[2] / "cases"
# Importing the compiler once, before the runner forks, saves each case from doing so.
WARM_RUNNER = f"import runpy, torch._dynamo; runpy.run_path({str(CASES / 'run_cases.py')!r}, run_name='__main__')"


@pytest.mark.parametrize("device", ["sim", "cpu"])
def test_idioms(cli, device):
    done = cli("run", "--device", device, "-c", WARM_RUNNER, CASES / "idioms")
    assert done.stdout == "138 of 138\n"


def test_more_idioms(cli):
    done = cli("run", "--device", "sim", "-c", WARM_RUNNER, CASES / "more_idioms")
    assert done.returncode == 0, done.stdout


def test_cuda_reports(cli):
    code = "import runpy, sys\nfor path in sys.argv[1:]: runpy.run_path(path); print('passed')"
    done = cli("run", "--device", "sim", "-c", code, *sorted(CASES.glob("reports_cuda/*.py")))
    assert done.stdout.count("passed") == 12, done.stderr


def test_mps_types_need_no_flag(cli):
    done = cli("run", "--device", "sim", CASES / "written_for_mps/mps_tensor_types.py")
    assert done.returncode == 0 and "as written for mps" in done.stderr, done.stderr
