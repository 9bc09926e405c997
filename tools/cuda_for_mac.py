"""Cross-compile CUDA extensions for macOS on arm64, and check that the Mac's torch has each symbol that they need.

    python tools/cuda_for_mac.py WHEEL

WHEEL is torch's wheel for macOS. clang, libc++ and the system's headers come from the package ziglang; LLVM's linker
and llvm-nm must be installed. Nothing that is built can be run here.
"""

import glob
import importlib.util
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from torchport.kernels.cuda_cpp.building.build import Extension, build, calls_library, runtime_library
from torchport.kernels.cuda_cpp.building.toolchain import Toolchain, common_flags

TESTS = Path(__file__).parents[1] / "tests"
CASES, SAMPLE = TESTS / "cases/kernels_cuda", TESTS / "simulated/kernels/cuda_cpp/sample"
ZIG = Path(importlib.util.find_spec("ziglang").origin).with_name("zig")
TARGET = "arm64-apple-macos14"
# What Python, libc++ and torchport's runtime supply as an extension is loaded.
SUPPLIED = re.compile(
    r"__?Py|_this_extension_was_built|___cxa_|___gxx_|___dynamic_cast|__Z(nw|na|dl|da)"
    r"|__Z(T[IVTS]|Thn\d+_|Tv0_n\d+_)?(NK?)?(St|10__cxxabiv1)|__ZTI(PK?)?[a-z]$"
)


def llvm_tool(name):
    found = shutil.which(name) or max(glob.glob(f"/usr/lib/llvm-*/bin/{name}"), default=None)
    return found or sys.exit(f"{name} was not found. Install LLVM (`apt-get install lld llvm`).")


def unpack(wheel):
    folder = wheel.with_suffix("")
    if not (folder / "complete").exists():
        with zipfile.ZipFile(wheel) as archive:
            wanted = [name for name in archive.namelist() if name.startswith(("torch/include/", "torch/lib/"))]
            archive.extractall(folder, wanted)
        (folder / "complete").touch()
    return folder.resolve() / "torch"


def toolchain_for(torch):
    # zig's own driver cannot precompile a header, so its clang is called with the settings that the driver would give.
    asked = [ZIG, "c++", "-target", "aarch64-macos", "-###", "-E", "-x", "c++", "/dev/null"]
    said = subprocess.run(asked, capture_output=True, text=True).stderr
    settings = [f"-D{name}" for name in re.findall(r'"(_LIBCPP_[^"]*)"', said) if "VISIBILITY" not in name]
    settings += [f"-isystem{folder}" for folder in re.findall(r'"-isystem" "([^"]*)"', said)]
    linking = ["-fuse-ld=lld", f"--ld-path={llvm_tool('ld64.lld')}", "-nostdlib"]
    command = (str(ZIG), "clang", "--driver-mode=g++", f"--target={TARGET}", "-nostdinc", *settings, *linking)
    return Toolchain(
        command=command,
        version=subprocess.check_output([ZIG, "clang", "--version"], text=True),
        flags=(*(flag for flag in common_flags(True, for_mac=True) if not flag.startswith("-m")), "-fsigned-char"),
        torch_headers=torch / "include",
        torch_libraries=torch / "lib",
        torch_identity=(torch.parent.name,),
        for_mac=True,
    )


def extensions(scratch):
    yield Extension("sample", [SAMPLE / "binding.cpp", SAMPLE / "kernels.cu"], nvcc_flags=["-DFACTOR=1"])
    for folder in ("bias_activation", "recurrence", "sampler_package/csrc"):
        sources = sorted(file for file in (CASES / "sources" / folder).iterdir() if file.suffix in (".cpp", ".cu"))
        yield Extension(folder.partition("/")[0], sources, ["-DWITH_CUDA"], ["-DHEAD=16", "-DTHREADS=128"])
    for case in sorted(CASES.glob("*.py")):
        if "load_inline" in (text := case.read_text()):
            source = scratch / f"{case.stem}.cu"
            source.write_text("#include <torch/types.h>\n" + re.search(r'SOURCE = r"""(.*?)"""', text, re.DOTALL)[1])
            yield Extension(case.stem, [source])


def missing_symbols(library):
    """The linker has bound whatever torch's libraries have."""
    system = set(re.findall(r"[\w$]+", (ZIG.parent / "lib/libc/darwin/libSystem.tbd").read_text()))
    listed = subprocess.check_output([llvm_tool("llvm-nm"), "-m", "--undefined-only", library], text=True)
    unbound = re.findall(r"(\S+) \(dynamically looked up\)", listed)
    return [name for name in unbound if name not in system and not SUPPLIED.match(name)]


def main(wheel):
    tools = toolchain_for(torch := unpack(Path(wheel)))
    absent = torch.parent / "absent.cu"
    absent.write_text("namespace at { void absent(); }\nvoid call() { at::absent(); }\n")
    if missing_symbols(build(Extension("absent", [absent]), tools)) != ["__ZN2at6absentEv"]:
        sys.exit("the check does not notice a symbol that torch lacks")
    libraries = {"runtime": runtime_library(tools), "calls": calls_library(tools)}
    libraries |= {extension.name: build(extension, tools) for extension in extensions(torch.parent)}
    missing = {name: missing_symbols(library) for name, library in libraries.items()}
    for name, symbols in missing.items():
        print(f"{name}: {'lacks ' + ' '.join(symbols) if symbols else 'every symbol is there'}")
    return any(missing.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
