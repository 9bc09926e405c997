"""CPU time of the first build of a CUDA extension, against g++ with all of <torch/extension.h> precompiled.

    python benchmarks/cuda_build.py [CACHE]

Each compiler that is installed builds the sample deformable attention, which has one binding file and one of kernels.
CACHE is a folder without such builds; the default is a temporary one.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from torchport.kernels.cuda_cpp.building.builder import Builder
from torchport.kernels.cuda_cpp.building.cache import Cache
from torchport.kernels.cuda_cpp.building.flags import read_flags
from torchport.kernels.cuda_cpp.building.sources import Files, Unit
from torchport.kernels.cuda_cpp.building.toolchain import find_toolchain

SOURCES = Path(__file__).parents[1] / "tests/cases/kernels_cuda/sources/sampler_package/csrc"


def cpu_seconds(action, *arguments):
    def spent():
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    before = spent()
    action(*arguments)
    return spent() - before


def ours(tools, cache):
    builder, flags = Builder(tools, Cache(cache)), read_flags(["-DWITH_CUDA", "-DTHREADS=128"])
    steps = {"torch's headers": builder.precompiled()}
    for name in ("binding.cpp", "sample.cu"):
        steps[name] = builder.compiled(Unit(SOURCES / name, flags, Files(tools.system_folders, None)), "timed")
    steps |= {"runtime": builder.runtime(), "link to torch": builder.calls()}
    return {name: cpu_seconds(builder.finish, step) for name, step in steps.items()}


def whole_header(tools, scratch):
    compiler = ["g++", "-std=c++20", "-O2", "-fPIC", "-w", *(f"-isystem{folder}" for folder in tools.system_folders)]
    (header := scratch / "whole.h").write_text("#include <torch/extension.h>\n")
    binding = ["-DTORCH_EXTENSION_NAME=timed", "-c", SOURCES / "binding.cpp", "-o", scratch / "binding.o"]
    commands = {"torch's headers": ["-x", "c++-header", header], "binding.cpp": ["-include", header, *binding]}
    return {name: cpu_seconds(subprocess.check_call, [*compiler, *rest]) for name, rest in commands.items()}


def show(title, seconds, baseline):
    ratios = {name: f" ({seconds[name] / baseline[name]:.2f}x)" for name in baseline}
    print(f"{title}: " + ", ".join(f"{name} {value:.1f} s{ratios.get(name, '')}" for name, value in seconds.items()))
    sys.stdout.flush()


def main(cache=None):
    with tempfile.TemporaryDirectory() as scratch:
        preferred, timings = find_toolchain("this benchmark"), {}
        for compiler in filter(shutil.which, dict.fromkeys(["g++", preferred.command[0]])):
            os.environ["CXX"] = compiler
            timings[compiler] = ours(find_toolchain("this benchmark"), Path(cache or scratch))
        baseline = whole_header(preferred, Path(scratch))
    for title, seconds in {"g++, whole header": baseline, **timings}.items():
        show(title, seconds, baseline)


if __name__ == "__main__":
    main(*sys.argv[1:])
