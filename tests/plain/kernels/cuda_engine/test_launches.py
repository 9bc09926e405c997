"""Races, failures and statistics of launches."""

import os
import platform
import re
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy
import pytest

from torchport.kernels.cuda_cpp.engine import KernelError

SOURCE = (Path(__file__).parent / "programs/troubles.cu").read_text()


def line_of(text):
    return f"troubles.cu:{SOURCE[: SOURCE.index(text)].count(chr(10)) + 1}"


def zeros(count=128, dtype=numpy.int32):
    return numpy.zeros(count, dtype)


@pytest.fixture(scope="module")
def launch(launcher):
    return launcher("troubles.cu", SOURCE, re.findall(r"__global__ void (\w+)", SOURCE))


@pytest.mark.parametrize(
    ("kernel", "blocks"),
    [
        ("no_barrier", 1),
        ("no_warp_barrier", 1),
        ("race_before_an_atomic", 3),
        ("race_beside_a_counter", 1),
        ("race_in_the_last_block", 100_000),
    ],
)
def test_race_stops_every_launch_and_leaves_memory_alone(launch, kernel, blocks):
    out = numpy.arange(128, dtype=numpy.int32)
    for _ in range(2):
        with pytest.raises(KernelError, match=rf"{kernel} \({line_of(f'void {kernel}(')}\) has a race") as error:
            launch(kernel, blocks, 64, out)
    assert error.value.kind == "race" and out.tolist() == list(range(128))


def test_warm_up_on_zeros_does_not_use_up_the_check(launch):
    launch("no_barrier", 1, 64, zeros())
    with pytest.raises(KernelError, match="has a race"):
        launch("no_barrier", 1, 64, numpy.ones(64, numpy.int32))


def test_race_can_be_allowed_and_is_then_reported(launch, monkeypatch):
    out = zeros()
    launch("any_writer_will_do", 1, 1, out)
    with pytest.raises(KernelError, match="TORCHPORT_ALLOW_RACES=any_writer_will_do"):
        launch("any_writer_will_do", 1, 8, out)  # a new block size is checked anew
    monkeypatch.setenv("TORCHPORT_ALLOW_RACES", "other, any_writer_will_do")
    assert launch("any_writer_will_do", 1, 8, out).check == "its result depends on the order of its threads"
    assert 100 <= out[0] < 108
    later = launch("any_writer_will_do", 1, 4, out, known=False)
    assert later.check == "its result depends on the order of its threads"


def test_slots_from_a_counter_are_no_race(launch):
    out = zeros()
    assert launch("hand_out_slots", 1, 64, out).check == ""
    assert out[0] == 64 and len(set(out[1:51])) == 50


def test_rounding_of_atomic_sums_is_no_race(launch):
    out = zeros(1, numpy.float32)
    assert launch("sum_with_cancellation", 2, 64, out).check == ""
    assert 100 <= out[0] <= 128


def test_contest_of_atomics_runs_and_is_reported(launch):
    out = zeros(64)
    assert launch("claim_by_compare_and_swap", 1, 64, out).check == "its result depends on the order of its atomics"
    assert sorted(out) == list(range(1, 65))


def test_no_thread_gets_a_round_ahead(launch):
    out = zeros(64)
    assert launch("round_without_a_last_barrier", 1, 64, out).check == ""
    assert out.tolist() == [6] * 64


def test_check_leaves_no_trace(launch, running, capfd):
    behind_a_pointer, out = zeros(1), zeros(1)
    running.add_region(behind_a_pointer.ctypes.data, 4)
    row = launch("count_everywhere", 1, 32, numpy.array([behind_a_pointer.ctypes.data]), out)
    running.remove_region(behind_a_pointer.ctypes.data)
    assert (row.check, row.launches, behind_a_pointer[0], out[0]) == ("", 1, 1, 1)
    assert row.seconds > 0 and capfd.readouterr().out == "call 1\n"


def test_unknown_memory_is_written_once_and_reported(launch):
    out = zeros(32)
    assert launch("increment_unknown", 1, 32, out, known=False).check == "thread order not checked: unknown memory"
    assert out.tolist() == [1] * 32


@pytest.mark.parametrize(
    ("how", "kind", "words", "mark"),
    [
        (0, "crash", r"illegal memory access.*thread \(40, 0, 0\) of block \(5, 0, 0\)", None),
        (1, "crash", "overflowed a thread's stack", None),
        (2, "assert", r"failed the assertion `out\[0\] > 0`", "assertion"),
        (3, "crash", "called __trap", "trap"),
        (4, "refused", "inline PTX", "PTX"),
        (5, "refused", "a barrier across blocks", "grid"),
        (6, "refused", "a launch from a kernel", "launch"),
        (7, "refused", "tensor cores", "tensor cores"),
        (8, "refused", "a texture", "texture"),
        (9, "refused", "a surface", "surface"),
        (10, "crash", "shifted an integer by its width", "shift"),
        (11, "spin", "waits in a loop", "spin"),
        (12, "spin", "neither ends nor reaches a barrier", None),
    ],
)
def test_failure_names_the_kernel_and_the_next_launch_works(launch, running, how, kind, words, mark):
    running.set_patience(0.3 if kind == "spin" else 60)
    try:
        with pytest.raises(KernelError, match=rf"kernel fail \({line_of('void fail(')}\).*{words}") as error:
            launch("fail", 8, 64, zeros(), how)
    finally:
        running.set_patience(60)
    assert error.value.kind == kind
    assert mark is None or f"at {line_of(f'// {mark}{chr(10)}')}" in str(error.value)
    launch("fail", 8, 64, zeros(), -1)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="arm64 gives a result, as a GPU does")
def test_division_by_zero(launch):
    with pytest.raises(KernelError, match="divided an integer by zero"):
        launch("fail", 8, 64, zeros(), 13)


def test_implicit_conversion_saturates_or_stops(launch, builder):
    out = zeros()
    if builder.is_clang:
        launch("fail", 8, 64, out, 14)
        assert out[1] == 2**31 - 1
    else:
        with pytest.raises(KernelError, match=rf"at {line_of('// conversion')}.*Install clang"):
            launch("fail", 8, 64, out, 14)


def test_endless_loop_with_barriers_is_named(launch, running, capfd):
    stop, said = zeros(1), ""
    running.set_patience(0.3)
    with ThreadPoolExecutor(1) as pool:
        launched = pool.submit(launch, "barriers_until_told", 1, 2, stop, known=False)
        while not (said := capfd.readouterr().err) and not wait([launched], 0.05).done:
            pass
        stop[0] = 1
    running.set_patience(60)
    assert "kernel barriers_until_told is taking long over one block" in said


def test_blocks_run_on_several_host_threads(launch, running):
    running.set_threads(3)
    assert launch("meet", 3, 1, zeros()).check == "thread order not checked: it waits in a loop"


def test_lanes_that_wait_for_each_other(launch):
    with pytest.raises(KernelError, match="under different masks"):
        launch("crossed_masks", 1, 3, zeros())


def test_bad_launches_by_name(launch, running, capfd):
    assert running.kernel(launch.library, "fail").parameters == [("pointer", 8), ("signed", 4)]
    with pytest.raises(KernelError, match=r"takes arguments of \[8, 4\] bytes, and was given \[8\]"):
        launch("fail", 1, 1, zeros())
    for blocks, threads in (1, 1025), (0, 1), (-1, 1):
        with pytest.raises(KernelError, match="cannot be launched with a grid of"):
            launch("increment", blocks, threads, zeros())
    assert capfd.readouterr().err.count(f"increment ({line_of('void increment(')}) was not run") == 1
    with pytest.raises(KernelError, match="has no kernel absent"):
        launch("absent", 1, 1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_has_its_own_pool_and_counts(launch):
    out = zeros(1 << 20)
    launch("increment", 4096, 256, out)
    if (child := os.fork()) == 0:
        is_right = False
        try:
            is_right = launch("increment", 4096, 256, out).launches == 1 and (out == 2).all()
        finally:
            os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_crash_outside_a_kernel_still_ends_the_process(launch, runtime_library, python):
    program = f"""
import ctypes
from torchport.kernels.cuda_cpp.engine import Engine
Engine({str(runtime_library)!r}).kernel({str(launch.library)!r}, "fail").launch([1], [1], [bytes(8), bytes(4)])
ctypes.string_at(8)
"""
    done = python("-X", "faulthandler", "-c", program)
    assert done.returncode < 0 and "Segmentation fault" in done.stderr and "line 5" in done.stderr
