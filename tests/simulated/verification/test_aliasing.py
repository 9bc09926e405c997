"""Results with the right values in the wrong memory, and ties in the wrong order."""

import itertools

import pytest
import torch
from broken_kernels import altered, kernel
from verified_programs import findings_of, rand, reproduced_finding

aten = torch.ops.aten


def own_input():
    return kernel(aten.roll.default, lambda x, shifts, dims=(): x.view_as(x))


def twice():
    return kernel(aten.aminmax.default, lambda x, **_: (x.cpu().amax(0).to("mps"),) * 2)


def copied_view():
    return kernel(aten.unfold.default, lambda x, *given: x.cpu().unfold(*given).contiguous().to("mps"))


def moved():
    return kernel(aten.neg_.default, lambda x: x.set_((-x.cpu()).to("mps")))


def pooled(count):
    turns, buffers = itertools.count(), {}

    def cosine(x):
        buffer = buffers.setdefault((next(turns) % count, x.shape, x.dtype), torch.empty_like(x))
        return buffer.copy_(x.cpu().cos()).view_as(x)

    return kernel(aten.cos.default, cosine)


def scratch():
    last = []

    def cosine(x):
        last[:] = [x.cpu().cos().to("mps"), *(each.zero_() for each in last[:1])]
        return last[0]

    return kernel(aten.cos.default, cosine)


def cosines(count):
    return lambda: [(rand(9) + n).cos() for n in range(count)]


WRONG = {
    "its input": (own_input, lambda: rand(9).roll(0, 0), "aliasing", "with `self`"),
    "another result": (twice, lambda: rand(1, 9).aminmax(dim=0), "aliasing", "with result 0"),
    "itself": (
        lambda: kernel(aten.repeat.default, lambda x, counts: x.clone().expand(counts[0], -1)),
        lambda: rand(1, 9).repeat(3, 1),
        "aliasing",
        "elements overlap",
    ),
    "a copy for a view": (copied_view, lambda: rand(9).unfold(0, 3, 3), "aliasing", "should be a view"),
    "in place, elsewhere": (moved, lambda: rand(9).neg_(), "aliasing", "views miss the write"),
    "one buffer": (lambda: pooled(1), cosines(2), "overwritten", "lies in the memory"),
    "a ring of buffers": (lambda: pooled(3), cosines(4), "overwritten", "lies in the memory"),
    "scratch": (scratch, cosines(2), "overwritten", "changed an earlier"),
}


@pytest.mark.parametrize("name", WRONG)
def test_wrong_memory_is_found(name):
    broken, program, kind, words = WRONG[name]
    finding = reproduced_finding(broken(), program)
    assert finding.kind == kind and words in finding.message


def zero_the_roll():
    (x := rand(9)).roll(0, 0).zero_()
    return x


def zero_the_view():
    (x := rand(9)).unfold(0, 3, 3)[1].zero_()
    return x


def negate_a_part():
    (x := rand(9))[2:5].neg_()
    return x


@pytest.mark.parametrize(
    "broken, program, cure",
    [
        (own_input, zero_the_roll, "copies of its results"),
        (copied_view, zero_the_view, "other ops on the device"),
        (moved, negate_a_part, ""),
        (lambda: pooled(1), lambda: torch.stack(cosines(3)()), ""),
        (scratch, lambda: torch.stack(cosines(3)()), ""),
    ],
)
def test_wrong_memory_is_healed(broken, program, cure):
    right, results = program().cpu(), []
    with broken():
        (finding,) = findings_of(lambda: results.append(program().cpu()), heal=True)
    assert finding.healed and cure in finding.cure
    torch.testing.assert_close(results[0], right)


def test_an_earlier_result_that_is_lost_is_not_called_healed():
    with pooled(3):
        (finding,) = findings_of(cosines(4), heal=True)
    assert finding.healed is False


def test_an_out_argument_is_judged_and_not_what_the_kernel_returns():
    with kernel(aten.cos.out, lambda x, *, out: x.cpu().cos().to("mps")):
        (finding,) = findings_of(lambda: torch.cos(rand(20), out=rand(20)))
    assert finding.kind == "unwritten"


def test_results_cut_from_one_allocation_and_memory_that_is_used_again_are_right():
    def interleaved(x, **options):
        return torch.stack(x.cpu().aminmax(**options), -1).to("mps").unbind(-1)

    def program():
        rand(4, 9).aminmax(dim=0)
        for _ in range(5):
            kept = rand(9).cos()
            kept.data.mul_(2), rand(9).cos()

    with kernel(aten.aminmax.default, interleaved):
        assert findings_of(program) == []


def ties():
    return torch.tensor([2.0, 1.0, 2.0, 1.0], device="mps")


def unstable(result, source, *_):
    order = (source.cpu().double() - 1e-12 * torch.arange(len(source))).argsort()
    return result[0], order


def last(result, source, *_):
    value = source.cpu()[result[1] if isinstance(result, tuple) else result]
    index = (source.cpu() == value).nonzero()[-1, 0]
    return (value, index) if isinstance(result, tuple) else index


@pytest.mark.parametrize(
    "op, alter, program",
    [
        (aten.sort.stable, unstable, lambda: ties().sort(stable=True)),
        (aten.argmax.default, last, lambda: ties().argmax()),
        (aten.argmin.default, last, lambda: ties().argmin(0)),
        (aten.max.dim, last, lambda: ties().max(0)),
        (aten.min.dim, last, lambda: ties().min(0)),
    ],
)
def test_ties_that_torch_documents(op, alter, program):
    finding = reproduced_finding(altered(op, alter), program)
    assert (finding.kind, finding.trigger) == ("tie-order", "only when values are equal")
