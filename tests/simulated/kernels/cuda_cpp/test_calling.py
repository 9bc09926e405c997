"""One extension, loaded once in a process of its own for each device: its ops cannot be registered twice."""

import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize("device, rng", [("sim", "cuda"), ("cpu", "native")])
def test_an_extension_behaves_as_on_cuda(cli, tmp_path, device, rng):
    done = cli("run", "--device", device, "--rng", rng, "--report", "report.json", HERE / "sample" / "checks.py")
    assert done.returncode == 0, done.stdout + done.stderr
    rows = json.loads((tmp_path / "report.json").read_text())["substitutions"]
    kernels = {row["what"]: row for row in rows if row["code"] == "cuda-kernel"}
    row = kernels["the CUDA kernel sum_kernel (kernels.cu:26)"]
    assert (row["count"], row["grade"], row["replacement"]) == (2, "slower", "the CPU's cores") and row["seconds"] > 0
    assert "Kernels, slowest first" in done.stderr
    assert any(row["code"] == "unmatched-draw" and "extension" in row["what"] for row in rows) == (rng == "cuda")


def test_a_write_in_a_backward_pass_is_not_lost_in_silence(cli):
    program = f"""
import torch
from torch.utils.cpp_extension import load
sources = {[str(HERE / "sample" / name) for name in ("binding.cpp", "kernels.cu")]}
ext = load("sample", sources, extra_cuda_cflags=["-DFACTOR=1"])
ext.square(torch.zeros(5, device="cuda", requires_grad=True)).sum().backward()
"""
    done = cli("run", "--device", "sim", "-c", program)
    assert done.returncode == 1 and "writes to an argument of its forward pass" in done.stderr, done.stderr
