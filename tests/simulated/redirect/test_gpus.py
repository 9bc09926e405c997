"""Every way to ask about the GPUs agrees, and what is invented about them is reported."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torchport
from torchport.core.runtime import Runtime
from torchport.gpus.locations import ON_HOST
from torchport.redirect.context import Redirect


@pytest.fixture(params=["mps", "cpu"])
def second_rank(request, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    with torchport.enable(request.param, written_for="cuda", quiet=True):
        yield


def test_all_name_the_ranks_gpu(second_rank):
    x = torch.ones(1, device=torchport.device("cuda:1"))
    assert x.device == x.untyped_storage().device == torchport.device(1) == torch.device("cuda:1")
    assert x.get_device() == torch.cuda.current_device() == 1
    assert [Redirect.active.locations.location_of(each) for each in (x, x.cpu(), x.to("meta"))] == [1, ON_HOST, None]
    with pytest.raises(torchport.TorchportError, match="highest cuda index is 1"):
        torchport.device(2)


def merged():
    return any(row["code"] == "gpus" for row in Runtime.active.events.as_json()["substitutions"])


def test_without_the_flag_a_rank_has_one_gpu(second_rank):
    weight = torch.nn.Parameter(torch.ones(2, device="cuda"))
    assert weight.to(1) is weight and not merged()
    assert weight.to("cuda:0") is weight and merged()
    step = torch.compile(lambda x: x + torch.ones(2, device=x.device), backend="eager", fullgraph=True)
    others = step(weight), torch.ops.aten.empty([1], device=torch.device("cuda:0")), torch.ones(1, device=0)
    assert all(each.cuda() is each and each.device == weight.device for each in others)
    assert torch.nn.DataParallel(torch.nn.Identity(), [0, 1])(weight) is weight


def test_a_rank_saves_and_restores_its_own_random_state(second_rank):
    states = torch.cuda.get_rng_state_all()
    with torch.random.fork_rng():
        drawn = torch.rand(4, device="cuda").tolist()
    assert torch.rand(4, device="cuda").tolist() == drawn
    torch.cuda.set_rng_state_all([torch.cuda.get_rng_state(), states[1]])
    assert torch.rand(4, device="cuda").tolist() == drawn and not merged()


def test_choosing_another_ranks_gpu_is_reported(second_rank):
    torch.cuda.set_device(0)
    assert merged()


def test_each_thread_has_its_own_current_gpu(second_rank):
    with ThreadPoolExecutor(1) as other:
        with torch.cuda.device(0):
            assert (torch.cuda.current_device(), other.submit(torch.cuda.current_device).result()) == (0, 1)
        other.submit(torch.cuda.set_device, 0).result()
        assert (torch.cuda.current_device(), other.submit(torch.cuda.current_device).result()) == (1, 0)


def test_hidden_gpus_are_hidden_from_torchport_device(target, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert torchport.device() == torch.device("cpu")
    with pytest.raises(torchport.TorchportError, match="there is no cuda device"):
        torchport.device("cuda")


def invented():
    rows = Runtime.active.events.as_json()["substitutions"]
    return [(row["what"], row["grade"], row["file"]) for row in rows if row["code"].startswith("invented-")]


@pytest.mark.parametrize(
    ("read", "what"),
    [
        (lambda: torch.cuda.get_device_capability(), "CUDA device properties"),
        (lambda: torch.cuda.get_arch_list(), "CUDA device properties"),
        (lambda: torch.cuda.get_device_properties(0).warp_size, "CUDA device properties"),
        (lambda: torch.version.cuda, "the CUDA version"),
        (lambda: torch.backends.cudnn.version(), "the cuDNN version"),
        (lambda: torch.cuda.nccl.version(), "the NCCL version"),
    ],
)
def test_an_invented_value_is_reported_when_it_is_read(target, read, what):
    assert torch.cuda.get_device_name() and torch.cuda.get_device_properties(0).total_memory and invented() == []
    assert read() and invented() == [(what, "differs", __file__)]
