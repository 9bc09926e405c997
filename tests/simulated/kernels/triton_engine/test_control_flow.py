"""Programs that take different paths, wait for each other, or reach a line that cannot run."""

import pytest
import torch

from torchport.core.errors import NotPortableError
from torchport.kernels.triton import launching
from torchport.kernels.triton.engine.errors import CompilationError, CompileTimeAssertionFailure, KernelFault


def results(kernel, programs, size=None):
    out = torch.zeros(size or programs, dtype=torch.int64, device="cuda")
    kernel[programs,](out)
    return out.tolist()


@pytest.mark.parametrize("at_once", [None, 1, 3])
@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("for i in range(me, -1, -2): v += i", lambda me: sum(range(me, -1, -2))),
        ("for i in range(0, 9, me + 1): v += i", lambda me: sum(range(0, 9, me + 1))),
        ("for i in range(2147483640, 2147483647, 5): v += 1", lambda me: 2),
        ("for i in tl.static_range(3):\n        if me > i: v += i + 1", lambda me: sum(range(min(me, 3) + 1))),
        ("v = tl.load(out + me) + me if me < 4 else tl.load(out + me - 4) * 0", lambda me: me * (me < 4)),
        ("v = [me if me % 2 else k for k in (7, 8)][1]", lambda me: me if me % 2 else 8),
        ("v = (me > 1 and not me > 5) or me == 9", lambda me: int(1 < me <= 5 or me == 9)),
        ("v, w = pair(me)\n    v += w", lambda me: 3 if me < 5 else 3 * me),
        ("if me < 3: w = at\n    else: w = at * me\n    v = tl.sum(w)", lambda me: 6 * me if me > 2 else 6),
        ("if me < 3: w = at < me\n    else: w = at > 0\n    v = tl.sum(w)", lambda me: min(me, 3)),
    ],
)
def test_each_program_takes_its_own_path(target, define, monkeypatch, at_once, body, wanted):
    monkeypatch.setattr(launching, "PROGRAMS_AT_ONCE", at_once)
    kernel = define(f"""
@jit
def pair(me, first=1):
    if me < 5:
        return first, 2
    return me, 2 * me

@jit
def kernel(out):
    me, v, at = tl.program_id(0), 0, tl.arange(0, 4)
    {body}
    tl.store(out + 20 + me, v)
""")
    assert results(kernel, 20, 40)[20:] == [wanted(me) for me in range(20)]


def test_programs_wait_at_a_barrier(target, define):
    kernel = define("""
        @jit
        def kernel(out):
            tl.atomic_add(out, 1)
            while tl.load(out, volatile=True) < tl.num_programs(0):
                pass
            tl.store(out + 1 + tl.program_id(0), tl.load(out))
    """)
    assert results(kernel, 100, 101) == [100] * 101


def test_a_lock_that_a_helper_takes(target, define):
    kernel = define("""
        @jit
        def acquire(lock):
            while tl.atomic_cas(lock, 0, 1) == 1:
                pass

        @jit
        def kernel(out):
            acquire(out)
            tl.store(out + 1, tl.load(out + 1) + tl.program_id(0))
            tl.atomic_xchg(out, 0)
    """)
    assert results(kernel, 10, 2) == [0, 45]


def test_a_loop_that_tries_a_lock_through_a_helper(target, define):
    kernel = define("""
        @jit
        def is_taken(lock):
            return tl.atomic_cas(lock, 0, 1) == 1

        @jit
        def kernel(out):
            tries = 0
            while is_taken(out) and tries < 100:
                tries += 1
            tl.store(out + 1, tl.load(out + 1) + tl.program_id(0))
            tl.atomic_xchg(out, 0)
    """)
    assert results(kernel, 10, 2) == [0, 45]


def test_a_program_waits_for_the_next_one(target, define):
    kernel = define("""
        @jit
        def kernel(out):
            me, after = tl.program_id(0), tl.zeros([], tl.int64)
            if me % 3 < 2:
                while after == 0:
                    after = tl.load(out + me + 1, volatile=True)
            tl.store(out + me, after + 1)
    """)
    assert results(kernel, 1200) == [3, 2, 1] * 400


def test_a_queue_of_work_is_no_deadlock(target, define):
    kernel = define("""
        @jit
        def kernel(out):
            job = tl.atomic_add(out, 1)
            while job < 500:
                tl.atomic_add(out + 1, job)
                job = tl.atomic_add(out, 1)
    """)
    assert results(kernel, 2) == [502, sum(range(500))]


@pytest.mark.parametrize(
    ("line", "error", "problem"),
    [
        ("while tl.atomic_add(out, 0) == 0: pass", NotPortableError, "programs wait in a loop"),
        ("tl.inline_asm_elementwise('nop;', '=r', [], tl.int32, True, 1)", NotPortableError, "inline assembly"),
        ("tl.load(tl.load(out).to(tl.pointer_type(tl.int8)))", NotPortableError, "raw address"),
        ("out.to(tl.int64)", NotPortableError, "raw address"),
        ("libdevice.add_rz(1.0, 2.0)", NotPortableError, "`libdevice.add_rz` is not covered"),
        ("tl.zeros([2], tl.float8e4b15)", NotPortableError, "fp8e4b15 is not covered"),
        ("for i in range(0, 2, tl.program_id(0)): pass", KernelFault, "never ends"),
        ("tl.static_assert(1 > 2, 'no room')", CompileTimeAssertionFailure, "no room"),
        ("assert False", CompileTimeAssertionFailure, "an assertion fails"),
        ("tl.arange(0, 3)", CompilationError, "power of 2"),
        ("tl.arange(0, 1 << 21)", CompilationError, "more than 1048576 elements"),
        ("tl.arange(0, 2) + tl.arange(0, 4)", CompilationError, "does not broadcast"),
        ("tl.arange(0, 2)[0]", CompilationError, "only with `:` and `None`"),
        ("if tl.arange(0, 2) > 0: pass", CompilationError, "must be a scalar"),
        ("for i in range(2): break", CompilationError, "cannot hold this `break`"),
        ("out * 2", CompilationError, "cannot combine"),
        ("undefined + 1", CompilationError, "NameError: name 'undefined'"),
    ],
)
def test_a_line_that_cannot_run_is_named(target, define, line, error, problem):
    kernel = define(f"@jit\ndef helper(out):\n    {line}\n@jit\ndef kernel(out):\n    helper(out)")
    with pytest.raises(error, match=f"{problem}.*, in the Triton kernel kernel .at <kernels .*>:3: `"):
        results(kernel, 2)


def test_a_branch_that_constants_rule_out_may_hold_anything(target, define):
    kernel = define("""
        @jit
        def kernel(out, FAST: tl.constexpr = False):
            if FAST:
                with tl.async_task([0]):
                    tl.unknown()
            tl.store(out, 1)
    """)
    assert results(kernel, 1) == [1]


def test_assertions_on_values_are_checked_only_for_debugging(target, define, monkeypatch):
    source = "@jit\ndef kernel(out):\n    tl.device_assert(tl.program_id(0) < 1, 'one only')"
    assert results(define(source), 2) == [0, 0]
    monkeypatch.setenv("TRITON_DEBUG", "1")
    with pytest.raises(KernelFault, match="one only"):
        results(define(source), 2)


def test_printing_happens_at_every_launch(target, define, capsys):
    kernel = define("@jit\ndef kernel(out):\n    tl.static_print('once')\n    print('half', tl.program_id(0) / 2)")
    for _ in range(3):
        results(kernel, 2)
    assert capsys.readouterr().out == "once\n" + "pid (0, 0, 0) idx () half 0.0\npid (1, 0, 0) idx () half 0.5\n" * 3
