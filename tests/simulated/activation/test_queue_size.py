"""Queue.qsize(), which macOS lacks."""

import multiprocessing
import queue

import pytest
from torch.utils.data import DataLoader

import torchport
from torchport.activation.workers.counted_semaphore import CountedSemaphore

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_both_processes_change_the_size(on_mps, method):
    context = multiprocessing.get_context(method)
    tasks = context.JoinableQueue(2)
    tasks.put(1)
    worker = context.Process(target=tasks.put, args=(2,))
    worker.start()
    worker.join()
    with pytest.raises(queue.Full):
        tasks.put_nowait(3)
    assert tasks.qsize() == 2 and tasks.full()
    assert {tasks.get(), tasks.get(timeout=60)} == {1, 2}
    with pytest.raises(queue.Empty):
        tasks.get_nowait()
    assert tasks.qsize() == 0 and not tasks.full()


def test_another_librarys_queue_is_left_alone(on_mps):
    class OwnContext(multiprocessing.context.SpawnContext):
        """As joblib has, with a pickler of its own."""

    assert not isinstance(OwnContext().Queue()._sem, CountedSemaphore)


def test_a_loader_pays_for_no_count(on_mps):
    batches = iter(DataLoader([0], num_workers=1, multiprocessing_context="fork", timeout=60))
    assert not isinstance(batches._worker_result_queue._sem, CountedSemaphore) and len(list(batches)) == 1


def test_a_queue_outlives_disable_and_later_ones_are_a_macs():
    context = multiprocessing.get_context("fork")
    with torchport.enable("mps", written_for="cuda", quiet=True):
        earlier = context.Queue()
    earlier.put(1)
    assert earlier.qsize() == 1 == earlier.get()
    with pytest.raises(NotImplementedError):
        context.Queue().qsize()


@pytest.mark.sim_mps(no_hazards=["spawn"])
def test_a_system_that_can_tell_is_left_alone(on_mps):
    tasks = multiprocessing.get_context("fork").Queue()
    assert tasks.qsize() == 0 and not isinstance(tasks._sem, CountedSemaphore)
