"""The programs in programs/ state what CUDA does, and check it themselves."""

import ctypes
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"


def test_programs_do_what_they_do_on_a_gpu(builder, running):
    for file in PROGRAMS.iterdir():
        builder.add(file.name, file.read_text())
    everything = "".join(f'#include "{name}.cu"\n' for name in ("language", "warps", "numbers", "libraries", "random"))
    run_cases = ctypes.CDLL(builder.build("programs.cu", everything)).run_cases
    run_cases.restype = ctypes.c_char_p
    assert run_cases().decode() == ""
    assert run_cases().decode() == ""  # now without the check of thread orders
