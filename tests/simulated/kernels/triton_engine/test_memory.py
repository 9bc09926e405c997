"""Loads, stores and atomics, against the same addresses computed element by element."""

import random

import numpy as np
import pytest
import torch

from torchport.compat.private_attributes import plain_mode_base
from torchport.kernels.triton import launching
from torchport.kernels.triton.engine.errors import KernelFault

MASKS = [
    "(i >= 0) & (j >= 0)",
    "j < 5",
    "(p * 4 + i < 9) & (j >= 2)",
    "(i < p) & (j < 8 - q)",
    "(p + i) % 3 != j % 2",
    "i + q >= j",
    "(p != 1) & (j < 7)",
    "(p + i) % 2 == 0",
    "LOADED > 0",
]
ROWS = ["i", "3 - i", "(i * 3 + p) % 4", "(p * 4 + i) % 6", "i * 0"]
MOVE = """
@jit
def kernel(source, target, signs, start, sp, sq, si, sj, tp, tq, ti, tj):
    p, q, i, j = tl.program_id(0), tl.program_id(1), tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    LOADED = tl.load(signs + i * 8 + j)
    value = tl.load(source + start + p * sp + q * sq + ({rows}) * si + j * sj, {load_mask}, -1.0)
    tl.{write}(target + 1 + p * tp + q * tq + i * ti + j * tj, value, {store_mask})
"""


def distinct_strides(rng, sizes):
    strides, reach = [0] * len(sizes), 1
    for axis in rng.sample(range(len(sizes)), len(sizes)):
        strides[axis] = reach + rng.choice((0, 0, 1))
        reach = strides[axis] * sizes[axis]
    return strides


@pytest.mark.parametrize("seed", range(3))
def test_random_strides_and_masks(target, define, monkeypatch, seed):
    rng = random.Random(seed)
    for _ in range(20):
        grid, adds = (rng.choice((1, 3, 7)), rng.choice((1, 2, 3))), rng.random() < 0.3
        texts = {"rows": rng.choice(ROWS), "load_mask": rng.choice(MASKS), "store_mask": rng.choice(MASKS)}
        kernel = define(MOVE.format(write="atomic_add" if adds else "store", **texts))
        reading = [rng.choice((0, 1, 1, 2, 8, 9, 32, -1)) for _ in range(4)]
        writing = [rng.choice((0, 1, 8, 32)) for _ in range(4)] if adds else distinct_strides(rng, (*grid, 4, 8))
        monkeypatch.setattr(launching, "PROGRAMS_AT_ONCE", rng.choice((None, None, 1, 4)))
        p, q, i, j = np.indices((*grid, 4, 8))
        for _ in range(3):
            signs = torch.randn(4, 8)
            names = {"p": p, "q": q, "i": i, "j": j, "LOADED": signs.numpy()[i, j]}
            rows, load_mask, store_mask = (eval(text, names) for text in texts.values())
            read = p * reading[0] + q * reading[1] + rows * reading[2] + j * reading[3]
            start = -int(read[load_mask].min(initial=0))  # the storages end where the masks do
            written = (1 + p * writing[0] + q * writing[1] + i * writing[2] + j * writing[3])[store_mask]
            source = torch.randint(1, 99, (int(read[load_mask].max(initial=0)) + start + 1,)).float()
            wanted = np.zeros(written.max(initial=0) + 1, np.float32)
            values = np.where(load_mask, source.numpy()[np.where(load_mask, read + start, 0)], -1)
            np.add.at(wanted, written, values[store_mask])
            out = torch.zeros(len(wanted), device="cuda")
            kernel[grid](source.cuda(), out, signs.cuda(), start, *reading, *writing)
            assert out.tolist() == wanted.tolist(), (texts, grid, reading, writing)


def test_long_rows_at_odd_addresses(target, define):
    kernel = define("""
        @jit
        def kernel(x, out, order):
            row, at = tl.load(order + tl.program_id(0)), tl.arange(0, 2048)
            tl.store(out + row * 1501 + at, tl.load(x + row * 1501 + at, at < 1501) + 1, at < 1501)
    """)
    x, out = torch.randn(6, 1501, device="cuda"), torch.zeros(6, 1501, device="cuda")
    kernel[4,](x, out, torch.tensor([5, 0, 3, 2], device="cuda"))
    assert torch.equal(out, (x + 1) * torch.tensor([1, 0, 1, 1, 0, 1], device="cuda")[:, None])


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("tl.store(x + at, tl.load(x + at + 1))", "reads element 8 "),
        ("tl.store(x + at, tl.load(x + at - 1, at < 4))", "reads element -1 "),
        ("tl.store(x + at, tl.load(x + at * at))", "reads element 49 "),
        ("tl.store(x + at, tl.load(x + 2 * at, tl.load(x + at) == 0))", "reads element 14 "),
        ("tl.store(x, tl.load(x + 8))", "reads element 8 "),
        ("tl.store(x + at + 1, 1)", "writes element 8 "),
        ("tl.store(x + at * at, 1, at < 4)", "writes element 9 "),
        ("tl.atomic_add(x + 8, 1)", "writes element 8 "),
        ("tl.atomic_max(x - at, 1)", "updates element -7 "),
    ],
)
def test_an_access_outside_the_storage_stops_at_its_line(target, define, line, problem):
    kernel = define(f"@jit\ndef kernel(x):\n    at = tl.arange(0, 8)\n    {line}")
    x = torch.zeros(8, dtype=torch.int32, device="cuda")
    with pytest.raises(KernelFault, match=f"{problem}of the storage of `x`, which has 8 .*kernel .*>:4: `tl"):
        kernel[1,](x)
    assert not x.any()


def test_pointers_into_two_tensors(target, define):
    kernel = define("""
        @jit
        def kernel(a, b, c):
            at = tl.arange(0, 4)
            mixed = tl.where(at % 2 == 0, a + at, b + at)
            either = a if tl.program_id(0) == 0 else b
            tl.store(c + tl.program_id(0) * 4 + at, tl.load(mixed) + tl.load(either + 4))
            tl.store(either + 5, tl.atomic_add(either + 6, 1))
    """)
    a, b, c = torch.arange(7.0).cuda(), torch.arange(10.0, 17).cuda(), torch.zeros(2, 4).cuda()
    kernel[2,](a, b, c)
    assert c.tolist() == [[4, 15, 6, 17], [14, 25, 16, 27]]
    assert (a[5:].tolist(), b[5:].tolist()) == ([6, 7], [16, 17])


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("name", "update"), [("add", sum), ("max", max), ("min", min), ("xchg", lambda pair: pair[1])])
def test_atomics_take_turns(target, define, dtype, name, update):
    kernel = define(f"""
        @jit
        def kernel(cells, values, seen):
            at = tl.program_id(0) * 4 + tl.arange(0, 4)
            tl.store(seen + at, tl.atomic_{name}(cells + at % 3, tl.load(values + at), at != 5), at != 5)
    """)
    wanted, values, seen = [2, -1, 0], [3, -4, 1, 5, -9, 2, -6, 5], [0] * 8
    tensors = [torch.tensor(each, dtype=dtype, device="cuda") for each in (wanted, values, seen)]
    kernel[2,](*tensors)
    for lane in (0, 1, 2, 3, 4, 6, 7):
        seen[lane], wanted[lane % 3] = wanted[lane % 3], update((wanted[lane % 3], values[lane]))
    assert (tensors[0].tolist(), tensors[2].tolist()) == (wanted, seen)


class LargestTensor(plain_mode_base()):
    """Counts a view as if it were copied. The arguments themselves are left out."""

    def __init__(self, *arguments):
        super().__init__()
        self.elements, self._sizes = 0, {each.numel() for each in arguments}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.numel() not in self._sizes:
            self.elements = max(self.elements, result.numel())
        return result


def test_a_gather_makes_no_view_larger_than_the_storage(target, define):
    kernel = define("""
        @jit
        def kernel(x, starts, out):
            at = tl.arange(0, 64)
            tl.store(out + tl.program_id(0) * 64 + at, tl.load(x + tl.load(starts + tl.program_id(0)) + at))
    """)
    x, out = torch.arange(5000.0, device="cuda"), torch.zeros(3, 64, device="cuda")
    with LargestTensor() as largest:
        kernel[3,](x, torch.tensor([4001, 7, 2050], device="cuda"), out)
    assert out[:, 63].tolist() == [4064, 70, 2113] and 0 < largest.elements <= 5000


def test_memory_is_bounded_even_if_only_late_programs_have_large_blocks(target, define, monkeypatch):
    kernel = define("""
        @jit
        def kernel(out):
            me = tl.program_id(0)
            if me < 700:
                return
            tl.store(out + me, tl.sum(tl.full([256], 1.0, tl.float32) * me + tl.arange(0, 256)))
    """)
    monkeypatch.setattr(launching, "_BUDGETS", dict.fromkeys(launching._BUDGETS, 4096 // torch.get_num_threads()))
    out = torch.zeros(1500, device="cuda")
    with LargestTensor(out) as largest:
        kernel[1500,](out)
    assert out[699:].tolist() == [0, *(256 * me + 32640 for me in range(700, 1500))]
    assert 0 < largest.elements <= 2 * 4096


def test_memory_is_bounded_for_programs_that_take_a_lock(target, define, monkeypatch):
    kernel = define("""
        @jit
        def kernel(lock, out):
            at = tl.arange(0, 256)
            mine = at.to(tl.float32) * tl.program_id(0)
            while tl.atomic_cas(lock, 0, 1) == 1:
                pass
            tl.store(out + at, tl.load(out + at) + mine)
            tl.atomic_xchg(lock, 0)
    """)
    monkeypatch.setattr(launching, "_BUDGETS", dict.fromkeys(launching._BUDGETS, 1024 // torch.get_num_threads()))
    out = torch.zeros(256, device="cuda")
    with LargestTensor(out) as largest:
        kernel[24,](torch.zeros(1, dtype=torch.int32, device="cuda"), out)
    assert out.tolist() == [at * sum(range(24)) for at in range(256)]
    assert 0 < largest.elements <= 12 * 256
