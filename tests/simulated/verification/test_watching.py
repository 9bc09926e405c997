"""Verification leaves the program as it is, follows it everywhere, and steps back once nothing is new."""

import contextlib
import queue
import signal
import sys
import threading
import time

import pytest
import torch
from broken_kernels import altered, kernel
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchport
from torchport.core.events import Events
from torchport.verification.watching import budget, windows

aten = torch.ops.aten
modes_on = torch._C._len_torch_dispatch_stack


def wrong_sine():
    return altered(aten.sin.default, lambda result, *_: result + 1)


def training():
    torch.manual_seed(0)
    layers = nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.GELU(), nn.Dropout(), nn.Linear(6, 6)
    model, recurrent = nn.Sequential(*layers).to("mps"), nn.LSTM(6, 3).to("mps")
    optimizer = torch.optim.AdamW([*model.parameters(), *recurrent.parameters()])
    for _ in range(2):
        batch = torch.randn(5, 2, 8, device="mps") + torch.rand(8).to("mps")
        checkpoint(lambda x: recurrent(model(x))[0], batch, use_reentrant=False).square().mean().backward()
        optimizer.step()
    with torch.inference_mode(), torch.autocast("mps"):
        inferred = [model.eval()(batch), torch.tensordot(batch, batch, 0), torch.inner(batch, batch)]
    spiral = torch.randn(3, 3, dtype=torch.cfloat, device="mps")
    states = torch.get_rng_state(), torch.mps.get_rng_state()
    return [*model.state_dict().values(), *inferred, spiral.mH @ spiral, spiral.conj() * 2, *states]


@pytest.mark.parametrize("options", [{}, {"all": True}])
def test_results_and_random_streams_are_unchanged(options):
    with torchport.verify(**options) as verification:
        watched = training()
    torch.testing.assert_close(watched, training(), rtol=0, atol=0)
    assert not verification.findings and not verification.coverage["unchecked"]


@pytest.mark.sim_mps(bugs=["random-inplace-noncontiguous"])
def test_explaining_a_wrong_draw_leaves_the_streams_alone():
    states = []
    for context in (contextlib.nullcontext(), torchport.verify(quiet=True)):
        torch.manual_seed(0)
        with context:
            torch.zeros(9, 9, device="mps").t().normal_()
        states.append((torch.get_rng_state(), torch.mps.get_rng_state()))
    assert context.findings
    torch.testing.assert_close(*states)


def test_nothing_is_left_behind():
    before = threading.Thread.start, nn.Module.train, signal.getsignal(signal.SIGURG)
    with pytest.raises(ZeroDivisionError), torchport.verify(quiet=True) as verification:
        assert modes_on() == 1
        raise ZeroDivisionError
    assert modes_on() == 0 and before == (threading.Thread.start, nn.Module.train, signal.getsignal(signal.SIGURG))
    with pytest.raises(torchport.TorchportError, match="has been used"), verification:
        pass
    with pytest.raises(torchport.TorchportError, match="takes True or False"):
        torchport.verify(all="yes")


def test_the_devices_own_errors_pass_through():
    with torchport.verify(all=True, quiet=True), pytest.raises(RuntimeError, match="size"):
        torch.ones(2, device="mps") + torch.ones(3, device="mps")


def test_a_new_thread_is_watched():
    with wrong_sine(), torchport.verify(quiet=True) as verification:
        in_thread(lambda: torch.ones(3, device="mps").sin())
    assert [finding.op for finding in verification.findings] == ["aten::sin"]


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def test_a_prefetched_batch_may_be_changed_by_another_thread():
    batches, was_changed = queue.Queue(), threading.Event()

    def prefetch():
        for _ in range(2):
            batches.put(torch.ones(3).to("mps", non_blocking=True))
            was_changed.wait()

    with torchport.verify(all=True, quiet=True) as verification:
        thread = threading.Thread(target=prefetch)
        thread.start()
        batches.get().mul_(2)
        was_changed.set()
        thread.join()
    assert not verification.findings and verification.coverage["checked"] == 3


def test_the_last_upload_of_a_thread_is_judged():
    broken = kernel(aten._to_copy.default, lambda source, **_: torch.zeros(source.shape, device="mps"))
    with broken, torchport.verify(quiet=True) as verification:
        in_thread(lambda: torch.ones(3).to("mps", non_blocking=True))
    assert [finding.op for finding in verification.findings] == ["aten::_to_copy"]


def test_a_suspicion_that_may_be_innocent_is_not_handed_over(monkeypatch):
    handed_over = []
    monkeypatch.setattr(Events, "add_finding", handed_over.append)
    with torchport.verify(all=True, quiet=True):
        noise = torch.empty(100, device="mps")
        for _ in range(2):  # the second draw looks unwritten
            torch.manual_seed(0)
            noise.normal_()
    assert not handed_over


def test_compiled_code_still_compiles_and_an_unchanged_graph_is_seen_op_by_op():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    with torchport.verify(quiet=True) as verification:
        result = torch.compile(lambda x: x.cos() + 1, backend=backend, fullgraph=True)(torch.zeros(2, device="mps"))
    assert result.tolist() == [2, 2] and len(graphs) == 1
    assert {"aten::cos", "aten::add"} <= {op for _, op, _ in verification.coverage["points"]}
    torch.compiler.reset()


@pytest.fixture
def short_windows(monkeypatch):
    monkeypatch.setattr(windows, "QUIET_CALLS", 20)
    monkeypatch.setattr(windows, "QUIET_SECONDS", 0)
    monkeypatch.setattr(budget, "OPENING_SECONDS", {"small": 0, "large": 0})
    monkeypatch.setattr(budget, "EXTRA_SECONDS", 0)
    monkeypatch.setattr(budget, "WINDOW_DEBT", 0)
    monkeypatch.setattr(budget, "FIRST_PAUSE", 0.05)


def work_until(condition, device="mps"):
    value, deadline = torch.ones(2, device=device), time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        value.neg()


def test_the_mode_comes_off_and_returns_in_windows(short_windows):
    with wrong_sine(), torchport.verify(quiet=True) as verification:
        work_until(lambda: modes_on() == 0)
        work_until(lambda: torch.ones(2, device="mps").sin() is None or verification.findings)
        work_until(lambda: modes_on() == 0)
    assert verification.coverage["windows"] >= 2 and 0 < verification.coverage["share_watched"] < 1
    assert modes_on() == 0 and sys.getprofile() is None and signal.getsignal(signal.SIGURG) == signal.SIG_DFL


def test_the_first_evaluation_opens_a_window(short_windows, monkeypatch):
    monkeypatch.setattr(budget.Account, "seconds_to_repay", lambda _: 1e6)
    with wrong_sine(), torchport.verify(quiet=True) as verification:
        work_until(lambda: modes_on() == 0)
        nn.Sequential(*(nn.Sequential() for _ in range(200))).eval()
        torch.ones(2, device="mps").sin()
    assert len(verification.findings) == 1


def test_a_loaders_worker_is_soon_left_alone_but_its_use_of_the_device_is_checked(short_windows, monkeypatch):
    monkeypatch.setattr(budget, "OPENING_SECONDS", {"small": 1e6, "large": 1e6})
    monkeypatch.setattr("torchport.verification.verifier.get_worker_info", object)
    with torchport.verify(quiet=True) as verification:
        work_until(lambda: modes_on() == 0, "cpu")
        assert any("worker" in each for each in verification.coverage["blind_spots"])
        work_until(lambda: verification.coverage["checked"] > 20)
    assert verification.coverage["repeats"] == 0


def test_a_program_that_uses_the_signal_keeps_it(short_windows):
    signal.signal(signal.SIGURG, signal.SIG_IGN)
    try:
        with torchport.verify() as verification:
            work_until(lambda: verification.coverage["calls"] > 100)
            assert modes_on() == 1 and signal.getsignal(signal.SIGURG) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGURG, signal.SIG_DFL)


def test_it_lives_with_float64_and_filled_in_ops():
    running = torchport.enable(device="mps", written_for="cuda", quiet=True)
    with running, wrong_sine(), torchport.verify(all=True, quiet=True) as verification:
        weight = torch.linspace(0, 1, 6, device="cuda").requires_grad_()
        (weight.double().cumprod(0).float() * torch.logspace(0, 1, 6, device="cuda")).sum().backward()
        weight.grad.mode()[0].sin()
    assert [finding.op for finding in verification.findings] == ["aten::sin"]
    assert not [each for each in verification.coverage["unchecked"] if "subclass" not in each["reason"]]
