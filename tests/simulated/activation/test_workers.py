"""Workers of a program that was written for Linux, on a Mac."""

import argparse
import ctypes
import functools
import importlib
import multiprocessing
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import types
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

import torchport
from torchport.activation.workers import after_fork
from torchport.activation.workers.carried_state import Carried
from torchport.activation.workers.device_use import Reach
from torchport.core.runtime import Runtime
from torchport.core.settings import Settings
from torchport.launch import launcher

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
SCALE = 1


@pytest.fixture(autouse=True)
def no_start_method_yet():
    multiprocessing.set_start_method(None, force=True)
    yield
    multiprocessing.set_start_method(None, force=True)


def codes():
    return [row["code"] for row in Runtime.active.events.as_json()["substitutions"]]


def scaled(value):
    return value * SCALE


def by_loader(values):
    class Local(Dataset):
        def __len__(self):
            return len(values)

        def __getitem__(self, index):
            return scaled(values[index])

    return next(iter(DataLoader(Local(), batch_size=2, num_workers=1, collate_fn=lambda rows: rows, timeout=60)))


def by_pool(values, module=multiprocessing):
    with module.Pool(1) as pool:
        return pool.map_async(scaled, values).get(60)


def by_executor(values):
    with ProcessPoolExecutor(1) as pool:
        return list(pool.map(scaled, values, timeout=60))


def by_process(values):
    queue = multiprocessing.Queue()
    worker = multiprocessing.Process(target=lambda: queue.put([scaled(each) for each in values]))
    worker.start()
    result = queue.get(timeout=60)
    worker.join()
    return result


by_torch_pool = functools.partial(by_pool, module=torch.multiprocessing)


@pytest.mark.parametrize("compute", [by_loader, by_pool, by_torch_pool, by_executor, by_process])
def test_workers_have_the_state_of_their_parent(on_mps, monkeypatch, compute):
    monkeypatch.setitem(globals(), "SCALE", 10)
    on_device = torch.ones(1).cuda()
    assert compute([1, 2]) == [10, 20]
    assert on_device.item() == 1 and "forked-workers" in codes()


def test_a_chosen_start_method_is_kept(on_mps):
    assert multiprocessing.get_start_method(allow_none=True) is None
    multiprocessing.set_start_method("spawn")
    with pytest.raises((pickle.PicklingError, AttributeError), match=r"(?i)pickle|local object"):
        by_process([1])


def test_a_method_that_was_settled_earlier_is_kept_and_reported():
    multiprocessing.Lock()
    with torchport.enable("mps", written_for="cuda", quiet=True):
        with pytest.raises((pickle.PicklingError, AttributeError)):
            by_process([1])
        assert "spawned-workers" in codes()


def test_a_notebook_whose_first_try_settled_the_method_still_gets_its_workers(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))
    exec("def collate(rows): return rows[0] + 1", vars(notebook))
    multiprocessing.Lock()
    with torchport.enable("mps", written_for="cuda", quiet=True):
        assert list(DataLoader([1, 2], num_workers=1, collate_fn=notebook.collate, timeout=60)) == [2, 3]
        assert "forked-workers" in codes()


def test_spawning_stays_for_a_program_written_for_mps_and_returns_after_disable():
    with torchport.enable("mps", written_for="cuda", quiet=True):
        assert multiprocessing.get_start_method() == "fork"
    with torchport.enable("mps", written_for="mps", quiet=True):
        assert multiprocessing.get_start_method() == "spawn" and not hasattr(os, "sched_getaffinity")


def refusal_in_a_worker(use):
    """Catching it there spares the five seconds that a failed DataLoader takes to shut down."""

    def attempt(rows):
        try:
            use()
        except RuntimeError as error:
            return str(error)

    (message,) = DataLoader([0], num_workers=1, collate_fn=attempt, timeout=60)
    return re.search("forked after the GPU had been used.*test_workers.py.*set_start_method", message)


def test_the_device_in_a_worker_that_cannot_be_spawned_is_an_error(on_mps):
    x = torch.ones(1).cuda()
    for use in (lambda: x + 1, lambda: x.neg_(), lambda: x.cpu(), lambda: torch.ones(1).cuda()):
        assert refusal_in_a_worker(use)
    assert (x + 1).item() == 2


def test_so_is_a_use_that_the_code_does_not_show(on_mps):
    torch.ones(1).cuda()
    assert refusal_in_a_worker(lambda: torch.ones(1, device="CUDA".lower()))


def test_a_crash_names_the_fork(on_mps, capfd):
    def crash():
        signal.signal(signal.SIGTRAP, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTRAP)

    worker = multiprocessing.Process(target=crash)
    worker.start()
    worker.join()
    assert worker.exitcode == -signal.SIGTRAP
    assert capfd.readouterr().err.count("died of SIGTRAP. It was forked") == 1


PROGRAM = """
import multiprocessing, torch
from torch.utils.data import DataLoader

class Options:
    offset = 0

def work(value):
    assert type(multiprocessing.get_context()).__name__ == "LinuxContext"
    return (torch.tensor(value, device=device) * scale + Options.offset).item()

if __name__ == "__main__":
    device, scale, Options.offset = "cuda", torch.tensor(10), 5
    torch.ones(1, device=device)
    with multiprocessing.Pool(1) as pool:
        print(pool.map_async(work, [1, 2]).get(120), scale.is_shared())

if multiprocessing.current_process().name == "MainProcess":  # nothing that torchport can take for a guard
    print(list(DataLoader(range(2), num_workers=1, collate_fn=len, timeout=60)))
    try:
        with multiprocessing.Pool(1) as pool:
            pool.map_async(work, [1]).get(60)
    except RuntimeError as error:
        print(error)
"""


def test_a_worker_that_uses_the_device_is_spawned_if_there_is_a_main_guard(cli, tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    done = cli("run", "--device", "sim", "train.py")
    assert done.stdout.splitlines()[:2] == ["[15, 25] False", "[1, 1]"], done.stderr
    assert "forked after the GPU had been used" in done.stdout and "a spawned one" in done.stderr


LATE_IMPORT = """
import multiprocessing

def work(value):
    import torch
    return torch.tensor(value, device="cuda").item() * scale, state()

def state():
    import numpy, torch
    return torch.get_default_dtype(), torch.is_grad_enabled(), torch.rand(4).tolist(), numpy.random.rand()

if __name__ == "__main__":
    import torch
    scale = torch.tensor(3, device="cuda").item()
    torch.set_default_dtype(torch.float16), torch.set_grad_enabled(False), state()
    with multiprocessing.Pool(1) as pool:
        result, inherited = pool.apply_async(work, [2]).get(120)
    print(result, inherited == state())
"""


def test_a_spawned_worker_has_torchs_state_although_its_script_imports_torch_late(cli, tmp_path):
    (tmp_path / "late.py").write_text(LATE_IMPORT)
    done = cli("run", "--device", "sim", "late.py")
    assert done.stdout == "6 True\n" and "Traceback" not in done.stderr, done.stderr


def upload(x):
    return x.cuda()


def seeds_only(worker):
    torch.cuda.manual_seed_all(worker)


class Samples(Dataset):
    def __init__(self, transform=None):
        super().__init__()
        self.options, self.transform = argparse.Namespace(device="cuda", size=2), transform
        self.statistics = torch.ones(1).cuda()

    def __getitem__(self, index):
        return self.transform(torch.ones(self.options.size))

    def show(self):
        return self[0].cuda()


class PlacedSamples(Samples):
    def __getitem__(self, index):
        return super().__getitem__(index).to(self.options.device)


@pytest.mark.parametrize(
    ("make", "uses_device"),
    [
        (lambda: upload, True),
        (lambda: lambda: upload(1), True),
        (lambda: torch.no_grad()(upload), True),
        (lambda: functools.partial(scaled, torch.device("mps")), True),
        (lambda: lambda rank: f"cuda:{rank}", True),
        (lambda: Samples, True),
        (lambda: Samples(upload), True),
        (lambda: Subset(PlacedSamples(), [0]), True),
        (lambda: TensorDataset(torch.ones(1).cuda()), True),
        (lambda: torch.nn.Sequential(torch.nn.Linear(1, 1)).cuda(), True),
        (lambda: lambda rank, model: model.to(rank), True),
        (lambda: lambda index: torch.cuda.set_device(index), True),
        (lambda: lambda gpu: torch.ones(1, device=gpu), True),
        (lambda: lambda transformers: transformers.pipeline("summarization"), True),
        (lambda: lambda lightning: lightning.Trainer(), True),
        (lambda: lambda self, rank: self.pipeline(rank).to(torch.float32), False),
        (lambda: seeds_only, False),
        (lambda: Subset(Samples(scaled), [0]), False),
        (lambda: TensorDataset(torch.ones(1)), False),
        (lambda: [[index] for index in range(100_000)], False),
    ],
)
def test_which_workers_use_the_device(on_mps, make, uses_device):
    assert Reach(multiprocessing.Process(target=print, args=(make(),)), "mps").uses_device == uses_device


def test_the_variables_that_a_spawned_worker_is_given(tmp_path, monkeypatch):
    (tmp_path / "own_options.py").write_text("size = 1")
    (tmp_path / "own_data.py").write_text(
        "def halve(x): return x / 2\n"
        "transform, length = None, 1\n"
        "class Data:\n"
        "    def __len__(self): return length\n"
        "    def __getitem__(self, index):\n"
        "        from own_options import size\n"
        "        return transform(size) if transform else halve(size)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    options, data = map(importlib.import_module, ("own_options", "own_data"))
    options.size, data.length, data.transform = 2, 3, data.halve
    variables = Reach(multiprocessing.Process(target=print, args=(data.Data(),)), "mps").variables
    del sys.modules["own_options"], sys.modules["own_data"]
    assert variables == {("own_options", "size"): 2, ("own_data", "length"): 3, ("own_data", "transform"): data.halve}


def test_a_global_that_cannot_be_carried_is_reported(on_mps, monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 1)
    pickle.loads(pickle.dumps(Carried({(__name__, "SCALE"): 7, (__name__, "LOCK"): threading.Lock()})))
    assert SCALE == 7 and "LOCK" not in globals() and "spawned-workers" in codes()


def test_a_forked_worker_avoids_the_system_libraries_that_would_crash(on_mps, monkeypatch, tmp_path):
    parent, proxies = os.getpid(), types.ModuleType("_scproxy")
    proxies._get_proxies = proxies._get_proxy_settings = lambda: {"asked by parent": os.getpid() == parent}
    monkeypatch.setitem(sys.modules, "_scproxy", proxies)
    source, library = "int mode; int BLASSetThreading(int to) { mode = to; return 0; }", str(tmp_path / "blas.so")
    subprocess.run(["gcc", "-xc", "-shared", "-fPIC", "-o", library, "-"], input=source, text=True, check=True)
    monkeypatch.setattr(after_fork, "ACCELERATE", library)
    mode = ctypes.c_int.in_dll(ctypes.CDLL(library), "mode")
    loader = DataLoader([0], num_workers=1, collate_fn=lambda _: (proxies._get_proxies(), mode.value), timeout=60)
    assert list(loader) == [({"asked by parent": True}, 1)] and mode.value == 0


def test_a_forked_worker_starts_where_proxies_cannot_be_read_and_has_no_opencv_threads(on_mps, monkeypatch):
    threads = []
    for name, members in {
        "_scproxy": {"_get_proxies": dict, "_get_proxy_settings": lambda: None},
        "cv2": {"setNumThreads": threads.append},
    }.items():
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        vars(module).update(members)
    assert list(DataLoader([0], num_workers=1, collate_fn=lambda _: threads, timeout=60)) == [[0]] and not threads


@pytest.mark.parametrize(("written_for", "value"), [("cuda", "YES"), ("mps", None)])
def test_objective_c_allows_the_fork(monkeypatch, written_for, value):
    monkeypatch.setattr(launcher, "sys", types.SimpleNamespace(platform="darwin"))
    launcher.cover_children(environment := {}, Settings(written_for=written_for), None)
    assert environment.get("OBJC_DISABLE_INITIALIZE_FORK_SAFETY") == value


def test_linux_functions_of_os(on_mps, tmp_path):
    assert os.sched_getaffinity(0) == set(range(os.cpu_count()))
    os.sched_setaffinity(os.getpid(), [0])
    assert os.sched_getaffinity(0) == {0} and "linux-function" in codes()
    with pytest.raises(OSError, match="Invalid argument"):
        os.sched_setaffinity(0, [])
    with open(tmp_path / "data", "wb") as file:
        os.posix_fadvise(descriptor := file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        os.fdatasync(descriptor)
    with pytest.raises(OSError, match="Bad file"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
