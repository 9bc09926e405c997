"""A replayed launch must do what an interpreted one does. Random kernels are compared with numpy."""

import random
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from torchport.kernels.triton import launching
from torchport.kernels.triton.engine.constants import constexpr
from torchport.kernels.triton.engine.errors import CompilationError
from torchport.kernels.triton.functions import Function

ROW = 24  # each program has a row of its own in every tensor, so that there is no race


def random_lines(rng, depth=0):
    def address():
        return f"{rng.choice('abc')} + me * {ROW} + {rng.choice(('at', 'at', 'at + 3', '2 * at', '7 - at'))}"

    def mask():
        return rng.choice(("at < 6", "at < 6", "at < 6", "at < 8", "at >= 1", "at <= me"))

    def value(levels):
        if levels == 0:
            return rng.choice((*"xyz", f"tl.load({address()}, {mask()}, {rng.choice((0.0, 2.0))})"))
        forms = ("({} + {})", "({} - {})", "tl.where(at < 3, {}, {})", "({} * 0.5)", "(-{})", "tl.maximum({}, {})")
        forms += ("({} - tl.max({}, 0))", "({} if me % 2 == 0 else {})")
        return rng.choice(forms).format(value(rng.randrange(levels)), value(rng.randrange(levels)))

    for _ in range(rng.randint(2, 3) if depth else 7):
        kind = rng.random()
        if kind < 0.4:
            yield f"{rng.choice('xyz')} = {value(rng.randrange(3))}"
        elif kind < 0.8 or depth == 2:
            yield f"tl.store({address()}, {value(rng.randrange(4))}, {mask()})"
        else:
            heads = rng.choice((["if me % 3 == 1:", "else:"], ["if me > 2:"], ["for _ in range(me % 3):"]))
            for head in heads:
                yield from (head, *(f"    {line}" for line in random_lines(rng, depth + 1)))
            if heads[0] == "if me > 2:" and not depth and rng.random() < 0.3:
                yield "    return"


def numpy_language(memory, program):
    def store(addresses, values, mask):
        memory[addresses[mask]] = values[mask]

    return SimpleNamespace(
        program_id=lambda axis: program,
        load=lambda addresses, mask, other: np.where(mask, memory[addresses], other),
        store=store,
        **{name: getattr(np, name) for name in ("arange", "max", "maximum", "where")},
    )


@pytest.mark.parametrize("seed", range(2))
def test_random_kernels(target, define, seed):
    rng = random.Random(seed)
    for _ in range(20):
        lines = ["me, at = tl.program_id(0), tl.arange(0, 8)", f"x = y = z = tl.load(a + me * {ROW} + at, at < 6, 1.0)"]
        source = "def kernel(a, b, c):\n    " + "\n    ".join((*lines, *random_lines(rng)))
        kernel, programs = define(f"@jit\n{source}"), rng.choice((1, 2, 5))
        chosen = rng.choice(((0, 1, 2), (0, 0, 1), (0, 1, 0)))
        is_one_storage = rng.random() < 0.3
        for _ in range(3):
            given = torch.randint(-9, 9, (3, programs * ROW)).float()
            wanted = given.numpy().flatten()
            tensors = given.cuda() if is_one_storage else [each.cuda() for each in given]
            kernel[programs,](*(tensors[each] for each in chosen))
            for program in range(programs):
                exec(source, names := {"tl": numpy_language(wanted, program)})
                names["kernel"](*(each * programs * ROW for each in chosen))
            assert torch.cat(list(tensors)).tolist() == wanted.tolist(), source


SCALE = """
@jit
def kernel(x, out, factor, SHIFT: tl.constexpr):
    at = tl.arange(0, 2)
    tl.store(out + at, tl.load(x + at) * factor + SHIFT)
"""


@pytest.fixture
def interpretations(monkeypatch):
    calls, run = [], Function.run
    monkeypatch.setattr(Function, "run", lambda *args: calls.append(1) or run(*args))
    return calls


def test_the_third_equal_launch_runs_no_line_of_the_kernel(target, define, interpretations):
    kernel = define(SCALE)
    for first in range(5):
        out = torch.zeros(2, device="cuda")
        kernel[1,](torch.tensor([first, 1.0], device="cuda"), out, 2.0, 1)
        assert out.tolist() == [2 * first + 1, 3]
    assert len(interpretations) == 2


def test_launches_that_differ_are_told_apart(target, define):
    kernel, x = define(SCALE), torch.tensor([100, 2, 3], dtype=torch.int8, device="cuda")
    for _ in range(3):
        for source, factor, shift, wanted in (
            (x, 2, 100, [300, 104]),
            (x, 1, 100, [-56, 102]),
            (x, True, 100, [-56, 102]),
            (x, True, 100.0, [200, 102]),
            (x[1:], 1, 100, [102, 103]),
            (x.float(), 0.0, -0.0, [0.0, 0.0]),
            (x.float(), -0.0, -0.0, [-0.0, -0.0]),
        ):
            out = torch.ones(2, device="cuda")
            kernel[1,](source, out, factor, shift)
            assert repr(out.tolist()) == repr(list(map(float, wanted)))


def test_a_launch_that_a_table_steers_follows_the_table(target, define, interpretations):
    kernel = define("""
        @jit
        def kernel(x, places, out):
            tl.store(out + tl.program_id(0), tl.load(x + tl.load(places + tl.program_id(0))))
    """)
    x = torch.arange(10.0, device="cuda")
    for places in [[1, 2]] * 5 + [[7, 0], [1, 2], [3, 3]]:
        out = torch.zeros(2, device="cuda")
        kernel[2,](x, torch.tensor(places, device="cuda"), out)
        assert out.tolist() == places
    assert len(interpretations) == 5


def test_a_table_that_the_kernel_writes_is_read_again(target, define):
    kernel = define("""
        @jit
        def kernel(x, place, found, out):
            tl.store(out, tl.load(x + tl.load(place)))
            tl.store(place + tl.arange(0, 1), tl.load(found + tl.arange(0, 1)))
            tl.store(out + 1, tl.load(x + tl.load(place)))
    """)
    for found in range(6):
        out = torch.zeros(2, device="cuda")
        kernel[1,](torch.arange(10.0).cuda(), torch.tensor([9]).cuda(), torch.tensor([found]).cuda(), out)
        assert out.tolist() == [9, found]


def test_old_replays_are_dropped(target, define, monkeypatch, interpretations):
    monkeypatch.setattr(launching, "_MOST_REPLAYS", 2)
    kernel, x = define(SCALE), torch.ones(2, device="cuda")
    for factor in (1, 1, 1, 2, 3, 1):
        kernel[1,](x, x, factor, 0)
    assert len(interpretations) == 5


def test_launches_are_told_apart_by_which_argument_equals_one(target, define):
    """Such an argument is a constant, so a matrix and its transpose have the same numbers and the same constants."""
    kernel = define("""
        @jit
        def kernel(x, out, row_stride, column_stride):
            at = tl.arange(0, 4)
            tl.store(out + at, tl.load(x + at // 2 * row_stride + at % 2 * column_stride))
    """)
    square, out = torch.arange(4.0, device="cuda").view(2, 2), torch.zeros(2, 2, device="cuda")
    for x in [square] * 3 + [square.T] * 3:
        kernel[1,](x, out, *x.stride())
        assert out.tolist() == x.tolist()


@pytest.mark.parametrize("value", ["SCALE", "helper()"])
def test_a_changed_global_is_refused_as_in_triton(target, define, value):
    kernel = define(f"""
        SCALE = tl.constexpr(2)
        @jit
        def helper():
            return SCALE
        @jit
        def kernel(out):
            tl.store(out, {value})
    """)
    out = torch.zeros(1, device="cuda")
    for _ in range(3):
        kernel.fn.__globals__["SCALE"] = constexpr(2)
        kernel[1,](out)
    assert out.item() == 2
    kernel.fn.__globals__["SCALE"] = constexpr(3)
    with pytest.raises(CompilationError, match="`SCALE` has changed from 2 to 3"):
        kernel[1,](out)


def test_a_replay_keeps_no_argument_alive(target, define):
    kernel, storages = define(SCALE), []
    for _ in range(3):
        x = torch.ones(2, device="cuda")
        kernel[1,](x, x, 2.0, 0)
        storages.append(weakref.ref(x.untyped_storage()))
    assert storages[-1]() is not None
    del x
    assert [each() for each in storages] == [None] * 3


def test_a_stored_half_of_a_reduction(target, evaluate):
    assert evaluate("tl.reduce(x + y, 0, lambda a, b: a, True)", torch.tensor([1.0, 5.0]), size=1) == [2]
