"""A draw that runs on the CPU gets a whole generator state. From a seed, which has 32 bits, long runs repeat draws."""

import pytest
import torch

import torchport
from torchport.compat.kernels import Kernels
from torchport.core.runtime import Runtime
from torchport.verification.healing import store

DRAWS = {
    "a missing op": ("aten::poisson", lambda: torch.poisson(torch.full([9], 50.0, device="mps"))),
    "a cured op": ("aten::normal_", lambda: torch.empty(9, device="mps").normal_()),
    "float64": ("aten::uniform_", lambda: torch.empty(9, device="mps", dtype=torch.float64).uniform_()),
}


def words_of(generator):
    return generator.get_state()[24 : 24 + 624 * 8].view(torch.int64)


@pytest.mark.sim_mps(torch="2.9")
@pytest.mark.parametrize("name", DRAWS)
def test_no_seed_gives_the_state_of_a_draw_on_the_cpu(name):
    op, draw = DRAWS[name]
    states = []

    def spying(present):
        def kernel(keys, *args, **kwargs):
            states.append(words_of(kwargs.get("generator") or args[-1]))
            return present(keys, *args, **kwargs)

        return kernel

    store.remember(store.this_machine("mps"), store.Cure("aten::normal_", "cpu"))
    with torchport.enable(device="mps", written_for="mps", quiet=True):
        Kernels(Runtime.active.ledger).put_in_front(op, "CPU", spying)
        assert draw().tolist() != draw().tolist()
    first, second = states
    assert (first != second).sum() > 600
    seeded = torch.Generator().manual_seed(first[0].item())  # a seed is its state's first word
    assert (first != words_of(seeded)).sum() > 600
