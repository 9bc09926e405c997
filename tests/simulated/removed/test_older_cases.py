"""Code written for torch 1.13, through the real command line."""

from pathlib import Path

import pytest
import torch

import torchport

CASES = Path(__file__).parents[2] / "cases"
# Optimizers import the compiler. Doing so before the runner forks saves each case from it.
WARM_RUNNER = f"import runpy, torch._dynamo; runpy.run_path({str(CASES / 'run_cases.py')!r}, run_name='__main__')"


@pytest.mark.parametrize("device", ["sim", "cpu"])
def test_older_torch(cli, device):
    done = cli("run", "--device", device, "-c", WARM_RUNNER, CASES / "older_torch")
    assert done.stdout == "11 of 11\n", done.stderr


@pytest.mark.filterwarnings("ignore:torch.*is deprecated")
def test_old_linear_algebra_on_the_device_equals_the_hosts():
    square, tall = torch.randn(4, 6, generator=torch.Generator().manual_seed(0)).split([4, 2], dim=1)
    positive = square @ square.T + torch.eye(4)
    calls = [
        ("symeig", positive),
        ("eig", square),
        ("lstsq", square, tall),
        ("lstsq", tall[:2], tall.T),
        ("solve", tall, square),
        ("matrix_rank", tall),
        ("cholesky", positive),
        ("qr", tall),
    ]
    with torchport.enable("mps", quiet=True):
        for name, *inputs in calls:
            actual = getattr(torch, name)(*(each.cuda() for each in inputs))
            torch.testing.assert_close(actual, getattr(torch, name)(*inputs), check_device=False, atol=1e-4, rtol=1e-4)
            assert all(each.is_cuda for each in (actual if isinstance(actual, tuple) else [actual])), name
