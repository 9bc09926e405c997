"""Regenerate the simulator's profiles from PyTorch's macOS wheels.

    python tools/sim_tables.py [--wheels FOLDER] [--check]

Wheels that the folder lacks are fetched with `pip download` (about 500 MB in all). Nothing in them is run.
`--check` writes nothing, and fails if the stored profiles differ or a message is in none of the wheels.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from torchport.sim import tables

_SVD = ["embedding_renorm_", "linalg_svd", "linalg_svd.U"]
_OLD = [*_SVD, "col2im", "upsample_nearest3d.vec"]
_SHIFTS = [f"bitwise_{side}_shift{end}" for side in ("left", "right") for end in (".Tensor", ".Tensor_out", "_.Tensor")]
# Each release, with the ops that always run on the CPU. They are registered in MPSFallback.mm, which a wheel holds
# only as machine code, so copy them from that file when adding a release.
RELEASES = {
    "2.4.1": [*_OLD, *_SHIFTS, "im2col"],
    "2.6.0": _OLD,
    "2.9.1": _SVD,
    "2.11.0": _SVD,
    "2.13.0": _SVD,
    "2.14.1": ["embedding_renorm_"],
}


def fetch(release, folder):
    pattern = f"torch-{release}-*macosx*.whl"
    if not any(folder.glob(pattern)):
        platforms = ["--platform=macosx_14_0_arm64", "--platform=macosx_11_0_arm64", "--python-version=3.11"]
        command = ["download", f"torch=={release}", *platforms, "--only-binary=:all:", "--no-deps", "-d", folder]
        subprocess.run([sys.executable, "-m", "pip", *command], check=True)
    return zipfile.ZipFile(next(folder.glob(pattern)))


def registered_from_python(wheel):
    source = wheel.read("torch/backends/mps/__init__.py").decode()
    names = re.findall(r'\.impl\(\s*"([\w.]+)",[^)]*"MPS"', source)
    # Hidden behind a decorator; the Linux build registers it too.
    if re.search(r'linalg_lu_solve.*"MPS"', wheel.read("torch/_refs/linalg/__init__.py").decode(), re.DOTALL):
        names.append("linalg_lu_solve.out")
    return sorted(names)


def read_profile(wheel, cpu_fallback):
    table = tables.derive(wheel.read(f"torchgen/{tables.FUNCTIONS_FILE}").decode())
    from_python = registered_from_python(wheel)
    served = {*cpu_fallback, *from_python, "_slow_conv2d_forward"}
    served |= {name.removesuffix(".out") for name in from_python}
    return {
        "commit": re.search(r"git_version = '(\w+)'", wheel.read("torch/version.py").decode())[1],
        "cpu_fallback": sorted(cpu_fallback),
        "python_registered": from_python,
        "missing": [name for name in table.missing if name not in served],
        "has_sparse": bool(table.sparse_native),
        "sparse_missing": table.sparse_missing if table.sparse_native else [],
    }


def unfounded_messages(wheels):
    """Messages of which no wheel's library holds a telling piece. Long ones are put together as they are raised."""
    messages = json.loads((tables.DATA / "messages.json").read_bytes())["messages"]
    pieces = {key: telling_pieces(text) for key, (_, text) in messages.items()}
    for wheel in wheels:
        binary = wheel.read("torch/lib/libtorch_cpu.dylib")
        pieces = {key: own for key, own in pieces.items() if not any(piece in binary for piece in own)}
    return sorted(pieces)


def telling_pieces(text):
    parts = [part.strip().encode() for part in re.split(r"\{\w+\}", text)]
    long_parts = [part for part in parts if len(part) >= 25] or [max(parts, key=len)]
    return [piece for part in long_parts for piece in (part[:25], part[-25:])]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wheels", type=Path)
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        wheels = {release: fetch(release, options.wheels or Path(scratch)) for release in RELEASES}
        profiles = {name.rpartition(".")[0]: read_profile(wheels[name], RELEASES[name]) for name in RELEASES}
        for name, profile in profiles.items():
            print(f"torch {name}: {len(profile['missing'])} missing overloads")
        if not options.check:
            text = json.dumps({"version": 1, "profiles": profiles}, indent=1)
            (tables.DATA / "profiles.json").write_text(text + "\n")
        elif profiles != tables.profiles():
            sys.exit("The stored profiles differ from the wheels.")
        elif unfounded := unfounded_messages(wheels.values()):
            sys.exit(f"These messages are in no wheel: {', '.join(unfounded)}")


if __name__ == "__main__":
    main()
