"""Running a function inside threads that have started already. Python 3.12 changed how."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from torchport.core.ledger import Ledger
from torchport.core.running_threads import call_in_other_threads


def test_each_thread_calls_it_once_before_its_next_task():
    ledger, called, barrier = Ledger(), [], threading.Barrier(3)

    def task(_):
        count = called.count(threading.get_ident())
        barrier.wait()
        return count

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(task, range(3))) == [0, 0, 0]
        try:
            assert call_in_other_threads(ledger, lambda: called.append(threading.get_ident()))
            assert list(pool.map(task, range(6))) == [1] * 6
        finally:
            ledger.undo()
    assert threading.get_ident() not in called
    if sys.version_info >= (3, 12):
        assert "torchport" not in map(sys.monitoring.get_tool, range(6))
