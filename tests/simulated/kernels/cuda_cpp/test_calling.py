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
    assert (
        kernels["the CUDA kernel padded_kernel (kernels.cu:91)"]["replacement"] == "the CPU's cores"
    )  # so it was checked
