"""Differences from CUDA that stay, and so have a row: mixed sides on the CPU, and the layout of a random state."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint

import torchport
from torchport.core.runtime import Runtime


def rows(code):
    return [row for row in Runtime.active.events.as_json()["substitutions"] if row["code"] == code]


@pytest.fixture
def on_cpu():
    with torchport.enable("cpu", written_for="cuda", quiet=True):
        yield


@pytest.mark.parametrize(
    "mix",
    [lambda x, host: x + host, lambda x, host: torch.cat([host, x]), lambda x, host: torch.nn.Linear(2, 2)(x)],
)
def test_an_op_on_both_sides_has_a_row_with_its_line(on_cpu, mix):
    assert mix(torch.ones(2, device="cuda"), torch.ones(2)).isfinite().all()
    (row,) = rows("mixed-sides")
    assert (row["grade"], row["file"], row["line"]) == ("differs", __file__, mix.__code__.co_firstlineno)


def test_what_cuda_accepts_has_no_row(on_cpu):
    x, host, lengths = torch.ones(2, 2, 3, device="cuda"), torch.ones(2, 2, 3), torch.tensor([2, 1])
    x.copy_(host), host.copy_(x), x * host.sum(), x[lengths - 1], x.view_as(host), host.to(x), host.type_as(x)
    x[0], x[host > 2] = host[0], 0
    x.tensor_split(lengths)
    F.ctc_loss(x, torch.ones(2, 1, dtype=torch.int64, device="cuda"), lengths, lengths.clamp(max=1))
    layer = torch.nn.LSTM(3, 2).cuda()
    layer.load_state_dict(torch.nn.LSTM(3, 2).state_dict())
    pad_packed_sequence(layer(pack_padded_sequence(x, lengths))[0])[0].sum().backward()
    torch.optim.Adam(layer.parameters(), foreach=True).step()
    assert layer.cpu().weight_hh_l0.grad.is_cpu and not rows("mixed-sides")


@pytest.mark.parametrize("read", [lambda: torch.cuda.get_rng_state_all(), lambda: torch.Generator("cuda").get_state()])
def test_a_random_state_has_a_row_only_if_the_program_gets_it(target, read):
    x = torch.ones(4, device="cuda", requires_grad=True)
    with torch.random.fork_rng():
        checkpoint(F.dropout, x, use_reentrant=False).sum().backward()
    torch.get_rng_state(), torch.Generator().get_state()
    assert not rows("random-state")
    read()
    assert [row["grade"] for row in rows("random-state")] == ["differs"]
