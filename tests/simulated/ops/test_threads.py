"""Several threads on the device. Without protection the simulator ends the process, as a Mac does."""

import _thread
import os
import queue
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import torchport
from torchport.core.runtime import Runtime
from torchport.ops.threads import main_thread


def work(value=1, steps=20):
    return sum((torch.ones(2, device="cuda") * value).sum().item() for _ in range(steps)) / steps / 2


def kernels():
    return torch._C._dispatch_dump("aten::mul.Tensor").count("\nMPS")


def rows():
    return [row["count"] for row in Runtime.active.events.as_json()["substitutions"] if row["code"] == "thread-lock"]


@pytest.fixture(autouse=True)
def endless_patience(monkeypatch):
    """So that a test cannot pass by waiting for the limit."""
    monkeypatch.setattr(main_thread, "PATIENCE", 600)


def test_a_pool_beside_the_main_thread(on_mps):
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(work, value) for value in range(6)]
        while not all(each.done() for each in futures):
            assert work(7, steps=1) == 7
            torch.cuda.synchronize()
    assert [each.result() for each in futures] == list(range(6))
    assert rows() in ([1], [2], [3])


@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode])
def test_a_thread_arrives_while_the_main_one_is_in_a_long_op(context, on_mps):
    with ThreadPoolExecutor(1) as pool, context():
        large = torch.ones(700, 700, device="cuda")
        future = pool.submit(lambda: time.sleep(0.01) or work())
        while not future.done():
            product = large @ large
    assert future.result() == 1 and product[0, 0].item() == 700


def test_a_thread_whose_first_use_is_to_synchronize(on_mps):
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(lambda: [torch.cuda.synchronize() for _ in range(50)])
        while not future.done():
            work(steps=1)
    assert len(future.result()) == 50 and rows() == [1]


def test_threads_that_started_before_torchport():
    with ThreadPoolExecutor(2) as pool:
        barrier = threading.Barrier(2)
        list(pool.map(lambda _: barrier.wait(), range(2)))
        with torchport.enable("mps", written_for="cuda", quiet=True):
            assert list(pool.map(work, range(4))) == list(range(4))


def test_threads_of_the_low_level_module(on_mps):
    results = queue.Queue()
    for value in (1, 2):
        _thread.start_new_thread(lambda value: results.put(work(value)), (value,))
    assert {results.get(), results.get()} == {1, 2}


def test_backward_in_several_threads(on_mps):
    weight = torch.eye(8, device="cuda")

    def train(value):
        data = torch.full((8, 8), float(value), device="cuda", requires_grad=True)
        for _ in range(10):
            F.linear(data, weight).square().sum().backward()
        return data.grad[0, 0].item()

    with ThreadPoolExecutor(3) as pool:
        others = pool.map(train, range(4))
        assert [train(4), *others] == [80, 0, 20, 40, 60]


def test_a_hook_may_wait_for_another_thread(on_mps):
    x = torch.ones(2, device="cuda", requires_grad=True)
    with ThreadPoolExecutor(1) as pool:
        x.register_hook(lambda grad: pool.submit(lambda: grad * 3).result())
        (x * 2).sum().backward()
    assert x.grad.tolist() == [6, 6]


def test_a_prefetching_thread_with_a_short_queue(on_mps):
    batches = queue.Queue(1)
    thread = threading.Thread(target=lambda: [batches.put(torch.full((2,), each).cuda() + 1) for each in range(20)])
    thread.start()
    assert [batches.get().sum().item() for _ in range(20)] == [2 * each for each in range(1, 21)]
    thread.join()


def test_threads_that_keep_off_the_device_change_nothing(on_mps):
    before = kernels()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (torch.ones(2) * 2).tolist()).result() == [2, 2]
        x = torch.ones(2, device="cuda", requires_grad=True)
        x.register_hook(lambda grad: torch.cuda.synchronize())  # in autograd's thread
        x.sum().backward()
    assert kernels() == before and rows() == []


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_numbers_keep_their_meaning(device, on_mps):
    def compute():
        half, whole = torch.tensor(1000.0, dtype=torch.float16, device=device), torch.arange(3, device=device)
        results = half * 1e-8, half % 0.3, whole / 2, whole % 1.5, whole.to(torch.uint8) & 257, 2**whole, 1 - half
        return [(each.dtype, each.tolist()) for each in results]

    alone = compute()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(compute).result() == alone


def test_errors_keep_their_class_and_free_the_lock(on_mps):
    x = torch.ones(2, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(IndexError, match="out of range"):
            pool.submit(x.sum, 3).result()
        assert work() == 1


def test_the_lock_goes_once_the_threads_have_ended_and_returns_with_the_next(on_mps):
    before = kernels()
    for _ in range(2):
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(work, (1, 2))) == [1, 2] and work() == 1
            assert kernels() == before + 1
            weights = torch.ones(2).to(torch.float8_e5m2).cuda()  # its guards go in front of the lock
        while kernels() != before:  # a thread's storage is freed a moment after it is joined
            assert work() == 1
        assert weights.float().clone().tolist() == [1, 1]


def test_disable_removes_the_lock_and_a_thread_goes_on():
    before = kernels()
    with ThreadPoolExecutor(1) as idle:
        with torchport.enable("mps", written_for="cuda", quiet=True), ThreadPoolExecutor(1) as busy:
            assert idle.submit(int).result() == 0 and busy.submit(work).result() == 1
        assert idle.submit(lambda: torch.ones(1, device="mps").add(1).item()).result() == 2
    assert kernels() == before


def test_a_main_thread_in_an_unknown_wait_delays_but_does_not_stop_another(on_mps, monkeypatch):
    monkeypatch.setattr(main_thread, "PATIENCE", 0.1)
    results = queue.SimpleQueue()
    take = results.get
    (thread := threading.Thread(target=lambda: results.put(work()))).start()
    assert take() == 1
    thread.join()


@pytest.mark.parametrize(
    ("line", "waits"),
    [
        ("thing.get()", True),
        ("thing.get(timeout=1)", True),
        ("for _ in thing.stdin: pass", True),
        ("with thing: pass", True),
        ("thing.get.cpu()", False),
        ("input @ thing", False),
        ("torch.mm(input, thing)", False),
    ],
)
def test_a_line_that_waits_is_told_from_one_that_may_be_in_an_op(line, waits):
    answers = []

    def look(*_, **__):
        answers.append(main_thread._waits(sys._getframe(1)))
        raise InterruptedError

    methods = dict.fromkeys(("__call__", "__next__", "__enter__", "__exit__", "__matmul__"), look)
    thing = type("Thing", (), {**methods, "__getattr__": lambda self, _: self, "__iter__": lambda self: self})()
    with pytest.raises(InterruptedError):
        exec(line, dict.fromkeys(("thing", "input", "torch"), thing))
    assert answers == [waits]


def test_an_interrupt_reaches_a_paused_main_thread():
    def interrupt():
        with main_thread.main_thread_paused():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            handled.wait(30)

    def handle(*_):
        handled.set()
        raise KeyboardInterrupt

    handled, before, thread = threading.Event(), signal.signal(signal.SIGUSR1, handle), threading.Timer(0.05, interrupt)
    with pytest.raises(KeyboardInterrupt):
        thread.start()
        while not handled.is_set():
            pass
    thread.join()
    signal.signal(signal.SIGUSR1, before)


@pytest.fixture
def inside_a_kernel():
    """Calls a function where a signal handler or a finalizer can find itself."""
    library, pending = torch.library.Library("aten", "IMPL"), []
    library.impl("sinc", lambda x: pending.pop()() or x, "MPS")
    with torchport.enable("mps", written_for="cuda", quiet=True):
        yield lambda function: pending.append(function) or torch.empty(1, device="cuda").sinc()
    library._destroy()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_signal_handler_may_wait_for_a_thread(inside_a_kernel):
    def handle():
        results.append(pool.submit(work).result(30))
        (thread := threading.Thread(target=lambda: results.append(work()))).start()
        thread.join(30)
        assert results == [1, 1]

    results = []
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == 1
        inside_a_kernel(handle)
    assert results == [1, 1]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_a_child_that_is_forked_during_another_threads_op_does_not_hang(inside_a_kernel):
    entered, gate = threading.Event(), threading.Lock()
    with ThreadPoolExecutor(1) as pool, gate:
        pool.submit(inside_a_kernel, lambda: entered.set() or gate.acquire() and None)
        assert entered.wait(30)
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(10)
                torch.mps.empty_cache()
            finally:
                os._exit(0)
        assert os.waitpid(child, 0)[1] == 0


def test_shaders_take_turns_in_a_thread_that_only_allocates(on_mps, monkeypatch):
    class Shader:
        def __call__(self, out):
            running.append(out)
            time.sleep(0.005)
            seen.append(len(running))
            running.pop()

    def compiled():
        for _ in range(10):
            Shader()(torch.empty_strided((2,), (1,), device="mps"))

    running, seen = [], []
    monkeypatch.setattr(torch._C, "_mps_MetalKernel", Shader, raising=False)
    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(compiled), pool.submit(compiled)]:
            future.result()
    assert seen == [1] * 20


def test_a_thread_starts_although_watching_it_fails(on_mps, monkeypatch):
    monkeypatch.setattr("torchport.ops.threads.Tripwire.watch_this_thread", lambda _: 1 / 0)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(int).result() == 0
    assert "feature-off" in [row["code"] for row in Runtime.active.events.as_json()["substitutions"]]


def test_threads_that_cannot_be_watched_get_the_lock_at_once(monkeypatch):
    monkeypatch.setattr("torchport.ops.threads.call_in_other_threads", lambda *_: False)
    before = kernels()
    with ThreadPoolExecutor(2) as pool:
        barrier = threading.Barrier(2)
        list(pool.map(lambda _: barrier.wait(), range(2)))
        with torchport.enable("mps", written_for="cuda", quiet=True):
            assert work(steps=100) == 1 and kernels() == before + 1
            assert list(pool.map(work, range(4))) == list(range(4))
    assert kernels() == before


@pytest.mark.sim_mps(torch="2.14")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_remembered_cure_may_step_aside_while_the_lock_is_on():
    with torchport.verify(heal=True, quiet=True) as verification:
        torch.zeros(2, dtype=torch.float64).copy_(torch.ones(2, device="mps"))
    assert [finding.op for finding in verification.findings if finding.cure] == ["aten::copy_"]
    with torchport.enable("mps", written_for="cuda", quiet=True), ThreadPoolExecutor(2) as pool:
        assert pool.submit(work).result() == 1
        library = torch.library.Library("aten", "IMPL")
        library.impl("copy_", torch.library.fallthrough_kernel, "AutocastIPU")
        assert list(pool.map(lambda value: torch.tensor(value).cuda().clone().item(), range(40))) == list(range(40))
        library._destroy()


def test_verify_and_compile_in_threads(on_mps):
    compiled = torch.compile(lambda x: (x * 2).sum(), backend="aot_eager")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: compiled(torch.ones(2)).item()).result() == 4
        assert pool.submit(lambda: compiled(torch.ones(2, device="cuda")).item()).result() == 4
    with torchport.verify(quiet=True) as verification, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, range(4), [2] * 4)) == list(range(4))
    assert not verification.findings
