"""A later torch may lack any name that torchport uses. The program is then right, or told why not."""

import json
import os
from pathlib import Path

import pytest

from torchport.core.releases import NEWEST_TESTED_TORCH
from torchport.redirect.placement.factories import find_factories

SWEEP = Path(__file__).with_name("gone_names.py")
STEP = os.environ.get("GONE_NAMES_STEP", "20")  # every twentieth name; `make sweeps` takes all
# These are found by looking, in each release anew, so one that has gone is not missed.
FOUND_BY_LOOKING = {factory.name for factory in find_factories()} | {"_get_capturable_supported_devices"}
# Without one of these, devices, seeds, mixed precision or the guards against wrong kernels are lost to every program.
STOP_EVERY_PROGRAM = {
    *("TensorBase", "_parse_to", "to", "cuda", "device", "is_available", "is_built", "__deepcopy__", "__call__"),
    *("Generator", "_VF", "__enter__", "__exit__", "set_autocast_dtype", "set_autocast_enabled"),
    *("_destroy", "_dispatch_get_registrations_for_dispatch_key", "_dispatch_key_for_device"),
}
CHECKPOINTING = """
import sys, torch, torch.utils.checkpoint, torchport
del torch.utils.checkpoint._get_device_module
torchport.enable("mps", report="report.json")
x = torch.ones(3, device="cuda", requires_grad=True)
print(x.sum().item(), flush=True)
torch.utils.checkpoint.checkpoint(torch.nn.functional.dropout, x, use_reentrant=False)
"""


@pytest.mark.parametrize("device", ["mps", "cpu"])
def test_each_name_in_turn(cli, device):
    done = cli("sim", "python", SWEEP, device, env={"GONE_NAMES_STEP": STEP}, timeout=3000)
    results = json.loads(done.stdout)
    whole = results.pop("nothing")
    assert set(whole["checks"].values()) == {"right"} and whole["lost"] == []
    assert len(results) > 400 // int(STEP)
    for label, result in results.items():
        name = result["name"]
        if result["start"] != "right":
            assert result["start"].startswith("stopped") and name in result["start"], (label, result)
            assert name in STOP_EVERY_PROGRAM, (label, result)
            continue
        for outcome in set(result["checks"].values()) - {"right"}:
            assert outcome != "wrong" and (name in outcome or result["lost"]), (label, result)
        is_forwarded = label.startswith("torch._VF.")  # that module looks up a name that it lacks elsewhere
        if result["is_patched"] and not (result["is_supplied"] or is_forwarded or name in FOUND_BY_LOOKING):
            assert result["lost"], (label, result)


def test_a_program_runs_until_it_needs_what_was_lost(cli, tmp_path):
    done = cli("sim", "python", "-c", CHECKPOINTING)
    assert (done.returncode, done.stdout) == (1, "3.0\n")
    assert "stopping, because results depend on replaying random numbers in activation checkpoints" in done.stderr
    assert "has no torch.utils.checkpoint._get_device_module. Upgrade torchport" in done.stderr
    rows = json.loads((tmp_path / "report.json").read_text())["substitutions"]
    assert [row["what"] for row in rows if row["grade"] == "differs"] == [
        "replaying random numbers in activation checkpoints"
    ]


@pytest.fixture
def changed_torch(tmp_path):
    """The variables of an environment in which a line of code runs as the last one of `import torch`."""

    def make(line):
        (tmp_path / "change.py").write_text(f"def apply():\n    import torch\n    {line}\n")
        return {"_TORCHPORT_HOOKS": "change:apply"}  # `python -c` finds it in the working directory

    return make


def test_an_optional_feature_is_a_row_of_the_summary(cli, changed_torch):
    env = changed_torch("del torch.cuda.nvtx._nvtx")
    done = cli("run", "--device", "cpu", "-c", "import torch; print(torch.ones(1).cuda().is_cuda)", env=env)
    assert (done.returncode, done.stdout) == (0, "True\n")
    [row] = [line for line in done.stderr.splitlines() if "differs" in line]
    assert "the profiler and NVTX -> off: torch" in row and row.endswith("has no torch.cuda.nvtx._nvtx  (<string>:1)")


@pytest.mark.parametrize(
    ("command", "line", "feature"),
    [
        ("run", "del torch._C.Generator", "device translation"),
        ("verify", "del torch._C._dynamo.eval_frame.set_code_exec_strategy", "verification"),
    ],
)
def test_a_required_feature_stops_the_run(cli, changed_torch, command, line, feature):
    program = "try: import torch\nexcept Exception: pass\nprint('went on')"
    done = cli(command, "--quiet", "--device", "sim", "-c", program, env=changed_torch(line))
    assert (done.returncode, done.stdout) == (2, "")
    assert f"results depend on {feature}" in done.stderr and line.removeprefix("del ") in done.stderr


@pytest.mark.parametrize(("later", "lines"), [(0, 0), (1, 1)])
def test_a_newer_torch_gets_one_line(cli, changed_torch, later, lines):
    major, minor = NEWEST_TESTED_TORCH
    env = changed_torch(f"torch.__version__ = '{major}.{minor + later}.0.dev1'")
    program = "import subprocess, sys, torch; subprocess.run([sys.executable, '-c', 'import torch'], check=True)"
    done = cli("run", "--device", "cpu", "-c", program, env=env)
    assert done.returncode == 0 and done.stderr.count(f"is newer than {major}.{minor}") == lines, done.stderr
