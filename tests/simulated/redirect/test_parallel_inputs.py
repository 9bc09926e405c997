"""DataParallel and DistributedDataParallel move the containers that torch's own move on CUDA, and no others."""

import collections
import dataclasses
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils.rnn import pack_sequence


class Batch(dict):
    pass


class Items(list):
    pass


class Pair(tuple):
    def __new__(cls, first, second):
        return super().__new__(cls, (first, second))


class KeysAreAttributes(dict):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.__dict__ = self


class ReadOnly(dict):
    def __setitem__(self, key, value):
        raise TypeError("read-only")


@dataclasses.dataclass
class Record:
    x: torch.Tensor


Named = collections.namedtuple("Named", "x")


class Receiver(nn.Linear):
    def forward(self, batch):
        self.received = batch
        return self.weight.sum()


@pytest.fixture(params=["DataParallel", "DistributedDataParallel"])
def received(request, target, monkeypatch):
    """What the wrapped module is given for a batch."""

    def call(batch, by_name=False):
        model(batch=batch) if by_name else model(batch)
        return model.module.received

    if is_distributed := request.param == "DistributedDataParallel":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    model = getattr(nn.parallel, request.param)(Receiver(1, 1).cuda(), device_ids=[0])
    yield call
    if is_distributed:
        dist.destroy_process_group()


def test_subclasses_of_dict_list_and_tuple_move(received):
    x = torch.ones(1)
    for kind in (Batch, KeysAreAttributes, ReadOnly, collections.OrderedDict):
        for by_name in (False, True):
            got = received(batch := kind(x=x), by_name)
            assert type(got) is kind and got["x"].is_cuda and batch["x"] is x
    assert received(KeysAreAttributes(x=x)).x.is_cuda
    assert received(Items([Batch(x=Named(x))]))[0]["x"].x.is_cuda
    assert received(Pair(1, x))[1].is_cuda
    packed = received(on_host := pack_sequence([x]))
    assert packed.data.is_cuda and packed.batch_sizes is on_host.batch_sizes


def test_other_objects_are_passed_as_they_are(received):
    for thing in (Record(torch.ones(1)), collections.UserDict(x=torch.ones(1)), {torch.ones(1)}):
        assert received([thing])[0] is thing


def test_the_module_cannot_change_the_callers_batch(received):
    batch = {"labels": torch.ones(1).cuda(), "names": ["a"]}
    got = received(batch)
    got.pop("labels"), got["names"].clear()
    assert list(batch) == ["labels", "names"] and batch["names"] == ["a"]


def test_gather_joins_a_dict_subclass(target):
    joined = nn.parallel.gather([Batch(x=[torch.full((1,), n).cuda()]) for n in (1, 2)], "cpu")
    assert type(joined) is Batch and joined["x"][0].tolist() == [1, 2] and not joined["x"][0].is_cuda


def test_a_dict_subclass_is_rebuilt_by_its_constructor(received):
    class Frozen(dict):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            vars(self).update(self)

        def __setitem__(self, key, value):
            raise RuntimeError("frozen")

    got = received(Frozen(x=torch.ones(1), n=1))
    assert type(got) is Frozen and got["x"].is_cuda and got.x.is_cuda and got.n == 1


def test_gather_keeps_torchs_named_results(target):
    assert nn.parallel.gather([torch.ones(1, 2).cuda().max(1)], 0).values.tolist() == [1]
