"""CUDA features keep their meaning, beyond what the sample idioms check."""

import copy
import io
import pickle
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import torchport
from torchport.redirect.amp import casting_rules


def test_mistakes_still_fail(on_mps):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2).cuda() + torch.ones(2)
    for place in (lambda: torch.ones(1).cuda(7), lambda: torch.ones(1).to(7), lambda: torch.cuda.set_device(7)):
        with pytest.raises(RuntimeError, match=rf"invalid device ordinal.*{re.escape(__file__)}"):
            place()
    with pytest.raises(RuntimeError, match="must be cuda device"):
        torch.ones(1).cuda("cpu")


def test_program_sees_only_its_own_device_but_may_name_the_other(target):
    assert not torch.backends.mps.is_available() and torch.accelerator.current_accelerator().type == "cuda"
    named = torch.ones(1, device="mps")
    assert named.is_cuda and not named.is_mps and torch.ones(1, device=np.int64(0)).is_cuda


def test_truthful_package_sees_the_real_device():
    library = types.ModuleType("kernels.inner")
    exec("import torch\nask = lambda x: (x.is_cuda, x.device.type, torch.cuda.is_available())", vars(library))
    with torchport.enable("mps", written_for="cuda", quiet=True, truthful=["kernels"]):
        assert library.ask(torch.ones(1).cuda()) == (False, "mps", False)


def test_mps_program_on_the_cpu():
    with torchport.enable("cpu", written_for="mps", quiet=True):
        x = torch.ones(2).to("mps")
        assert torch.backends.mps.is_available() and not torch.cuda.is_available()
        assert (str(x.device), x.is_mps, x.type()) == ("mps:0", True, "torch.mps.FloatTensor")
        torch.mps.manual_seed(3)
        first = torch.rand(4, device="mps")
        torch.mps.manual_seed(3)
        assert torch.equal(first, torch.rand(4, device="mps"))
        with torch.autocast("mps"):
            assert (x[None] @ x[:, None]).dtype == torch.float16


def test_no_view_on_the_device_written_for():
    with torchport.enable("mps", written_for="mps", quiet=True):
        assert "device" not in vars(torch.Tensor) and not torch.cuda.is_available()
        assert torch.ones(1).cuda().is_mps


def test_torch_function_tables_find_wrapped_factories(target):
    handled = {torch.zeros_like: "mine"}

    class Custom(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return handled.get(function) or super().__torch_function__(function, types, args, kwargs)

    custom = torch.ones(1).cuda().as_subclass(Custom)
    assert torch.zeros_like(custom) == "mine" and custom.is_cuda and custom.device.type == "cuda"


def test_lazy_modules_move_and_cast(target):
    layer = nn.LazyLinear(2).cuda().half().to("cuda")
    assert layer(torch.ones(1, 3).half().cuda()).shape == (1, 2)


def test_copies_keep_their_location(target):
    host, device = nn.Linear(1, 1), nn.Linear(1, 1).cuda()
    assert [copy.deepcopy(each).half().weight.is_cuda for each in (host, device)] == [False, True]


def test_device_stream_is_not_a_copy_of_the_hosts():
    with torchport.enable("cpu", written_for="cuda", quiet=True):
        torch.manual_seed(0)
        assert not torch.equal(torch.rand(8), torch.rand(8, device="cuda"))


def test_generator_and_foreign_random_state(target):
    generator = torch.Generator("cuda").manual_seed(5)
    assert isinstance(generator, torch.Generator) and isinstance(torch.default_generator, torch.Generator)
    assert (generator.device.type, generator.initial_seed()) == ("cuda", 5)
    copied = copy.deepcopy(generator)
    assert torch.equal(*(torch.rand(3, device="cuda", generator=each) for each in (generator, copied)))
    draws = []
    for _ in range(2):
        torch.cuda.set_rng_state(torch.arange(16, dtype=torch.uint8))  # the size of a real CUDA state
        draws.append(torch.rand(3, device="cuda"))
    assert torch.equal(*draws)


@pytest.mark.parametrize("reentrant", [True, False])
def test_recomputation_draws_the_same_noise(target, reentrant):
    x = torch.ones(16, device="cuda", requires_grad=True)
    out = checkpoint(lambda t: t * torch.rand(16, device="cuda"), x, use_reentrant=reentrant)
    out.sum().backward()
    assert torch.equal(x.grad, out)


def test_autocast_rules_are_those_of_torchs_header():
    places = (Path(root, "include/ATen/autocast_mode.h") for root in (torch.__path__[0], sys.prefix))  # pip, conda
    header = next(place for place in places if place.exists()).read_text()
    listed = re.findall(r"^ +_\((\w+)(?:, (\w+))?\)", header[header.index("#define AT_FORALL_LOWER") :], re.MULTILINE)
    names = {".".join(filter(None, parts)) for parts in listed if "dimname" not in parts[1].lower()}
    ours = " ".join([casting_rules.LOWER_PRECISION, casting_rules.FLOAT32, casting_rules.WIDEST]).split()
    assert len(names) > 100
    assert names - set(ours) == {"_thnn_fused_lstm_cell", "_thnn_fused_gru_cell"}


def test_recurrent_layer_under_autocast(target):
    linear, gru = nn.Linear(4, 4).cuda(), nn.GRU(4, 4).cuda()
    x = torch.randn(3, 2, 4).cuda()
    with torch.autocast("cuda"):
        out = gru(linear(x))[0]
    assert out.dtype == torch.float16 and torch.allclose(out.float(), gru(linear(x))[0], atol=1e-2)


def test_graph_replay_matches_eager_training(target):
    def train(graphed):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)).cuda()
        optimizer = torch.optim.Adam(model.parameters(), 0.05, capturable=True)
        batches, batch = torch.randn(4, 8, 3).cuda(), torch.ones(8, 3).cuda().cumsum(0)

        def step():
            model(batch).square().mean().backward()
            optimizer.step()

        step()
        optimizer.zero_grad()
        if graphed:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                step()
        for each in batches:
            batch.copy_(each)
            graph.replay() if graphed else (step(), optimizer.zero_grad())
        return model.state_dict()

    torch.testing.assert_close(train(graphed=True), train(graphed=False))


def test_capture_refuses_what_cuda_refuses(target):
    weight = nn.Parameter(torch.ones(2, device="cuda"))
    with (
        pytest.raises(RuntimeError, match="not permitted when stream is capturing"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        weight.sum().item()
    optimizer = torch.optim.Adam([weight])
    with pytest.raises(RuntimeError, match="capturable=True"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        optimizer.step()


def test_generic_streams_and_events(target):
    stream, start, end = torch.Stream("cuda"), torch.Event("cuda", enable_timing=True), torch.Event(enable_timing=True)
    assert isinstance(stream, torch.Stream) and isinstance(torch.cuda.Event(), torch.Event)
    with stream:
        assert torch.accelerator.current_stream() == stream
        start.record()
        end.record()
    assert start.elapsed_time(end) >= 0


def test_peak_memory_includes_what_was_freed(on_mps):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.ones(2**22, device="cuda").sum()
    if torch.__version__ >= "2.13":
        assert torch.cuda.max_memory_allocated() >= before + 2**24 > torch.cuda.memory_allocated()
    assert torch.cuda.memory_stats()["allocated_bytes.all.current"] == torch.cuda.memory_allocated()


@pytest.mark.filterwarnings("error")
def test_loader_pins_without_a_warning(target):
    (batch,) = next(iter(DataLoader(TensorDataset(torch.ones(4)), batch_size=2, pin_memory=True)))
    assert batch.is_pinned() and not batch.is_cuda


@pytest.mark.parametrize("device", ["mps", "cpu"])
def test_checkpoint_loads_with_and_without_torchport(device):
    with torchport.enable(device, written_for="cuda", quiet=True):
        shared = torch.arange(4.0).cuda()
        state = {"all": shared, "part": shared[2:], "double": shared.double(), "host": torch.ones(1)}
        torch.save(state, file := io.BytesIO())
        pickled = pickle.dumps(state)
        again = torch.load(io.BytesIO(file.getvalue()))
        assert [each.is_cuda for each in again.values()] == [True, True, True, False]
    for plain in (torch.load(io.BytesIO(file.getvalue()), weights_only=True), pickle.loads(pickled)):
        assert {(type(each), each.device.type) for each in plain.values()} == {(torch.Tensor, "cpu")}
        assert plain["part"].tolist() == [2, 3] and plain["double"].dtype == torch.float64


def test_weights_only_is_not_weakened(target):
    torch.save(Path("anything"), file := io.BytesIO())
    with pytest.raises(pickle.UnpicklingError, match="Weights only"):
        torch.load(io.BytesIO(file.getvalue()))
    assert not [each for each in torch.serialization.get_safe_globals() if "torchport" in repr(each)]


def test_best_weights_do_not_follow_training(target):
    model = nn.Linear(2, 2).cuda()
    best = {name: value.cpu() for name, value in model.state_dict().items()}
    nn.init.constant_(model.weight, 9)
    assert (best["weight"] != 9).all() and model.weight.cuda() is model.weight


def test_storages_by_device_name(target):
    for storage in (torch.UntypedStorage(4, device="cuda"), torch.ones(1).untyped_storage().cuda()):
        assert (storage.device.type, storage.is_cuda) == ("cuda", True)
