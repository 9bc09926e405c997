"""The simulator ends a process in which two threads meet on the device, and no other."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

# One child pays for importing torch, and forks for each way to meet.
MEETINGS = """
import os, threading, torch

def compute():
    for _ in range(10):
        torch.ones(2, device="mps") + 1

def synchronize():
    for _ in range(10):
        torch.mps.synchronize()

def meet(one, other):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    barrier = threading.Barrier(2)
    threading.Thread(target=lambda: [(barrier.wait(), one()) for _ in range(20)]).start()
    for _ in range(20):
        barrier.wait(), other()
    os._exit(0)

print(meet(compute, compute), meet(compute, synchronize))
"""


def work(value):
    return sum((torch.ones(2, device="mps") * value).sum().item() for _ in range(30))


@pytest.mark.skipif(sys.platform != "linux", reason="it forks after importing torch")
def test_threads_that_meet_abort(cli):
    done = cli(
        "sim", sys.executable, "-c", "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))" + MEETINGS
    )
    assert done.stdout.split() == [str(-signal.SIGABRT)] * 2, done.stderr
    assert "A command encoder is already encoding" in done.stderr and "--no-hazard threads" in done.stderr


def test_threads_may_take_turns():
    lock = threading.Lock()

    def in_turn(value):
        with lock:
            return work(value)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(in_turn, range(6))) == [60 * value for value in range(6)]


def test_a_backward_pass_may_run_on_both_devices_at_once():
    on_device = torch.ones(64, 64, device="mps", requires_grad=True)
    for _ in range(10):
        sum((on_device @ on_device).cpu().sum() for _ in range(10)).backward()
    assert on_device.grad.unique().tolist() == [100 * 128]


@pytest.mark.sim_mps(no_hazards=["threads"])
def test_without_the_hazard_they_may_meet():
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(6))) == [60 * value for value in range(6)]
