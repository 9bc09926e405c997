"""Derive the simulator's profiles and the linter's table from PyTorch's macOS wheels.

    python tools/sim_tables.py 2.17.0     add a release, and list what changed since the one before
    python tools/sim_tables.py            derive every stored release again
    python tools/sim_tables.py --check    write nothing; fail if the tables differ or a message is in no wheel

Wheels that --wheels lacks are fetched with `pip download` (about 120 MB each). Nothing in them is run.
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import lint_mps_table
from dylib import Dylib

from torchport.core.releases import release_name, release_of
from torchport.sim import tables

LIBRARY = "torch/lib/libtorch_cpu.dylib"
# The mangled names of the functions that register ops for mps: those generated from the list of ops, which are in an
# anonymous namespace, and the one in MPSFallback.mm, which is not.
_REGISTERS = r"L?\d+TORCH_LIBRARY_IMPL_init_aten_MPS_\d+E"
GENERATED, HANDWRITTEN = f"__ZN2at12_GLOBAL__N_1{_REGISTERS}", f"__ZN2at{_REGISTERS}"
MIXED_DEVICES_KERNEL = "_slow_conv2d_forward"  # in MPSFallback.mm, but it only raises an error


def fetch(release, folder):
    pattern = f"torch-{release}-*macosx*.whl"
    if not any(folder.glob(pattern)):
        # pip also takes wheels for any older macOS.
        platform = ["--platform=macosx_30_0_arm64", "--python-version=3.12", "--only-binary=:all:"]
        command = [sys.executable, "-m", "pip", "download", f"torch=={release}", *platform, "--no-deps", "-d", folder]
        if subprocess.run(command).returncode or not any(folder.glob(pattern)):
            sys.exit(f"pip got no macOS wheel of torch {release}. Check the release, or put its wheel in --wheels.")
    return zipfile.ZipFile(next(folder.glob(pattern)))


def registered_from_python(wheel):
    source = wheel.read("torch/backends/mps/__init__.py").decode()
    names = re.findall(r'\.impl\(\s*"([\w.]+)",[^)]*"MPS"', source)
    # Hidden behind a decorator; the Linux build registers it too.
    if re.search(r'linalg_lu_solve.*"MPS"', wheel.read("torch/_refs/linalg/__init__.py").decode(), re.DOTALL):
        names.append("linalg_lu_solve.out")
    return sorted(names)


def cpu_fallbacks(library, ops):
    """The ops that always run on the CPU. A wheel holds their list only as machine code."""
    names = library.texts_used_by(HANDWRITTEN) & ops.keys()
    if MIXED_DEVICES_KERNEL not in names:
        sys.exit("The registrations of MPSFallback.mm were not found. Compare HANDWRITTEN with that file.")
    names.remove(MIXED_DEVICES_KERNEL)
    return sorted(names | {name for name, op in ops.items() if op.delegate in names})


def read_profile(release, wheel):
    functions = wheel.read(f"torchgen/{tables.FUNCTIONS_FILE}").decode()
    ops, table, library = tables.read_ops(functions), tables.derive(functions), Dylib(wheel.read(LIBRARY))
    if disputed := (library.texts_used_by(GENERATED) & ops.keys()) ^ set(table.native):
        sys.exit(f"The list of ops and the library of torch {release} disagree about: {', '.join(sorted(disputed))}")
    cpu_fallback, from_python = cpu_fallbacks(library, ops), registered_from_python(wheel)
    served = {*cpu_fallback, *from_python, MIXED_DEVICES_KERNEL} | {name.removesuffix(".out") for name in from_python}
    missing = [name for name in table.missing if name not in served]
    print(f"torch {release}: {len(table.native)} native, {len(missing)} missing, {len(cpu_fallback)} always on the CPU")
    return {
        "wheel": release,
        "commit": re.search(r"git_version = '(\w+)'", wheel.read("torch/version.py").decode())[1],
        "cpu_fallback": cpu_fallback,
        "python_registered": from_python,
        "missing": missing,
        "missing_like_cpu": sorted(
            name for name, op in ops.items() if op.lacks("MPS", "CUDA") and op.lacks("CPU", "CUDA")
        ),
        "has_sparse": bool(table.sparse_native),
        "sparse_missing": table.sparse_missing if table.sparse_native else [],
    }


def texts_about_mps(wheel):
    """Error texts, which show the limits inside kernels, and the names of Python bindings."""
    errors = {
        text
        for text in Dylib(wheel.read(LIBRARY)).texts()
        if " " in text and re.search(r"MPS|mps\b|macOS", text) and not re.search(r"\n|::|ASSERT| -D|to be true", text)
    }
    bindings = Dylib(wheel.read("torch/lib/libtorch_python.dylib")).texts()
    return errors | {text for text in bindings if text.lower().startswith("_mps")}


def print_changes(old, new, folder):
    """What no table captures. The rules in sim/kernels and sim/bindings.py must be checked against it."""
    lists = {key: (set(old[key]), set(new[key])) for key in ("missing", "cpu_fallback")}
    lists["texts"] = tuple(texts_about_mps(fetch(profile["wheel"], folder)) for profile in (old, new))
    for title, (before, after) in lists.items():
        print(f"\n{title}, from {old['wheel']} to {new['wheel']}:")
        for text in sorted(before ^ after):
            print(" ", "+" if text in after else "-", text[:160])


def unfounded_messages(wheels):
    """Messages of which no wheel's library holds a telling piece. Long ones are put together as they are raised."""
    messages = json.loads((tables.DATA / "messages.json").read_bytes())["messages"]
    pieces = {key: telling_pieces(text) for key, (_, text) in messages.items()}
    for wheel in wheels:
        binary = wheel.read(LIBRARY)
        pieces = {key: own for key, own in pieces.items() if not any(piece in binary for piece in own)}
    return sorted(pieces)


def telling_pieces(text):
    parts = [part.strip().encode() for part in re.split(r"\{\w+\}", text)]
    long_parts = [part for part in parts if len(part) >= 25] or [max(parts, key=len)]
    return [piece for part in long_parts for piece in (part[:25], part[-25:])]


def full_release(text):
    if not re.fullmatch(r"\d+\.\d+\.\d+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a release with three numbers, such as 2.17.0")
    return text


def update(releases, folder, only_check):
    stored = tables.profiles()
    profiles, lacking = dict(stored), lint_mps_table.stored()
    for release in releases or [profile["wheel"] for profile in stored.values()]:
        name, wheel = release_name(release_of(release)), fetch(release, folder)
        profiles[name] = read_profile(release, wheel)
        lacking[name] = lint_mps_table.lacking_in(wheel, profiles[name]["missing"])
    profiles = {name: profiles[name] for name in sorted(profiles, key=release_of)}
    if only_check:
        if profiles != stored or lacking != lint_mps_table.stored():
            sys.exit("The stored tables differ from the wheels.")
        if unfounded := unfounded_messages(fetch(profile["wheel"], folder) for profile in profiles.values()):
            sys.exit(f"These messages are in no wheel: {', '.join(unfounded)}")
        return
    (tables.DATA / "profiles.json").write_text(json.dumps({"version": 1, "profiles": profiles}, indent=1) + "\n")
    lint_mps_table.write(lacking)
    for old, new in itertools.pairwise(profiles):
        if new not in stored:
            print_changes(profiles[old], profiles[new], folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("releases", nargs="*", type=full_release, metavar="RELEASE")
    parser.add_argument("--wheels", type=Path, metavar="FOLDER", help="where wheels are kept between runs")
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        update(options.releases, options.wheels or Path(scratch), options.check)


if __name__ == "__main__":
    main()
