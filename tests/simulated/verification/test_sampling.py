"""Which calls the default mode checks. The budget is set by hand, so that no test depends on the machine's speed."""

import itertools
import math

import pytest
import torch
from broken_kernels import altered

import torchport
from torchport.verification.sampling import turns
from torchport.verification.watching import budget, windows

aten = torch.ops.aten
modes_on = torch._C._len_torch_dispatch_stack


@pytest.fixture
def opening_over(monkeypatch):
    monkeypatch.setattr(budget, "OPENING_SECONDS", {"small": 0, "large": 0})


@pytest.fixture
def no_turns(opening_over, monkeypatch):
    monkeypatch.setattr(turns.Sampler, "_is_its_turn", lambda *_: False)
    monkeypatch.setattr(turns, "OVERDRAFT_SECONDS", math.inf)


@pytest.fixture
def one_window(opening_over, monkeypatch):
    for name, value in (("QUIET_CALLS", 20), ("QUIET_SECONDS", 0)):
        monkeypatch.setattr(windows, name, value)
    monkeypatch.setattr(budget.Budget, "is_spent", property(lambda self: not self.checks_every("small")))
    monkeypatch.setattr(budget.Account, "seconds_to_repay", lambda _: 1e6)


def wrong_tanh(is_wrong):
    return altered(aten.tanh.default, lambda result, x: result * (2 if is_wrong(x.cpu()) else 1))


def tanh_overflowing():
    return altered(aten.tanh.default, lambda result, x: result.masked_fill(x.cpu() > 45, math.nan))


def ops_found(verification):
    return [finding.op for finding in verification.findings]


def test_every_call_of_a_short_program_is_checked(monkeypatch):
    monkeypatch.setattr(budget, "OPENING_SECONDS", {"small": 1e6, "large": 1e6})
    calls, x = itertools.count(), torch.ones(8, device="mps")
    with wrong_tanh(lambda _: next(calls) == 30), torchport.verify(quiet=True) as verification:
        for _ in range(43):
            x.tanh()
    assert verification.coverage["checked"] == 43 and ops_found(verification) == ["aten::tanh"]


def test_each_new_signature_is_checked_and_repeats_are_not(no_turns):
    square = torch.ones(4, 4, device="mps")
    with torchport.verify() as verification:
        for step in range(50):
            square.mul(0.9 + step / 1000)
        settled = verification.coverage["checked"]
        assert settled == 3 and verification.coverage["repeats"] == 47
        for variant in (square.t(), square[1:], square.view(16), square.view(torch.int32), square[:, ::2]):
            variant.mul(0.9)
        square.mul(1e-9), square.mul(2)
    assert verification.coverage["checked"] == settled + 7


@pytest.mark.parametrize(
    ("last", "is_wrong"),
    [
        (lambda: torch.ones(101), lambda x: len(x) % 2),
        (lambda: torch.ones(108), lambda x: len(x) == 108),
        (lambda: torch.full((100,), 20.0), lambda x: x.max() > 10),
        (lambda: torch.full((100,), 1e-9), lambda x: x.max() < 1e-6),
    ],
    ids=["odd size", "other size", "large values", "small values"],
)
def test_a_new_size_or_range_is_checked(last, is_wrong, no_turns):
    inputs = [*[torch.ones(100, device="mps")] * 20, last().to("mps")]
    with wrong_tanh(is_wrong), torchport.verify(quiet=True) as verification:
        for x in inputs:
            x.tanh()
    assert ops_found(verification) == ["aten::tanh"] and verification.coverage["checked"] == 4


def test_every_op_of_a_step_gets_its_turn_however_little_time_there_is(opening_over, monkeypatch):
    allowed = itertools.cycle([1.0] + [-1.0] * 10)  # time for one check in eleven calls
    monkeypatch.setattr(budget.Account, "balance", property(lambda self: next(allowed) if self._share else 1.0))
    monkeypatch.setattr(budget, "WATCHING_SHARE", 0)
    monkeypatch.setattr(turns, "TURN_SECONDS", 1e6)
    x, names = torch.ones(8, device="mps"), ("sin", "cos", "exp", "neg", "tanh", "abs")
    with torchport.verify(quiet=True) as verification:
        for step in range(40):
            for name in (*["sqrt"] * 6, *names):
                getattr(x, name)()
            if step == 2:
                settled = verification.coverage["checked"]
    later = {op for number, op, _ in verification.coverage["points"] if number >= settled}
    assert later == {f"aten::{name}" for name in ("sqrt", *names)} and verification.coverage["repeats"] > 400


def test_a_large_call_takes_its_turn_in_small_pieces(opening_over, monkeypatch):
    monkeypatch.setattr(budget.Account, "balance", 1.0)
    calls, x = itertools.count(), torch.ones(2**19, device="mps")
    with wrong_tanh(lambda _: next(calls) > 0), torchport.verify(quiet=True) as verification:
        x.tanh(), x.tanh()
    assert ops_found(verification) == ["aten::tanh"] and verification.coverage["checked_in_part"] == 1


def test_a_call_that_makes_a_nan_is_checked_afterwards(no_turns):
    with tanh_overflowing(), torchport.verify(quiet=True) as verification:
        for value in (45, 45, 45, 45, 45.1):  # all of one range
            torch.full((8,), float(value), device="mps").tanh()
    assert [(each.op, each.kind) for each in verification.findings] == [("aten::tanh", "non-finite")]


def train_until_unwatched(weight):
    while modes_on():
        weight.tanh().sum()


@pytest.mark.parametrize("ask", [torch.Tensor.sum, lambda x: x.isnan(), lambda x: x.sum().backward()])
def test_the_maker_of_a_nan_between_windows_is_found(ask, one_window):
    weight = torch.ones(8, device="mps", requires_grad=True)
    with tanh_overflowing(), torchport.verify(quiet=True) as verification:
        train_until_unwatched(weight)
        answer = ask((weight * 50).tanh())
        assert ask is not torch.Tensor.sum or math.isnan(answer.item())
    (finding,) = verification.findings
    assert finding.op == "aten::tanh" and finding.source == "weight.tanh().sum()" and "op again" in finding.message
    assert not {"item", "isnan", "__float__"} & vars(torch.Tensor).keys()


@pytest.mark.parametrize("needs", [0, 50], ids=["from then on", "for large values"])
def test_a_product_that_has_spoilt_every_weight_is_found(needs, one_window):
    weight, is_broken = torch.ones(4, 4, device="mps"), []
    spoiling = altered(aten.mm.default, lambda r, x, _: r * (math.nan if is_broken and x.cpu().max() > needs else 1))
    with spoiling, torchport.verify(quiet=True) as verification:
        while modes_on():
            weight @ weight
        is_broken.append(True)
        assert math.isnan(weight.copy_((weight * 60) @ weight).sum().item())
    assert [(each.op, each.kind) for each in verification.findings] == [("aten::mm", "non-finite")]


@pytest.mark.parametrize("recurs", [False, True])
def test_a_nan_whose_maker_was_not_seen_is_disclosed(recurs, one_window, monkeypatch):
    monkeypatch.setattr("torchport.verification.sampling.non_finite.HUNT_SECONDS", 1e6)
    weight = torch.ones(8, device="mps")
    with torchport.verify(quiet=True) as verification:
        train_until_unwatched(weight)
        for _ in range(1 + recurs):
            assert math.isnan((-weight).log().sum().item())
    spots = [each for each in verification.coverage["blind_spots"] if "NaN" in each]
    assert not verification.findings and len(spots) == (not recurs)
    assert recurs or spots[0].startswith(f"the op that made the NaN first seen at {__file__}")


def test_a_look_between_windows_does_not_swallow_an_error_that_the_device_kept(one_window, monkeypatch):
    weight, kept = torch.ones(8, device="mps", requires_grad=True), [RuntimeError("index 9 is out of bounds")]

    def raising_once(function):
        def wait(*args):
            if kept:
                raise kept.pop()
            return function(*args)

        return wait

    with torchport.verify(quiet=True):
        train_until_unwatched(weight)
        monkeypatch.setattr(torch.mps, "synchronize", raising_once(torch.mps.synchronize))
        monkeypatch.setattr(torch.Tensor, "cpu", raising_once(torch.Tensor.cpu))
        with pytest.raises(RuntimeError, match="out of bounds"):
            weight.sum().backward()
            weight.cpu()
