"""On the CPU target a computed tensor is on the side of its inputs."""

import copy
import threading
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchport
from torchport.core.errors import UsageError
from torchport.core.runtime import Runtime
from torchport.gpus import tracker
from torchport.standins.recompute import recomputed


def rows():
    return {row["code"]: row for row in Runtime.active.events.as_json()["substitutions"]}


@pytest.fixture
def tracked():
    with torchport.enable("cpu", written_for="cuda", quiet=True):
        torch.ones(1, device="cuda")
        yield
        assert "unknown-location" not in rows()


@pytest.fixture
def untracked(monkeypatch):
    def no_compiler():
        raise UsageError("no compiler")

    monkeypatch.setattr(tracker, "_library", no_compiler)
    with torchport.enable("cpu", written_for="cuda", quiet=True):
        yield


def gradient(x):
    x.requires_grad_().square().sum().backward()
    return x.grad


def in_a_thread(x):
    results = []
    thread = threading.Thread(target=lambda: results.append(x + 1))
    thread.start()
    thread.join()
    return results[0]


RESULTS = {
    "arithmetic": lambda x: x * 2 + 1,
    "with a host scalar": lambda x: x * torch.tensor(2.0),
    "host index": lambda x: x[torch.tensor([0, 1])],
    "list": lambda x: torch.cat([x, x]),
    "several results": lambda x: x.sort()[1],
    "foreach": lambda x: torch._foreach_add([x], 1)[0],
    "sparse": lambda x: x.to_sparse() * 2,
    "compressed": lambda x: x.to_sparse_csr() @ x,
    "gradient": gradient,
    "vmap": torch.vmap(torch.sin),
    "deep copy": lambda x: copy.deepcopy(x + 1),
    "shared": lambda x: (x + 1).share_memory_(),
    "sent to a process": lambda x: ForkingPickler.loads(ForkingPickler.dumps(x + 1)),
    "thread": in_a_thread,
    "tensor": lambda x: torch.tensor(x),
    "by keyword": lambda x: torch.zeros_like(input=x),
    "tensor deviation": lambda x: torch.normal(0.0, x),
    "deviation by keyword": lambda x: torch.normal(mean=0.0, std=x),
    "packed data": lambda x: nn.utils.rnn.pack_padded_sequence(x, [2, 1]).data,
}


@pytest.mark.parametrize("side", ["cpu", "cuda"])
@pytest.mark.parametrize("name", RESULTS)
def test_a_result_is_on_the_side_of_its_inputs(tracked, name, side):
    result = RESULTS[name](torch.ones(2, 2, device=side))
    assert result.device.type == side and result.to(side) is result
    assert result.to("cuda" if side == "cpu" else "cpu") is not result


SHARING = {
    "coo": lambda x, **to: torch.sparse_coo_tensor([[0, 1]], x, **to),
    "coo by keyword": lambda x, **to: torch.sparse_coo_tensor(indices=x.long()[None], values=x, size=[2], **to),
    "csr": lambda x, **to: torch.sparse_csr_tensor([0, 2], [0, 1], x, **to),
    "as_tensor by keyword": lambda x, **to: torch.as_tensor(data=x, **to),
}


@pytest.mark.parametrize("side", ["cpu", "cuda"])
@pytest.mark.parametrize("named", [None, "cpu", "cuda"])
@pytest.mark.parametrize("name", SHARING)
def test_a_factory_that_can_share_memory_leaves_its_argument_where_it_was(tracked, name, named, side):
    x = torch.ones(2, device=side)
    result = SHARING[name](x, device=named)
    assert (x.device.type, result.device.type) == (side, named or side)
    x.zero_()
    assert result.to_dense().sum() == (0 if named in (None, side) else 2)


HOST_RESULTS = {
    "random state": lambda: torch.get_rng_state(),
    "Tensor": lambda: torch.Tensor(2, 2),
    "FloatTensor": lambda: torch.FloatTensor(2),
    "LongTensor": lambda: torch.LongTensor([1, 2]),
    "batch sizes": lambda: nn.utils.rnn.pack_padded_sequence(torch.ones(2, 2, device="cuda"), [2, 1]).batch_sizes,
}


@pytest.mark.parametrize("name", HOST_RESULTS)
def test_results_that_are_on_the_host(tracked, name):
    assert HOST_RESULTS[name]().device.type == "cpu"


def test_a_computed_parameter_is_trained_after_a_move_to_its_own_device(tracked):
    weight = nn.Parameter(torch.randn(2, device="cuda") * 0.02).to("cuda")
    weight.sum().backward()
    assert weight.is_leaf and weight.grad.tolist() == [1, 1]


def test_a_gradient_returns_to_the_host(tracked):
    x = torch.ones(2, requires_grad=True)
    (x.cuda() * 3).sum().backward()
    assert x.grad.device.type == "cpu" and x.grad.tolist() == [3, 3]


DRAWS = {
    "dropout": lambda x: F.dropout(x, 0.5),
    "tensor mean": lambda x: torch.normal(x, 1.0),
    "beta": lambda x: torch.distributions.Beta(x, x).sample(),
    "like": torch.randn_like,
    "rrelu": lambda x: F.rrelu(-x, training=True),
}


@pytest.mark.parametrize("side", ["cpu", "cuda"])
@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_advances_only_its_own_stream(tracked, name, side):
    x, host, gpu = torch.ones(64, device=side) * 2, torch.get_rng_state(), torch.cuda.get_rng_state()
    DRAWS[name](x)
    assert torch.equal(host, torch.get_rng_state()) == (side == "cuda")
    assert torch.equal(gpu, torch.cuda.get_rng_state()) == (side == "cpu")


def test_a_like_draws_where_it_is_told_to(tracked):
    host = torch.get_rng_state()
    assert torch.randn_like(torch.ones(4), device="cuda").is_cuda and torch.equal(host, torch.get_rng_state())


def test_a_failed_draw_leaves_the_streams_in_place(tracked):
    host = torch.get_rng_state()
    with pytest.raises(RuntimeError):
        torch.bernoulli(torch.full((2,), 2.0, device="cuda"))
    assert torch.equal(host, torch.get_rng_state())


def test_each_side_has_its_own_autocast(tracked):
    def dtypes():
        return [(x @ x).dtype for x in (torch.ones(2, 2) * 2, torch.ones(2, 2, device="cuda") * 2)]

    with torch.autocast("cpu"):
        assert dtypes() == [torch.bfloat16, torch.float32]
        with torch.autocast("cuda"):
            assert dtypes() == [torch.bfloat16, torch.float16]
            with torch.autocast("cpu", enabled=False):
                assert dtypes() == [torch.float32, torch.float16]
            with torch.autocast("cuda", enabled=False):
                assert dtypes() == [torch.bfloat16, torch.float32]
        assert dtypes() == [torch.bfloat16, torch.float32]
    assert dtypes() == [torch.float32, torch.float32] and not torch.is_autocast_enabled("cpu")


def test_a_stand_in_can_switch_autocast_off_by_the_real_devices_name(tracked):
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"):
        assert recomputed(lambda x: (x @ x,), x)[0].dtype == torch.float32
        assert (x @ x).dtype == torch.autocast("cpu", enabled=False)(torch.mm)(x, x).dtype == torch.float16


def test_nothing_is_tracked_after_disable():
    with torchport.enable("cpu", written_for="cuda", quiet=True):
        x = torch.ones(2, device="cuda")
    later = x + 1
    with torchport.enable("cpu", written_for="cuda", quiet=True):
        assert Runtime.active and x.is_cuda and not later.is_cuda


def test_without_a_compiler_an_unsure_move_is_a_row_with_its_line(untracked):
    x = torch.ones(2, device="cuda")
    assert x.cuda() is x and "unknown-location" not in rows()
    assert (x * 2).cpu().tolist() == [2, 2]
    row = rows()["unknown-location"]
    assert row["grade"] == "differs" and "no compiler" in row["replacement"] and row["lines"][0]["file"] == __file__


def test_without_a_compiler_a_gpu_draw_still_leaves_the_host_alone(untracked):
    host = torch.get_rng_state()
    F.dropout(torch.ones(8, device="cuda") * 2)
    assert torch.equal(host, torch.get_rng_state())
