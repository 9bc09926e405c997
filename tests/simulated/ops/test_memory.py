"""Reservations larger than one buffer, and memory that grows with each shape, under `run`."""

import types

import pytest
import torch

from torchport.core.runtime import Runtime
from torchport.integrations.allocator_warmup import skip_warmup
from torchport.ops.limits import graph_cache
from torchport.sim.simulator import Simulator

FITS, TOO_MUCH = 90 << 20, 120 << 20  # both are more than one buffer holds


def codes():
    return {row["code"] for row in Runtime.active.events.as_json()["substitutions"]}


def run(source, size, in_function):
    source = source.replace("BLOCK", f"torch.empty({size}, dtype=torch.uint8, device='cuda')")
    exec(f"def main(): {source}\nmain()" if in_function else source, {"torch": torch})


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("source", ["BLOCK", "_ = BLOCK", "block = BLOCK; del block"])
@pytest.mark.sim_mps(memory="100MB")
def test_an_unused_reservation_is_skipped_if_the_memory_is_free(on_mps, source, in_function):
    run(source, FITS, in_function)
    assert "skipped-reservation" in codes()
    with pytest.raises(torch.OutOfMemoryError):
        run(source, TOO_MUCH, in_function)


@pytest.mark.parametrize("source", ["block = BLOCK", "BLOCK.sum()", "_ = BLOCK; print(_)", "print(BLOCK)"])
@pytest.mark.sim_mps(memory="100MB")
def test_a_block_that_may_be_used_is_refused(on_mps, source):
    with pytest.raises(torch.OutOfMemoryError, match="Invalid buffer size"):
        run(source, FITS, in_function=True)


def test_transformers_warmup_is_skipped(on_mps):
    module = types.ModuleType("modeling_utils")
    module.caching_allocator_warmup = lambda model, device_map: pytest.fail("it ran")
    skip_warmup(Runtime.active, module)
    module.caching_allocator_warmup(None, {})
    assert "skipped-reservation" in codes()


def most_graphs(lengths):
    graphs, most = Simulator.active.machine.graphs, 0
    for length in lengths:
        data = torch.ones(1, 1, length, device="mps")
        assert torch.bmm(data, data.mT).item() == length
        most = max(most, len(graphs))
    return most


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(graph_cache, "FIRST_BUDGET", 4 << 20)  # 75 graphs
    monkeypatch.setattr(graph_cache, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(graph_cache, "_TIME_RATIO", 0)
    torch.mps.empty_cache()


@pytest.mark.skipif(torch.__version__ < "2.13", reason="nothing drops the graphs")
def test_graphs_are_bounded_and_a_finite_set_of_shapes_comes_to_rest(small_budget, runtime):
    assert most_graphs(range(1, 400)) < 200
    assert "graph-cache" in codes()
    most_graphs([*range(1, 150)] * 2)
    before = len(Simulator.active.machine.graphs)
    most_graphs(range(1, 150))
    assert len(Simulator.active.machine.graphs) == before >= 149


def test_one_jump_of_the_heap_drops_nothing(small_budget, runtime):
    most_graphs([1])
    _data_set = bytearray(64 << 20)
    most_graphs([2, 2])
    assert len(Simulator.active.machine.graphs) >= 2
