"""Run six CUDA-only PyPI packages before and after `torchport fix --unsafe`, with no translation.

    python tools/check_fixed_packages.py [--device sim|mps|cuda] [--jobs N] FOLDER

FOLDER keeps the downloads. On mps each package must fail before and work after. On CUDA it must work both times and
compute the same numbers.
"""

import argparse
import json
import math
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

PACKAGES = {
    "bert_pytorch": "bert-pytorch==0.0.1a4",
    "denoising_diffusion_pytorch": "denoising-diffusion-pytorch==0.5.2",
    "lightweight_gan": "lightweight-gan==1.2.1",
    "pi_gan_pytorch": "pi-gan-pytorch==0.0.11",
    "pyhessian": "pyhessian==0.1",
    "pytorch_influence_functions": "pytorch-influence-functions==0.1.1",
}
THEIR_NEEDS = ["adabelief-pytorch==0.2.1", "colorama", "einops", "kornia==0.6.12", "pillow", "tabulate"]
DRIVERS = pathlib.Path(__file__).resolve().with_name("fixed_package_drivers.py")
TORCHPORT = [sys.executable, "-m", "torchport"]


def install(folder, requirements):
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--target", folder]
        subprocess.run([*pip, *requirements], check=True)


def drive(name, device, *path):
    """The driver's numbers, or its error."""
    command = [*(TORCHPORT + ["sim"] if device == "sim" else []), sys.executable, DRIVERS, name]
    inherited = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([*map(str, path), *inherited])}
    with tempfile.TemporaryDirectory() as scratch:
        command.append(device.replace("sim", "mps"))
        result = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
    return result.stderr.splitlines()[-1] if result.returncode else json.loads(result.stdout.splitlines()[-1])


def is_right(device, before, after):
    if device != "cuda":
        return isinstance(before, str) and isinstance(after, list)
    ran = isinstance(before, list) and isinstance(after, list)
    return ran and all(math.isclose(old, new, rel_tol=1e-4) for old, new in zip(before, after, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda path: pathlib.Path(path).resolve())
    parser.add_argument("--device", choices=("sim", "mps", "cuda"), default="sim")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    original, fixed, needs = (options.folder / name for name in ("original", "fixed", "needs"))
    install(original, PACKAGES.values())
    install(needs, THEIR_NEEDS)
    shutil.rmtree(fixed, ignore_errors=True)
    shutil.copytree(original, fixed)
    subprocess.run([*TORCHPORT, "fix", "--unsafe", *(fixed / name for name in PACKAGES)], check=True)
    failures = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = {n: [pool.submit(drive, n, options.device, tree, needs) for tree in (original, fixed)] for n in PACKAGES}
        for name, pair in runs.items():
            before, after = (run.result() for run in pair)
            failures += not (right := is_right(options.device, before, after))
            print(
                f"{'ok  ' if right else 'FAIL'} {name}\n  before: {before!s:.150}\n  after:  {after!s:.150}", flush=True
            )
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
