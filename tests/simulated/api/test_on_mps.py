import copy

import pytest
import torch

import torchport


@pytest.mark.parametrize("spec", ["auto", "gpu", "MPS", 0, "mps:0"])
def test_specs_find_mps(spec):
    assert torchport.device(spec).type == "mps"


@pytest.mark.parametrize("spec", ["cuda", 1, "mps:1"])
def test_absent_devices_list_the_present_ones(spec):
    with pytest.raises(torchport.TorchportError, match="This machine has: mps, cpu"):
        torchport.device(spec)


@pytest.mark.parametrize("make", [torch.optim.Adam, lambda params: torch.optim.SGD(params, 0.1, momentum=0.9)])
def test_training_continues_after_a_move(make):
    def step(model, optimizer):
        optimizer.zero_grad()
        model(torch.ones(3, device=model.weight.device)).square().sum().backward()
        optimizer.step()

    stays = torch.nn.Linear(3, 2)
    moves = copy.deepcopy(stays)
    pairs = [(model, make(model.parameters())) for model in (stays, moves)]
    for device in ("mps", "cpu", "mps"):
        for pair in pairs:
            step(*pair)
        assert torchport.to(pairs[1], device) is pairs[1]
        for name, value in pairs[1][1].state[moves.weight].items():
            assert value.device.type == ("cpu" if name == "step" else device)
    torch.testing.assert_close(moves.weight.cpu(), stays.weight)


def test_float64_is_explained_and_nothing_is_half_moved():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2, bias=False).double())
    with pytest.raises(TypeError, match=r"\['net'\].1.weight is torch.float64.*test_on_mps.py:\d+.*torch.float32"):
        torchport.to({"net": model}, "mps")
    assert all(parameter.is_cpu for parameter in model.parameters())


def test_a_packed_sequence_keeps_its_lengths_on_the_host():
    packed = torchport.to(torch.nn.utils.rnn.pack_sequence([torch.ones(2, 1)]), "mps")
    assert packed.data.is_mps and packed.batch_sizes.is_cpu


def test_to_numpy_fetches_from_the_device():
    x = torch.tensor([1.5], device="mps", requires_grad=True)
    assert torchport.to_numpy({"x": x.bfloat16()})["x"].tolist() == [1.5]


@pytest.mark.parametrize(("real", "written_for"), [("mps", "cuda"), ("cpu", "cuda"), ("cpu", "mps"), ("mps", "mps")])
def test_under_run_the_answers_match_what_tensors_report(real, written_for):
    with torchport.enable(device=real, written_for=written_for):
        for spec in ("auto", "gpu", "cuda", "mps", 0):
            assert torchport.device(spec).type == torchport.to([torch.ones(1)], spec)[0].device.type == written_for
        doubles = torchport.to(torch.tensor([0.1], dtype=torch.float64), "auto")
        assert doubles.device.type == written_for and torchport.to_numpy(doubles).tolist() == [0.1]
        assert torchport.to(doubles, -1).device.type == "cpu"
        with pytest.raises(torchport.TorchportError, match="index is 0"):
            torchport.device("cuda:1")


def test_a_collated_float_reaches_mps_with_a_dtype():
    batch = torch.utils.data.default_collate([{"weight": 0.5, "label": 1}])
    with pytest.raises(TypeError, match=r"\['weight'\] is torch.float64.*dtype=torch.float32"):
        torchport.to(batch, "mps")
    move = lambda batch: torchport.to(batch, "auto", dtype=torch.float32)  # noqa: E731
    for moved in (move(batch), torch.compile(move, fullgraph=True, backend="eager")(batch)):
        assert moved["weight"].is_mps and moved["weight"].tolist() == [0.5] and moved["label"].dtype == torch.int64


def test_copies_wait_and_the_host_casts():
    source = torch.ones(2**16)
    uploaded = torchport.to(source, "mps", non_blocking=True)
    source.zero_()
    assert torchport.to(uploaded, "cpu", non_blocking=True).min() == 1
    assert torchport.to(uploaded, "cpu", torch.float64).min() == 1
    model = torchport.to(torch.nn.LayerNorm(2**16).double(), "mps", torch.float32)
    assert model.weight.is_mps and torchport.to(model, "cpu", torch.float64, True).weight.min() == 1


def test_an_indexed_device_equals_a_tensors():
    assert torchport.device() == torch.device("mps") != torch.ones(1, device="mps").device
    for spec in ("auto", "mps", "cpu", "meta", 0):
        assert torchport.to(torch.ones(1), spec).device == torchport.device(spec, indexed=True)


@pytest.mark.parametrize(("real", "written_for"), [("mps", "cuda"), ("cpu", "cuda"), ("cpu", "mps"), ("mps", "mps")])
def test_under_run_an_indexed_device_equals_a_tensors(real, written_for):
    with torchport.enable(device=real, written_for=written_for):
        move = lambda x: torchport.to([x], torchport.device(), torch.float16)[0]  # noqa: E731
        for moved in (move(torch.ones(1)), torch.compile(move, fullgraph=True, backend="eager")(torch.ones(1))):
            assert moved.device == torchport.device(indexed=True) and moved.dtype == torch.float16


def test_an_indexed_device_is_the_current_gpu():
    with torchport.enable(device="mps", written_for="cuda", gpus=2), torch.cuda.device(1):
        assert torchport.device(indexed=True) == torch.device("cuda:1") == torch.ones(1, device="cuda").device


def test_a_modules_own_to_never_gets_a_dtype_for_its_device():
    class Remembers(torch.nn.Linear):
        def to(self, device):
            self.place = torch.device(device)
            return super().to(device)

    class Holds(torch.nn.Linear):
        table = torch.ones(2)

        def to(self, device, dtype=None):
            self.table = self.table.to(device=device, dtype=dtype)
            return super().to(device, dtype)

    remembers, holds = Remembers(1, 1), Holds(1, 1)
    for device, dtype in (("mps", torch.float16), ("cpu", torch.float64)):
        torchport.to([remembers, holds], device, dtype)
        assert remembers.place.type == device
        assert {(x.device.type, x.dtype) for x in (remembers.weight, holds.weight, holds.table)} == {(device, dtype)}
