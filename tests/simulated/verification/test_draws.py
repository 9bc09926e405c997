"""Faults of random ops that no single small draw shows."""

import itertools
import threading

import pytest
import torch
import torch.nn.functional as F
from broken_kernels import altered, kernel
from torch.utils.checkpoint import checkpoint
from verified_programs import findings_of, rand, reproduced_finding

import torchport
from torchport.gpus.random import host_generator
from torchport.verification.checking import random_ops, reference
from torchport.verification.checking.calls import Call, op_of
from torchport.verification.checking.history import History
from torchport.verification.sampling.turns import Sampler
from torchport.verification.watching import budget

aten = torch.ops.aten
MPS = torch.device("mps")


def normal(draw):
    """A kernel that fills a tensor with `draw(shape, generator)`, from a generator that follows the device's."""

    def fill(x, mean=0.0, std=1.0, *, generator=None):
        return x.copy_(draw(x.shape, host_generator(MPS, generator)) * std + mean)

    return kernel(aten.normal_.default, fill)


def sampler(choose):
    def sample(weights, count, replacement=False, *, generator=None):
        return choose(weights.cpu(), count, host_generator(MPS, generator)).to("mps")

    return kernel(aten.multinomial.default, sample)


def randn(shape, generator):
    return torch.randn(shape, generator=generator)


def fixed(shape, _):
    return randn(shape, torch.Generator().manual_seed(1))


def noise(*shape, calls=1):
    return lambda: [torch.empty(shape, device="mps").normal_() for _ in range(calls)]


def tokens(calls):
    weights = torch.linspace(0, 20, 50, device="mps").softmax(0)
    return lambda: [torch.multinomial(weights, 1) for _ in range(calls)]


def same_mask(x, p=0.5, *, generator=None):
    return x.copy_(torch.rand(x.shape[1:], generator=host_generator(MPS, generator)) < p)


WRONG = {
    "same noise": (lambda: normal(fixed), noise(100, calls=2), "same noise"),
    "same number": (lambda: normal(fixed), noise(1, calls=6), "same noise"),
    "same noise, rescaled": (
        lambda: normal(fixed),
        lambda: [torch.empty(64, device="mps").normal_(n, n) for n in (1, 2)],
        "same noise",
    ),
    "equal rows": (lambda: normal(lambda shape, g: randn(shape[1:], g).expand(shape)), noise(4, 16), "dimension 0"),
    "equal columns": (
        lambda: normal(lambda shape, g: randn((shape[0], 1), g).expand(shape)),
        noise(16, 4),
        "dimension 1",
    ),
    "a period": (
        lambda: normal(lambda shape, g: randn(256, g).repeat(9)[: shape[0]]),
        noise(1000),
        "after 256 elements",
    ),
    "one mask for a batch": (
        lambda: kernel(aten.bernoulli_.float, same_mask),
        lambda: torch.empty(8, 64, device="mps").bernoulli_(0.7),
        "repeat another",
    ),
    "unseeded": (
        lambda: normal(lambda shape, _: randn(shape, torch.Generator().manual_seed(torch.Generator().seed()))),
        lambda: [(torch.manual_seed(3), noise(20)()) for _ in range(2)],
        "seed does not repeat",
    ),
    "a little too wide": (lambda: normal(lambda *given: randn(*given) * 1.3), noise(64, calls=30), "outermost"),
    "sorted": (lambda: normal(lambda *given: randn(*given).sort()[0]), noise(99), "between neighbours"),
    "weights ignored": (
        lambda: sampler(lambda weights, count, g: torch.multinomial(weights * 0 + 1, count, generator=g)),
        tokens(40),
        "lowest",
    ),
    "always the likeliest": (
        lambda: sampler(lambda weights, count, g: weights.topk(count).indices),
        tokens(50),
        "",
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_faulty_generator_is_found(name):
    broken, program, words = WRONG[name]
    torch.manual_seed(0)
    finding = reproduced_finding(broken(), program)
    assert finding.kind == "random" and words in finding.message


@pytest.mark.parametrize("faulty_calls, calls, is_found", [(999, 3, True), (3, 3, False)])
def test_half_the_evidence_is_enough_if_the_fault_repeats(faulty_calls, calls, is_found):
    count = itertools.count()

    def choose(weights, _, generator):
        return torch.multinomial(weights * 0 + 1 if next(count) < faulty_calls else weights, 1, generator=generator)

    torch.manual_seed(0)
    with sampler(choose):
        assert bool(findings_of(tokens(calls))) == is_found


def test_a_small_draw_is_checked_also_when_sampling_passes_it_over(monkeypatch):
    monkeypatch.setitem(budget.OPENING_SECONDS, "small", 1e9)
    monkeypatch.setattr(Sampler, "choose", lambda *_: None)
    calls = itertools.count(1)

    def choose(weights, count, generator):
        return weights.argmin(-1, True) if next(calls) == 40 else torch.multinomial(weights, 1, generator=generator)

    weights = torch.arange(9.0, device="mps")
    with sampler(choose), torchport.verify(quiet=True) as verification:
        for _ in range(45):
            torch.multinomial(weights, 1)
    assert [finding.message for finding in verification.findings] == ["it chose a category whose probability is zero"]


def test_repeated_noise_is_healed_and_pooled_evidence_comes_too_late_for_that():
    drawn = []
    with normal(fixed):
        (finding,) = findings_of(lambda: drawn.extend(noise(50, calls=3)()), heal=True)
    assert finding.healed and len(torch.stack(drawn).cpu().unique(dim=0)) == 3
    with WRONG["weights ignored"][0]():
        (finding,) = findings_of(lambda: drawn.extend(tokens(50)()), heal=True)
    assert finding.healed is False and torch.cat(drawn[-20:]).float().mean() > 44  # the later ones are cured


def reseeded():
    for length in range(20):
        torch.manual_seed(0)
        torch.rand(1 + length % 3, device="mps"), torch.randn(200, device="mps")


def checkpointed():
    x = rand(8, 32).requires_grad_()
    for _ in range(3):
        checkpoint(lambda each: F.dropout(each, 0.3) * torch.rand_like(each), x, use_reentrant=False).sum().backward()


def twins():
    for generator in [torch.Generator("mps").manual_seed(5) for _ in range(2)] * 10:
        torch.randn(64, device="mps", generator=generator)


def degenerate():
    for _ in range(6):
        torch.zeros(40, 40, device="mps").bernoulli_(0.999), F.dropout(rand(9, 9), 0.001)
        torch.multinomial(torch.eye(20, device="mps"), 1), torch.randint(3, 4, (99,), device="mps")
        torch.normal(rand(9, 9), 0.0), torch.randperm(2, device="mps")
        torch.empty(99, dtype=torch.bfloat16, device="mps").normal_(1000, 1).uniform_(100, 101)


def every_distribution():
    rates = rand(300).abs() + 0.2
    for _ in range(3):
        x = torch.empty(300, device="mps")
        x.exponential_(3), x.uniform_(-2, 5), x.random_(7), x.bernoulli_(rates / 9), torch.randperm(70, device="mps")
        torch.normal(rates, rates), torch.multinomial(rates, 200, True), torch.multinomial(rates.view(30, 10), 4)
        torch.randn(99, dtype=torch.cfloat, device="mps"), torch.bernoulli(rates / 9)


def chances_from_the_same_seed():
    torch.manual_seed(0)
    chances = torch.rand(2000, device="mps")
    torch.manual_seed(0)
    torch.bernoulli(chances)


def overflowing_weights():
    torch.multinomial(torch.full((300, 300), 500.0, dtype=torch.float16, device="mps"), 1)


@pytest.mark.parametrize(
    "program",
    [reseeded, checkpointed, twins, degenerate, every_distribution, chances_from_the_same_seed, overflowing_weights],
)
def test_right_draws_that_look_wrong(program):
    assert findings_of(program) == []


@pytest.mark.parametrize("columns, is_wrong", [(1, False), (2000, True)])
def test_a_custom_op_may_draw_one_number_for_a_row(columns, is_wrong):
    def scaled(x):
        return x * torch.rand(2, columns, device=x.device) * (3 if x.is_mps else 1) ** is_wrong

    with torch.library._scoped_library("draws", "FRAGMENT") as library:
        library.define(f"scaled{columns}(Tensor x) -> Tensor", tags=[torch.Tag.nondeterministic_seeded])
        library.impl(f"scaled{columns}", scaled, "CompositeExplicitAutograd")
        op = getattr(torch.ops.draws, f"scaled{columns}")
        assert bool(findings_of(lambda: [op(torch.ones(2, 2000, device="mps")) for _ in range(2)])) == is_wrong


@pytest.mark.parametrize("seed", [0, 1])
def test_a_fallback_to_the_cpu_does_not_draw_the_checks_own_numbers(seed):
    def coins(x, p=0.5, *, generator=None):
        return x.copy_(torch.rand(x.shape, dtype=torch.float64) < p)

    def program():
        torch.manual_seed(seed), torch.poisson(torch.full((30000,), 300.0, device="mps"))
        torch.manual_seed(seed), torch.empty(3000, device="mps").bernoulli_(0.5)

    with altered(aten.poisson.default, lambda result, *_: result), kernel(aten.bernoulli_.float, coins):
        assert findings_of(program) == []


@pytest.mark.parametrize("device, misses, is_wrong", [("cuda", 1, False), ("cuda", 9, True), ("mps", 1, True)])
def test_cuda_may_miss_a_certain_outcome_now_and_then(device, misses, is_wrong):
    call, drawn = Call.bind(op_of(aten.bernoulli_.float), (torch.ones(99), 1.0), {}), torch.ones(99)
    drawn[:misses] = 0
    assert bool(random_ops.impossibility(call, torch.device(device), [drawn], [torch.ones(99)])) == is_wrong


def test_a_state_says_nothing_about_the_draw_once_two_threads_draw():
    history, source = History(), random_ops.Source(b"", has_moved=True, is_given=False, is_repeatable=True)
    assert history.note_source(source).is_repeatable
    other = threading.Thread(target=history.note_source, args=[source])
    other.start(), other.join()
    assert not history.note_source(source).is_repeatable


def test_a_check_does_not_borrow_the_generator_that_other_threads_draw_from(monkeypatch):
    def program():
        torch.rand(9, device="mps"), torch.randn(9, device="mps"), torch.randperm(9, device="mps")
        torch.randint(9, (9,), device="mps"), torch.randint(3, 9, (9,), device="mps")
        torch.native_dropout(rand(99), 0.3, True), F.scaled_dot_product_attention(*[rand(1, 2, 8, 8)] * 3)

    monkeypatch.delattr(reference, "drawing_from")
    assert findings_of(program) == []


def test_examining_a_finding_leaves_the_random_stream_alone():
    def next_number():
        torch.manual_seed(0)
        noise(4, 16)()
        return torch.rand(1, device="mps").item()

    with WRONG["equal rows"][0]():
        unwatched, watched = next_number(), []
        assert findings_of(lambda: watched.append(next_number()))
    assert watched == [unwatched]
