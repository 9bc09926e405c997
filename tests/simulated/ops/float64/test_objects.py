"""Doubles as Python objects: parameters, copies, files and text."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch import nn

F64 = torch.float64
THIRDS = [1 / 3, 2 / 3, 4 / 3]


def thirds():
    return torch.tensor(THIRDS, dtype=F64, device="cuda")


def train(model, optimizer, steps=3):
    weight = next(model.parameters())
    x = torch.linspace(-1, 1, 12, dtype=F64).view(4, 3).to(weight)
    for _ in range(steps):
        optimizer.zero_grad()
        model(x).sin().sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_training_equals_the_cpus(kind, options):
    host = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 1)).double()
    device = copy.deepcopy(host).cuda()
    for model in (host, device):
        train(model, kind(model.parameters(), lr=0.1, **options))
    torch.testing.assert_close(device.state_dict(), host.state_dict(), check_device=False, rtol=1e-7, atol=1e-7)


def test_an_optimizer_keeps_its_parameters_through_conversions():
    model = nn.Linear(3, 2)
    weight, optimizer, calls = model.weight, torch.optim.SGD(model.parameters(), lr=0.1), []
    weight.note = "kept"
    weight.register_hook(lambda grad: calls.append("hook"))
    weight.register_post_accumulate_grad_hook(lambda _: calls.append("post"))
    for convert in (model.cuda, model.double, model.float, model.double, model.cpu, model.cuda, model.float):
        convert()
        assert model.weight is weight and isinstance(weight, nn.Parameter) and weight.note == "kept"
        assert weight.grad is None or (weight.grad.dtype, weight.grad.device) == (weight.dtype, weight.device)
        before = weight.tolist()
        train(model, optimizer, steps=1)
        assert weight.tolist() != before
    assert type(weight) is nn.Parameter and vars(weight) == {"note": "kept"} and calls == ["hook", "post"] * 7


def test_a_graph_from_before_a_conversion_does_not_lose_gradients_quietly():
    model = nn.Linear(1, 1).cuda()
    loss = (model.bias + 1).sum()
    model.double()
    with pytest.raises(RuntimeError, match="Convert the model before the forward pass"):
        loss.backward()


def test_assigning_data():
    parameter, source = nn.Parameter(torch.zeros(3, device="cuda")), thirds()
    parameter.data = source
    source[0] = 5
    assert parameter.tolist() == [5, *THIRDS[1:]] and parameter.requires_grad
    parameter.data = thirds()[1:]
    assert parameter.tolist() == THIRDS[1:] and parameter.shape == (2,)
    made_as_double = nn.Parameter(thirds())
    made_as_double.data = torch.ones(1)
    assert type(made_as_double) is nn.Parameter and made_as_double.tolist() == [1]


def test_lazy_module():
    model = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d()).double().cuda()
    model(torch.rand(4, 3, dtype=F64, device="cuda")).sum().backward()
    assert model[0].weight.grad.shape == (2, 3) and model[1].running_mean.dtype == F64


def test_deepcopy_keeps_ties_and_shares_nothing():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).cuda().double()
    model[1].weight = model[0].weight
    copied = copy.deepcopy(model)
    assert (
        copied[0].weight is copied[1].weight and isinstance(copied[0].weight, nn.Parameter) and copied[0].weight.is_cuda
    )
    assert torch.equal(copied[0].weight, model[0].weight)
    copied[0].weight.data.zero_()
    assert model[0].weight.any()


def test_shallow_copy_stays_on_the_device():
    x = thirds()
    copied = copy.copy(x)
    x[0] = 0
    assert copied.is_cuda and copied.tolist() == x.tolist()


@pytest.mark.parametrize("zipped", [True, False])
def test_saving_and_loading(zipped):
    x, file = thirds(), io.BytesIO()
    torch.save({"x": x, "tail": x[1:], "p": nn.Parameter(x * 1j)}, file, _use_new_zipfile_serialization=zipped)
    assert b"torchport" not in file.getvalue()
    file.seek(0)
    loaded = torch.load(file, weights_only=zipped)  # torch 2.16 refuses the old format otherwise
    assert loaded["x"].is_cuda and loaded["x"].tolist() == THIRDS
    assert isinstance(loaded["p"], nn.Parameter) and loaded["p"].imag.tolist() == THIRDS
    loaded["tail"].zero_()
    assert loaded["x"].tolist() == [THIRDS[0], 0, 0]
    file.seek(0)
    assert type(torch.load(file, map_location="cpu", weights_only=zipped)["x"]) is torch.Tensor


def test_pickle():
    loaded = pickle.loads(pickle.dumps(thirds().requires_grad_()))
    assert loaded.is_cuda and loaded.requires_grad and loaded.tolist() == THIRDS


def test_safetensors(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    safetensors.save_file({"a": thirds(), "b": -thirds()}, tmp_path / "file")
    loaded = safetensors.load_file(tmp_path / "file", device="cuda")
    assert loaded["a"].is_cuda and loaded["a"].tolist() == (-loaded["b"]).tolist() == THIRDS


def test_printing():
    suffix = repr(torch.ones(1, device="cuda")).removeprefix("tensor([1.]").removesuffix(")")
    assert repr(thirds()) == f"tensor([0.3333, 0.6667, 1.3333]{suffix}, dtype=torch.float64)"
    assert str(nn.Parameter(thirds())).startswith("Parameter containing:\ntensor([0.3333")
    assert "grad_fn=<MulBackward0>" in str(thirds().requires_grad_() * 2)
    assert f"{thirds()[0]:.12f}" == "0.333333333333"


def test_reading_values():
    x = thirds()
    assert x[0].item() == float(x[0]) == x.numpy(force=True)[0] == x.cpu().numpy()[0] == THIRDS[0]
    assert [each.item() for each in x] == THIRDS and x.type() == "torch.cuda.DoubleTensor"
    for convert in (np.asarray, lambda tensor: tensor.numpy()):
        with pytest.raises(TypeError, match="Tensor.cpu"):
            convert(x)
