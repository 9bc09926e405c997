"""Sharding and collectives. `make sharding` runs all the cases of which this runs the main ones."""

import socket
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import torchport
from torchport.core.callers import ModuleSet
from torchport.core.runtime import Runtime
from torchport.redirect.distributed import work
from torchport.redirect.placement import storage_resize

CASES = Path(__file__).parents[2] / "cases"
LOOPBACK = {"GLOO_SOCKET_IFNAME": next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))}
ON_TWO_RANKS = """
    collective_calls synchronized_batch_norm compression_hooks without_a_mesh offloaded from_meta original_parameters
    columns_and_rows attention random_ checkpoints.case_fully_shard in_the_background
"""


@pytest.mark.parametrize("device", ["sim", "cpu"])
def test_two_ranks(cli, device):
    cases = [CASES / "run_ranks.py", CASES / "on_ranks", *ON_TWO_RANKS.split()]
    done = cli("run", "--device", device, "--gpus", 2, *cases, env=LOOPBACK)
    assert done.returncode == 0 and "30 of 30\n" in done.stdout, done.stdout + done.stderr


def row_codes():
    return {row["code"] for row in Runtime.active.events.as_json()["substitutions"]}


@pytest.fixture
def one_rank(on_mps, monkeypatch):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def test_one_rank_copies_nothing_through_the_host(one_rank):
    given = torch.tensor([1.0, 2.0], device="cuda")
    calls = (
        lambda out: dist.all_gather([out], given),
        lambda out: dist.all_gather_into_tensor(out.view(1, 2), given),
        lambda out: dist.reduce_scatter(out, [given], dist.ReduceOp.AVG),
        lambda out: dist.reduce_scatter_tensor(out, given),
        lambda out: dist.all_to_all([out], [given]),
        lambda out: dist.all_to_all_single(out, given, [2], [2]),
        lambda out: dist.gather(given, [out]),
        lambda out: dist.scatter(out, [given]),
        lambda out: dist.all_reduce(out.copy_(given), dist.ReduceOp.PRODUCT),
        lambda out: dist.broadcast(out.copy_(given), 0),
    )
    for call in calls:
        call(out := torch.zeros_like(given))
        assert out.tolist() == [1, 2]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda())
    model(given).sum().backward()
    assert model.module.weight.grad.tolist() == [[1, 2]] and "collective" not in row_codes()


@pytest.mark.parametrize(
    "call",
    [
        lambda two, three: dist.all_gather_into_tensor(three, two),
        lambda two, three: dist.all_to_all_single(two, two.clone(), [3], [3]),
        lambda two, three: dist.all_to_all([two, two], [two, two]),
        lambda two, three: dist.all_gather([three], two),
    ],
)
def test_one_rank_refuses_sizes_that_do_not_fit(one_rank, call):
    with pytest.raises((RuntimeError, ValueError), match="size|for each of the 1 ranks"):
        call(torch.ones(2, device="cuda"), torch.ones(3, device="cuda"))


def test_waiting_raises_what_went_wrong_in_the_background(one_rank):
    def lose_the_peer():
        raise RuntimeError("Connection closed by peer")

    with pytest.raises(RuntimeError, match="closed by peer"):
        work.in_background(lose_the_peer, []).wait()


def test_waiting_can_time_out(one_rank):
    arrival = torch.futures.Future()
    handle = work.in_background(arrival.wait, [])
    with pytest.raises(dist.DistBackendError, match="Timed out"):
        handle.wait(timedelta(milliseconds=1))
    arrival.set_result(None)
    assert handle.wait(timedelta(seconds=100))


@pytest.mark.parametrize("can_swap", sorted({False, storage_resize.can_swap_memory()}))
def test_a_storage_shrinks_and_grows(monkeypatch, can_swap):
    monkeypatch.setattr(storage_resize, "can_swap_memory", lambda: can_swap)
    with torchport.enable("mps", written_for="cuda", quiet=True):
        tensor = torch.arange(2**18, dtype=torch.float32, device="cuda")
        storage, first, before = tensor.untyped_storage(), tensor[:2], torch.cuda.memory_allocated()
        assert storage.resize_(8).nbytes() == 8 and first.tolist() == [0, 1]
        storage.resize_(0)
        assert tensor.untyped_storage().size() == 0
        assert (torch.cuda.memory_allocated() < before) == can_swap == ("storage-resize" not in row_codes())
        assert storage.resize_(2**20).nbytes() == 2**20
        tensor.fill_(3)
        assert first.tolist() == [3, 3]


def test_the_nearest_name_decides_whether_a_module_is_in_a_set():
    modules = ModuleSet({"a", "a.b.c", "a.named"})
    for name in ("a.b", "a.named"):
        modules.exclude(name)
    assert [name for name in ("a.x", "a.b", "a.b.x", "a.b.c.x", "a.named") if name in modules] == [
        "a.x",
        "a.b.c.x",
        "a.named",
    ]
