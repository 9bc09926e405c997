"""On the CPU target: long seeds, storages' moves, and the sides of what TorchScript makes."""

import io

import pytest
import torch

import torchport
from torchport.core.runtime import Runtime


@pytest.fixture(autouse=True)
def on_cpu():
    with torchport.enable("cpu", written_for="cuda", quiet=True):
        yield


def draw(generator=None):
    return tuple(torch.rand(4, device="cuda", generator=generator).tolist())


def test_every_bit_of_a_seed_counts():
    seeds, own = (1, 2**32 + 1, 2**33 + 1, 2**63 + 1), torch.Generator("cuda")
    assert len({draw(own.manual_seed(seed)) for seed in seeds}) == len(seeds)
    for seed in seeds:
        torch.manual_seed(seed)
        state = torch.cuda.get_rng_state()
        assert draw() == draw(own.manual_seed(seed)) == draw(own.manual_seed(0).set_state(state))
        assert torch.cuda.initial_seed() == own.initial_seed() == seed


def test_a_random_seed_repeats_its_numbers():
    own = torch.Generator("cuda")
    seed = own.seed()
    assert draw(own) == draw(own.manual_seed(seed))
    torch.cuda.seed()
    assert draw() == draw(own.manual_seed(torch.cuda.initial_seed()))


def test_short_seeds_keep_their_numbers():
    own = torch.Generator("cuda")
    for seed in (own.initial_seed(), 0, 2**32 - 1, -1):
        earlier = torch.rand(4, generator=torch.Generator().manual_seed(seed ^ 0x5DEECE66D))
        assert draw(own.manual_seed(seed)) == tuple(earlier.tolist())


@pytest.mark.filterwarnings("ignore:TypedStorage")
def test_a_storage_is_copied_to_the_host_only_from_the_gpu():
    x = torch.ones(2, device="cuda") * 2
    raw, typed = x.untyped_storage(), x.storage()
    for copy in (raw.cpu(), raw.to(device="cpu"), typed.cpu(), typed.to(device=torch.device("cpu"))):
        assert not copy.fill_(0).is_cuda and x.tolist() == [2, 2]
    for host in (torch.ones(2).untyped_storage(), torch.UntypedStorage(4), raw.cpu()):
        assert host.cpu() is host and host.to(device="cpu") is host


def factories(x: torch.Tensor):
    return torch.ones(2) + 1, torch.rand(4, device=x.device), torch.zeros(2, device="cuda"), x + torch.ones(())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_scripted_factories_have_a_side_and_its_random_stream():
    scripted, x, file = torch.jit.script(factories), torch.ones(2, device="cuda"), io.BytesIO()
    torch.jit.save(scripted, file)
    assert b"torchport." not in file.getvalue()
    file.seek(0)
    for function in (scripted, scripted, torch.jit.load(file)):  # the second call is optimized
        torch.manual_seed(0)
        host, *others = function(x)
        assert host.cpu() is host and all(each.cuda() is each for each in others)
        torch.manual_seed(0)
        assert tuple(others[0].tolist()) == draw()
    assert "unknown-location" not in [row["code"] for row in Runtime.active.events.as_json()["substitutions"]]


def test_a_scripted_op_takes_its_side_from_its_own_operands_alone():
    unit = torch.jit.CompilationUnit("def f(x, host):\n    return x * 2, host * 2\n")
    assert [each.is_cuda for each in unit.f(torch.ones(2, device="cuda"), torch.ones(2))] == [True, False]
