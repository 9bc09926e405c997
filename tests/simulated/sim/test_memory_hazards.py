"""The size of a buffer, attention's scores, and the graphs kept for each shape."""

import os

import pytest
import torch
import torch.nn.functional as F

from torchport.sim.hazards import attention_scores
from torchport.sim.simulator import Simulator

mac = pytest.mark.sim_mps
MB = 1 << 20


def allocate(size):
    return torch.empty(size, dtype=torch.uint8, device="mps")


@mac(memory="100MB")
def test_one_buffer_is_capped_and_several_may_pass_the_working_set():
    with pytest.raises(RuntimeError, match="Invalid buffer size: 76.00 MiB"):
        allocate(76 * MB)
    _held = allocate(74 * MB), allocate(74 * MB)
    with pytest.raises(RuntimeError, match="out of memory .*max allowed: 170.00 MiB"):
        allocate(74 * MB)


@mac(memory="100MB", no_hazards=["buffer-limit"])
def test_without_the_hazard_only_the_working_set_counts():
    _held = allocate(90 * MB)
    with pytest.raises(RuntimeError, match="max allowed: 100.00 MiB"):
        allocate(20 * MB)


def attend(size, length=2100):
    data = torch.randn(1, 1, length, size)
    actual = F.scaled_dot_product_attention(*[data.to("mps")] * 3, is_causal=True)
    return actual.cpu(), F.scaled_dot_product_attention(data, data, data, is_causal=True)


@pytest.mark.parametrize(
    "size",
    [
        pytest.param(8, marks=mac(memory="16MB", torch="2.13")),
        pytest.param(64, marks=mac(memory="16MB", torch="2.9")),
    ],
)
def test_attention_outside_the_fused_kernels_holds_every_score(size):
    with pytest.raises(RuntimeError, match="Invalid buffer size: 16.82 MiB"):
        attend(size)


@pytest.mark.parametrize(
    "size",
    [
        pytest.param(64, marks=mac(memory="16MB", torch="2.13")),
        pytest.param(8, marks=mac(memory="16MB", torch="2.13", no_hazards=["attention-scores"])),
    ],
)
def test_fused_attention_holds_none(size):
    torch.testing.assert_close(*attend(size))


@mac(torch="2.13")
def test_attention_is_wrong_past_the_most_scores(monkeypatch):
    monkeypatch.setattr(attention_scores, "MOST_SCORES", 100)
    torch.testing.assert_close(*attend(8, length=10))
    assert not torch.allclose(*attend(8, length=11), atol=0.01)


@pytest.mark.parametrize(
    ("value_heads", "aborts"),
    [
        pytest.param(2, True, marks=mac(torch="2.6")),
        pytest.param(2, False, marks=mac(torch="2.6", no_hazards=["grouped-attention"])),
        pytest.param(2, False, marks=mac(torch="2.13")),
        pytest.param(3, True, marks=mac(torch="2.13")),
    ],
)
@pytest.mark.skipif(torch.__version__ < "2.13", reason="this release's op takes no grouped heads")
def test_unmatched_heads_abort(monkeypatch, capfd, value_heads, aborts):
    monkeypatch.setattr(os, "abort", lambda: None)
    query, key, value = (torch.ones(1, heads, 5, 16, device="mps") for heads in (6, 2, value_heads))
    F.scaled_dot_product_attention(query, key, value, enable_gqa=True)
    assert ("LLVM ERROR" in capfd.readouterr().err) == aborts


@pytest.mark.parametrize(
    ("kept", "after_emptying"),
    [
        pytest.param(3, 0, marks=mac(torch="2.13")),
        pytest.param(3, 3, marks=mac(torch="2.9")),
        pytest.param(0, 0, marks=mac(no_hazards=["shape-memory"])),
    ],
)
def test_a_graph_is_kept_for_each_shape(kept, after_emptying):
    graphs = Simulator.active.machine.graphs
    for length in (1, 2, 3, 2):
        torch.bmm(*[torch.ones(1, length, length, device="mps")] * 2)
    assert len(graphs) == kept
    torch.mps.empty_cache()
    assert len(graphs) == after_emptying
