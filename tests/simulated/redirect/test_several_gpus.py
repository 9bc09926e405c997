"""`--gpus N`: where tensors are, and that a move between GPUs is a copy."""

import copy
import io
import os
import pickle
import subprocess
import zipfile

import pytest
import torch
from torch import nn

import torchport
from torchport.core.errors import UsageError
from torchport.core.runtime import Runtime
from torchport.gpus import tracker
from torchport.redirect.context import Redirect

FIRST, SECOND = torch.device("cuda:0"), torch.device("cuda:1")


@pytest.fixture(params=["mps", "cpu"])
def two_gpus(request):
    with torchport.enable(request.param, written_for="cuda", gpus=2, quiet=True):
        yield request.param
        assert Runtime.active is None or "feature-off" not in differing()


def differing():
    return {row["code"] for row in Runtime.active.events.as_json()["substitutions"] if row["grade"] == "differs"}


def gpus_of(*tensors):
    return [tensor.get_device() for tensor in tensors]


@pytest.mark.parametrize("value", [0, -1, 65, 1.5, "two", True])
def test_a_bad_count_is_refused(value):
    with pytest.raises(torchport.TorchportError, match="whole number from 1 to 64"):
        torchport.enable("cpu", gpus=value)


def test_too_many_names_the_flag(two_gpus):
    for ask in (lambda: torch.ones(1, device=2), lambda: torch.cuda.set_device(2), lambda: torchport.device(2)):
        with pytest.raises(torchport.TorchportError, match="--gpus 3"):
            ask()


def test_the_flag_is_reported_where_it_does_nothing():
    with torchport.enable("mps", written_for="mps", gpus=2, quiet=True):
        assert differing() == {"gpus"}


def test_a_process_on_one_gpu_follows_nothing(two_gpus):
    torch.cuda.set_device(1)
    x = torch.ones(2, device="cuda", requires_grad=True)
    seen = []
    x.register_hook(lambda _: seen.append(torch.cuda.current_device()))
    (x * 2).sum().backward()
    assert x.device == (x + 1).device == x.grad.device == SECOND and x.to(1) is x and seen == [1]
    assert not Redirect.active.several.are_in_use


def test_every_way_to_place(two_gpus):
    old, host = torch.ones(2, device=FIRST) * 2, torch.ones(2)
    with torch.cuda.device(1):
        current = [old.cuda(), old.to("cuda"), torch.cuda.FloatTensor(2), torch.zeros(2, device="cuda")]
    with torch.device("cuda:1"):
        current.append(nn.Linear(2, 2).weight)
    there = host.cuda(1)
    named = [old.to(1), old.to(there), old.type_as(there), torch.as_tensor(old, device=1), there.new_tensor([1])]
    named += [torch.zeros_like(old, device=SECOND), nn.Linear(2, 2).to(1).bias, nn.Linear(2, 2).to(there).bias]
    named += [copy.deepcopy(there), torch.empty(0, device=1).set_(old.untyped_storage().cuda(1))]
    named += [there.type(torch.cuda.HalfTensor), torch.ops.aten.zeros([2], device=SECOND)]
    assert gpus_of(*current, *named) == [1] * 17
    assert gpus_of(old, old + 1, there.cuda(), there.cpu()) == [0, 0, 0, -1]
    assert differing() == set()


def test_a_move_between_gpus_is_a_copy(two_gpus):
    x = torch.zeros(2, device=0) + 1
    for moved in (x.to(1), x.cuda(1), torch.as_tensor(x, device=1), x.to(torch.ones(1, device=1))):
        result = moved * 1
        assert result.to(1) is result
        moved.add_(1)
        result.to(0).add_(1)
        assert (x.tolist(), result.tolist()) == ([1, 1], [1, 1])
    assert gpus_of(x.copy_(moved), x[0], x.to(torch.half)) == [0, 0, 0]


@pytest.mark.parametrize(
    ("two_gpus", "dtype"),
    [("mps", torch.float32), ("mps", torch.float64), ("cpu", torch.float32)],
    indirect=["two_gpus"],
)
def test_a_model_over_two_gpus_trains(two_gpus, dtype):
    def train(devices):
        torch.manual_seed(0)
        layers = nn.ModuleList(nn.Linear(3, 3).to(device, dtype) for device in devices)
        optimizer = torch.optim.Adam(layers.parameters(), lr=0.1, foreach=True)
        for _ in range(2):
            x = torch.ones(2, 3, dtype=dtype)
            for layer in layers:
                x = layer(x.to(layer.weight.device)).tanh().chunk(2)[0].repeat(2, 1)
            optimizer.zero_grad()
            x.cpu().sum().backward()
            nn.utils.clip_grad_norm_(layers.parameters(), 0.1)
            optimizer.step()
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        for layer, device in zip(layers, devices, strict=True):
            assert gpus_of(layer.bias, layer.bias.grad, optimizer.state[layer.bias]["exp_avg"]) == [device] * 3
        return [each.detach().cpu() for each in layers.parameters()]

    torch.testing.assert_close(train([0, 0, 0]), train([1, 0, 1]))
    assert differing() <= {"float64-class"}


def test_gradients_return_through_writes_and_run_on_their_gpu(two_gpus):
    source, other = (torch.ones(2, device=0, requires_grad=True) for _ in range(2))
    target, seen = torch.zeros(2, 2, device=1), []
    target[0], _ = source, target[1].copy_(other)
    target.register_hook(lambda _: seen.append(torch.zeros(1, device="cuda")))
    (target * 2).sum().backward()
    assert gpus_of(source.grad, other.grad, *seen) == [0, 0, 1]


def test_hooks_from_before_the_second_gpu_run_on_their_own(two_gpus):
    first, host, seen = torch.ones(2, device=0, requires_grad=True), torch.ones(2, requires_grad=True), []
    for each in (first, host):
        each.register_hook(lambda _: seen.append(torch.cuda.current_device()))
    for each in (first, host):
        each.to(1).sum().backward()
    assert seen == [0, 0] and differing() == set()


def test_the_current_gpu_around_a_backward_function_is_right_or_reported(two_gpus):
    first, seen = torch.ones(1, device=0, requires_grad=True), []

    class Nesting(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)

        @staticmethod
        def backward(ctx, gradient):
            first.backward(torch.ones_like(first))
            seen.append(torch.cuda.current_device())
            return gradient

    result = Nesting.apply(torch.ones(1, device=1, requires_grad=True))
    result.grad_fn.register_hook(lambda *_: seen.append(torch.cuda.current_device()))
    result.to(0).backward(retain_graph=True)
    assert seen == [1, 1] and differing() == set()
    result.grad_fn.register_prehook(lambda _: seen.append(torch.cuda.current_device()))
    result.to(0).backward()
    assert differing() == {"unknown-location"}


@pytest.mark.filterwarnings("ignore:Sparse")
def test_tensors_that_live_on_the_host_know_their_gpu(two_gpus):
    double, sparse = torch.eye(2, dtype=torch.float64, device=0), torch.eye(2, device=0).to_sparse_csr()
    moved = [double.to(1), sparse.to(1)]
    results = [*moved, copy.deepcopy(moved[0]), moved[0].data, moved[0][0].float(), torch.load(saved(moved[0]))]
    results += [moved[1] @ torch.eye(2, device=1), moved[1].values(), torch.eye(2, device=1).to_sparse_csr()]
    assert gpus_of(*results, double * 2, sparse * 2) == [1] * 9 + [0, 0]
    moved[0].add_(1), moved[1].values().add_(1)
    assert double.sum().item() == sparse.to_dense().sum().item() == 2
    assert two_gpus == "cpu" or "cuda:1" in repr(moved[0])


def test_torchs_own_code_stays_on_the_gpu(two_gpus):
    torch.ones(1, device=0)
    x = torch.ones(2, 1, 3, device=1)
    results = [torch.distributions.Uniform(x, x + 1).sample(), nn.GRU(3, 2).to(1)(x)[1]]
    assert gpus_of(*results) == [1, 1] and "cuda:1" in str(x.device) and differing() == set()
    with pytest.raises(AssertionError, match="cuda:1 != cuda:0"):
        torch.testing.assert_close(x, x.to(0))


@pytest.mark.parametrize(
    ("device", "rng", "order"),
    [("mps", "native", (0, 1)), ("mps", "native", (1, 0)), ("cpu", "native", (1, 0)), ("mps", "cuda", (0, 1))],
)
def test_each_gpu_has_its_own_random_stream(device, rng, order):
    def draws(gpu):
        x = torch.rand(16, device=gpu)
        return torch.cat([x, nn.functional.dropout(x), torch.randn_like(x), x.double().normal_().float()]).tolist()

    with torchport.enable(device, written_for="cuda", rng=rng, quiet=True):
        torch.manual_seed(1)
        alone, later = draws(0), draws(0)
    with torchport.enable(device, written_for="cuda", gpus=2, rng=rng, quiet=True):
        torch.manual_seed(1)
        assert [draws(gpu) for gpu in order] == [alone, alone]
        states = torch.cuda.get_rng_state_all()
        with torch.cuda.device(1):
            torch.cuda.manual_seed(2)
            assert torch.cuda.initial_seed() == 2
        assert torch.cuda.initial_seed() == 1
        assert torch.equal(torch.cuda.default_generators[0].get_state(), states[0])
        assert draws(0) == later != draws(1)
        torch.cuda.set_rng_state_all(states)
        with torch.random.fork_rng():
            assert draws(1) == later
        assert [draws(1), draws(0)] == [later, later]


def test_activation_checkpoints_replay_the_second_gpus_stream(two_gpus):
    from torch.utils.checkpoint import checkpoint

    torch.ones(1, device=0)
    for reentrant in (False, True):
        x = torch.ones(64, device=1, requires_grad=True)
        y = checkpoint(nn.functional.dropout, x, use_reentrant=reentrant)
        torch.rand(1, device=1)
        before = torch.cuda.get_rng_state_all()
        y.sum().backward()
        assert x.grad.tolist() == y.tolist() and all(map(torch.equal, before, torch.cuda.get_rng_state_all()))


def saved(value):
    torch.save(value, file := io.BytesIO())
    file.seek(0)
    return file


def test_a_checkpoint_keeps_each_tensors_gpu(two_gpus):
    tensors = [torch.full((2,), 1.0 + place).to(device) for place, device in enumerate([1, "cpu", 0, 1])]
    for where, expected in (None, [1, -1, 0, 1]), ({"cuda:1": "cuda:0"}, [0, -1, 0, 0]), ("cuda:1", [1] * 4):
        loaded = torch.load(saved(tensors), map_location=where)
        assert gpus_of(*loaded) == expected and [each[0].item() for each in loaded] == [1, 2, 3, 4]


def test_such_a_checkpoint_loads_with_one_gpu_or_none(two_gpus):
    file = saved([torch.ones(1, device=1), torch.ones(1, device=0)])
    pickle.dumps(torch.ones(1, device=1))
    assert differing() == {"gpus"}
    with zipfile.ZipFile(file) as archive, zipfile.ZipFile(later := io.BytesIO(), "w") as edited:
        for name in archive.namelist():
            edited.writestr(name, archive.read(name).replace(b'"version": 1', b'"version": 2'))
    with pytest.raises(torchport.TorchportError, match="later version"):
        torch.load(io.BytesIO(later.getvalue()))
    torchport.disable()
    assert gpus_of(*torch.load(io.BytesIO(file.getvalue()))) == [-1, -1]
    torchport.enable(two_gpus, written_for="cuda", quiet=True)
    try:
        assert gpus_of(*torch.load(io.BytesIO(file.getvalue()))) == [0, 0]
    finally:
        torchport.disable()


class Replica(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm, self.unused = nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(1, 1)

    def forward(self, x, scale):
        assert x.device == self.layer.weight.device == torch.device("cuda", torch.cuda.current_device())
        y = self.norm(self.layer(x))
        return {"y": y, "loss": y.pow(3).sum() * scale}


@pytest.mark.filterwarnings("ignore:Was asked to gather")
def test_data_parallel_splits_the_batch(two_gpus):
    net, x = Replica().cuda(), torch.randn(7, 2)
    first = copy.deepcopy(net)
    parts = [first(x[:4].cuda(), 2), (second := copy.deepcopy(net))(x[4:].cuda(), 2)]
    (parts[0]["loss"] + parts[1]["loss"]).backward()
    out = nn.DataParallel(net, output_device=1)(x, scale=2)
    out["loss"].sum().backward()
    assert out["loss"].shape == (2,) and net.unused.bias.grad.tolist() == [0]
    torch.testing.assert_close(out["y"], torch.cat([part["y"] for part in parts]).to(1))
    torch.testing.assert_close(net.layer.weight.grad, first.layer.weight.grad + second.layer.weight.grad)
    torch.testing.assert_close(net.norm.running_mean, first.norm.running_mean)
    with pytest.raises(RuntimeError, match="found one of them on device: cuda:0"):
        nn.DataParallel(net, [1, 0])(x, 1)


def test_the_parts_of_data_parallel(two_gpus):
    from torch.cuda import comm

    x, layer = torch.arange(4.0, device=0), nn.Linear(2, 1).cuda()
    parts, copies = nn.parallel.scatter(x, [0, 1]), comm.broadcast(x, [0, 1])
    replicas = nn.parallel.replicate(layer, [0, 1])
    outputs = nn.parallel.parallel_apply(replicas, parts, devices=[0, 1])
    assert gpus_of(*parts, *copies, *outputs, *(each.weight for each in replicas)) == [0, 1] * 4
    torch.testing.assert_close(nn.parallel.gather(outputs, "cpu"), layer(x.view(2, 2)).flatten().cpu())
    torch.testing.assert_close(comm.reduce_add(copies, 1), (2 * x).to(1))


def test_visible_devices_count_until_the_first_use(two_gpus, monkeypatch):
    import pynvml

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert (torch.cuda.device_count(), pynvml.nvmlDeviceGetCount()) == (1, 2)
    with pytest.raises(RuntimeError, match="CUDA_VISIBLE_DEVICES=1 hides"):
        torch.ones(1, device=1)
    assert torch.ones(1).cuda().device == FIRST
    handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(0).uuid}")
    assert pynvml.nvmlDeviceGetIndex(handle) == 1
    assert [each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)] == [os.getpid()]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert torch.cuda.device_count() == 1
    assert subprocess.check_output(["nvidia-smi", "-L"], text=True).count("UUID") == 2


def test_compiled_code_sees_each_gpu(two_gpus):
    @torch.compile(backend="eager")
    def step(x, gpu):
        y = (x + torch.ones(2, device=x.device)).to(gpu)
        return y, y * 2, x.device.index

    for source, target in ((0, 0), (0, 1), (1, 1), (0, 0)):
        y, z, index = step(torch.ones(2, device=source), f"cuda:{target}")
        assert (gpus_of(y, z), index) == ([target] * 2, source)


def test_without_a_compiler_what_is_unknown_is_reported(monkeypatch):
    def refuse():
        raise UsageError("no compiler")

    monkeypatch.setattr(tracker, "_library", refuse)
    for device in ("mps", "cpu"):
        with torchport.enable(device, written_for="cuda", gpus=2, quiet=True):
            x = torch.ones(2, device=0)
            assert differing() == set()
            moved = x.to(1).add_(1)
            assert gpus_of(x, moved, moved[0]) == [0, 1, 1] and x.tolist() == [1, 1] and differing() == {"gpus"}
            result = moved * 1
            assert result.to(0) is not result and differing() == {"gpus", "unknown-location"}
