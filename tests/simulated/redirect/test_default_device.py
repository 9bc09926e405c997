from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from snapshots import differences, snapshot
from torch.utils.data import DataLoader, WeightedRandomSampler, random_split

import torchport
from torchport.redirect.api_patches import api_patches


@pytest.fixture(autouse=True)
def reset():
    yield
    torchport.set_default_device(None)
    api_patches.remove("tensor types")
    torch.set_default_dtype(torch.float32)


def made():
    tensors = [torch.zeros(1), torch.tensor([1]), torch.fft.fftfreq(2), torch.normal(0.0, 1.0, (1,)), torch.eye(1)]
    return {
        tensor.device.type
        for tensor in (*tensors, torch.nn.Linear(1, 1).weight, torch.get_default_device())
        if torch.is_tensor(tensor)
    }


def test_blocks_nest_over_the_global_choice():
    host = torch.ones(1)
    torchport.set_default_device("mps")
    assert made() == {"mps"} and torch.get_default_device() == torch.device("mps:0")
    with torchport.default_device("meta"):
        with torchport.default_device("cpu"):
            assert made() == {"cpu"}
        assert made() == {"meta"}
    with torch.device("meta"):
        assert torch.nn.Linear(1, 1).weight.is_meta
    assert made() == {"mps"} and torch.zeros_like(host).is_cpu and torch.normal(host, 1.0).is_cpu


def test_every_thread_and_each_its_own_block():
    def in_own_block(device):
        with torchport.default_device(device):
            return {kind for _ in range(5) for kind in made()}

    with ThreadPoolExecutor(32) as pool, torchport.default_device("mps"):
        assert pool.submit(made).result() == {"mps"}
        devices = ["cpu", "meta"] * 16
        assert list(pool.map(in_own_block, devices)) == [{device} for device in devices]


def test_other_ops_are_left_alone_and_all_is_put_back():
    with torchport.default_device("mps"):
        made()
    before, add = snapshot(), torch.add
    with torchport.default_device("mps"):
        assert torch.add is add and not torch.overrides.has_torch_function((torch.ones(1),))
    assert differences(before, snapshot()) == []


def test_explicit_device_wins_and_warns_once():
    with torchport.default_device("mps", warn=True), pytest.warns(UserWarning, match="overrides") as caught:
        assert torch.ones(1, device="cpu").is_cpu and torch.zeros(1, device="cpu").is_cpu
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("device", ["mps", "meta"])
def test_shuffling(device):
    numbers = list(range(6))
    with torchport.default_device(device):
        loaders = [
            DataLoader(numbers, shuffle=True, collate_fn=sum, generator=each) for each in (None, torch.Generator())
        ]
        loaders.append(
            DataLoader(numbers, collate_fn=sum, sampler=WeightedRandomSampler([1] * 6, 6, replacement=False))
        )
        assert [sorted(loader) for loader in loaders] == [numbers] * 3
        assert sorted(number for part in random_split(numbers, [2, 4]) for number in part) == numbers


def test_loader_workers_stay_on_the_host():
    with torchport.default_device("mps"):
        loader = DataLoader(list(range(4)), batch_size=4, shuffle=True, num_workers=1, multiprocessing_context="fork")
        assert sorted(next(iter(loader)).tolist()) == [0, 1, 2, 3]


def test_compiled_code_follows_a_change_of_default():
    torch.compiler.reset()
    compiled = torch.compile(lambda: torch.ones(2) + 1, backend="aot_eager")
    for device in ("mps", "cpu", "mps"):
        with torchport.default_device(device):
            assert compiled().device.type == device


def test_survives_enable_and_disable():
    torchport.set_default_device("mps")
    with torchport.enable("mps", written_for="cuda", quiet=True):
        assert made() == {"cuda"}
    assert made() == {"mps"}


def test_mps_tensor_types_alone():
    torchport.install_tensor_types()
    x = torch.mps.FloatTensor([1.5])
    assert isinstance(x, torch.mps.FloatTensor) and not isinstance(x.cpu(), torch.mps.FloatTensor)
    assert torch.ones(1).type(x.type()).is_mps and x.type(torch.mps.LongTensor).tolist() == [1]
    assert torch.nn.Linear(1, 1).type(torch.mps.HalfTensor).weight.type() == "torch.mps.HalfTensor"
    assert torch.mps.IntTensor(2, 3).shape == (2, 3) and x.type(torch.FloatTensor).is_cpu
    torch.set_default_tensor_type("torch.mps.HalfTensor")
    assert (torch.Tensor([1]).type(), torch.ones(1).type()) == ("torch.mps.HalfTensor",) * 2
    torch.set_default_tensor_type(torch.FloatTensor)
    assert torch.Tensor([1]).type() == "torch.FloatTensor"
