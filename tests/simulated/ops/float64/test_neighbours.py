"""Doubles in the parts of torch, and of torchport, that have machinery of their own."""

import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.distributed as dist
from torch import nn

F64 = torch.float64


def thirds():
    return torch.full((2,), 1 / 3, dtype=F64, device="cuda")


def floor(x):
    return torch.where(x > 0.5, x, 0.1)


def test_torchscript_takes_doubles():
    for converted in (torch.jit.script(floor), torch.jit.trace(floor, thirds())):
        assert converted(thirds()).tolist() == [0.1, 0.1]


def test_a_graph_replays_doubles():
    x, graph = thirds(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x * 2
    x.fill_(0.1)
    graph.replay()
    assert y.tolist() == [0.2, 0.2]


@pytest.mark.parametrize("as_views", [False, True])
def test_distributed_data_parallel(as_views):
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        linear = nn.Linear(2, 1).cuda().double()
        model = nn.parallel.DistributedDataParallel(linear, device_ids=[0], gradient_as_bucket_view=as_views)
        for scale in (1, 2, 4):  # the second step rebuilds the buckets
            model.zero_grad()
            model(thirds() * scale).sum().backward()
            assert linear.weight.grad.tolist() == [[scale / 3] * 2]
    finally:
        dist.destroy_process_group()


def test_sending_to_a_process_shares_memory():
    x = thirds()
    received = pickle.loads(ForkingPickler.dumps(x))
    x[0] = 1
    assert received.is_cuda and received.tolist() == [1, 1 / 3]


def test_a_tensor_subclass_can_become_double():
    class Image(torch.Tensor):
        pass

    image = torch.ones(2, device="cuda").as_subclass(Image).double()
    assert isinstance(image, Image) and (image / 3).tolist() == thirds().tolist()


@pytest.mark.parametrize("policy", ["exact", "demote", "error"])
def test_singles_can_be_written_into_a_host_double():
    log, loss = torch.zeros(3, dtype=F64), torch.full((), 0.5, device="cuda")
    log[0] = loss
    log[1:].copy_(loss)
    assert log.tolist() == [0.5] * 3 and loss.type_as(log).dtype == F64


def test_bincount_with_integer_weights_counts_in_double():
    indices = torch.tensor([0, 1, 1], device="cuda")
    counts = torch.bincount(indices, indices + 2**40)
    assert counts.dtype == F64 and counts.tolist() == [2**40, 2**41 + 2]
