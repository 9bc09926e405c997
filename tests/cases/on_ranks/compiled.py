"""Compiled models that are sharded, against the eager model that is not."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from training import GPU, RANK, RANKS, assert_same, batches, mesh, pair, train

BACKEND = "aot_eager"


def case_tensor_parallel():
    model, alone = pair(lambda: nn.Sequential(nn.Linear(5, 4 * RANKS), nn.GELU(), nn.Linear(4 * RANKS, 3)))
    parallelize_module(model, mesh(), {"0": ColwiseParallel(), "2": RowwiseParallel()})
    train(torch.compile(model, backend=BACKEND, fullgraph=True), False), train(alone, False)
    assert_same(model, alone)


def case_fully_shard():
    model, alone = pair(lambda: nn.Sequential(nn.Sequential(nn.Linear(5, 7), nn.Tanh()), nn.Linear(7, 3)))
    model[0] = fully_shard(torch.compile(model[0], backend=BACKEND))
    train(fully_shard(model), True), train(alone, False)
    assert_same(model, alone)


def case_classic_fsdp():
    model, alone = pair()
    model = FullyShardedDataParallel(model, device_id=GPU, use_orig_params=True)
    train(torch.compile(model, backend=BACKEND), True), train(alone, False)
    torch.testing.assert_close(model(batches()[0]), alone(batches()[0]))


def case_collectives():
    @torch.compile(backend=BACKEND, fullgraph=True)
    def average(tensor):
        tensor = tensor * 2
        dist.all_reduce(tensor, dist.ReduceOp.AVG)
        return tensor + 1

    assert average(torch.tensor([RANK + 1.0], device="cuda")).item() == RANKS + 2
