"""tools/sim_tables.py, on a tiny wheel whose library is assembled here."""

import importlib
import json
import struct
import zipfile
from pathlib import Path

import pytest

from torchport.core.releases import NEWEST_TESTED_TORCH, release_name
from torchport.lint.mps_table import RELEASES
from torchport.sim import tables
from torchport.sim.options import TORCH_PROFILES

GENERATED = "__ZN2at12_GLOBAL__N_134TORCH_LIBRARY_IMPL_init_aten_MPS_0ERN5torch7LibraryE"
FALLBACKS = "__ZN2atL34TORCH_LIBRARY_IMPL_init_aten_MPS_2ERN5torch7LibraryE"
OPS = {
    "sin": "dispatch:\n    CPU, MPS: kernel",
    "mode": "dispatch:\n    CPU: kernel",
    "shift.out": "dispatch:\n    CPU: kernel",
    "shift": "structured_delegate: shift.out",
    "record_stream": "dispatch:\n    CUDA: kernel",
    "_slow_conv2d_forward": "dispatch:\n    CPU: kernel",
}


def library(functions, constants_at=0x20FF0):
    """A Mach-O file in which each function forms the addresses of its texts."""
    code_at, code, constants, symbols, names = 0x10000, b"", b"", b"", b"\0"
    for name, texts in functions.items():
        symbols += struct.pack("<IBBHQ", len(names), 0x0E, 1, 0, code_at + len(code))
        names += name.encode() + b"\0"
        for text in texts:
            address = constants_at + len(constants)
            pages = (address >> 12) - (code_at >> 12)
            adrp = 0x90000001 | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
            code += struct.pack("<II", adrp, 0x91000021 | (address & 0xFFF) << 10)
            constants += text.encode() + b"\0"
    start = 32 + 232 + 24
    table = start + len(code) + len(constants)
    return b"".join(
        [
            struct.pack("<II8xI12x", 0xFEEDFACF, 0x0100000C, 2),
            struct.pack("<II64x", 0x19, 232),
            struct.pack("<16s16xQQI28x", b"__text", code_at, len(code), start),
            struct.pack("<16s16xQQI28x", b"__cstring", constants_at, len(constants), start + len(code)),
            struct.pack("<6I", 0x2, 24, table, len(functions), table + len(symbols), len(names)),
            *(code, constants, symbols, names),
        ]
    )


def write_wheel(folder, release, functions):
    files = {
        f"torchgen/{tables.FUNCTIONS_FILE}": "".join(f"\n- func: {op}() -> ()\n  {rest}\n" for op, rest in OPS.items()),
        "torch/lib/libtorch_cpu.dylib": library(functions),
        "torch/lib/libtorch_python.dylib": library({}),
        "torch/version.py": "git_version = 'abc'",
        "torch/_C/_VariableFunctions.pyi": "def mode(input): ...",
        "torch/_C/__init__.pyi": "class TensorBase():\n    def mode(self): ...",
        "torch/_tensor.py": "class Tensor(): ...",
        "torch/nn/functional.py": "",
        **{f"torch/{name}/__init__.py": "" for name in ("linalg", "special", "fft", "backends/mps", "_refs/linalg")},
    }
    with zipfile.ZipFile(folder / f"torch-{release}-cp312-cp312-macosx_14_0_arm64.whl", "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)


@pytest.fixture
def tool(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "tools")
    tool, stored = importlib.import_module("sim_tables"), tables.profiles()
    monkeypatch.setattr(tables, "profiles", lambda: stored)
    monkeypatch.setattr(tables, "DATA", tmp_path)
    monkeypatch.setattr(tool.lint_mps_table, "TARGET", tmp_path / "mps_table.py")
    return tool


def test_one_call_adds_a_release_to_both_tables(tool, tmp_path, capsys):
    functions = {GENERATED: ["sin"], FALLBACKS: ["shift.out", "_slow_conv2d_forward"], "_other": ["mode"]}
    write_wheel(tmp_path, tables.profiles()[TORCH_PROFILES[-1]]["wheel"], {"_kernel": ["MPS lacks this"]})
    write_wheel(tmp_path, "3.2.0", functions)
    tool.update(["3.2.0"], tmp_path, only_check=False)
    profiles = json.loads((tmp_path / "profiles.json").read_text())["profiles"]
    added = profiles.pop("3.2")
    assert profiles == tables.profiles()
    assert added["cpu_fallback"] == ["shift", "shift.out"]
    assert (added["missing"], added["missing_like_cpu"]) == (["mode"], ["record_stream"])
    lint = {}
    exec((tmp_path / "mps_table.py").read_text(), lint)
    assert lint["RELEASES"] == [*RELEASES, "3.2"]
    assert {name for name, lacking in lint["LACKING"].items() if "3.2" in lacking} == {
        "torch.mode",
        "torch.Tensor.mode",
    }
    assert "- MPS lacks this" in capsys.readouterr().out


@pytest.mark.parametrize(
    "functions, text",
    [
        ({GENERATED: ["sin", "mode"], FALLBACKS: ["_slow_conv2d_forward"]}, "disagree about: mode"),
        ({GENERATED: ["sin"]}, "MPSFallback.mm were not found"),
    ],
)
def test_a_library_that_is_not_understood_changes_nothing(tool, tmp_path, functions, text):
    write_wheel(tmp_path, "3.2.0", functions)
    with pytest.raises(SystemExit, match=text):
        tool.update(["3.2.0"], tmp_path, only_check=False)
    assert [path.suffix for path in tmp_path.iterdir()] == [".whl"]


def test_constants_below_the_code_are_found(tool):
    assert tool.Dylib(library({"_f": ["one"], "_g": ["two"]}, constants_at=0x3000)).texts_used_by("_f") == {"one"}


def test_both_tables_have_every_release_up_to_the_newest_tested():
    assert list(TORCH_PROFILES) == RELEASES and release_name(NEWEST_TESTED_TORCH) in RELEASES
