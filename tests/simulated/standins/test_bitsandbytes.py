"""What bitsandbytes' optimizers get, through a module with the functions that they call."""

import sys
import types

import pytest
import torch
from torch.testing import assert_close

import torchport
from torchport.core.errors import NotPortableError
from torchport.core.runtime import Runtime
from torchport.integrations.bitsandbytes import eight_bit

SIZE, BLOCKS = 700, 3
SIGNED = torch.cat([-torch.logspace(0, -6, 127), torch.zeros(1), torch.logspace(-6, 0, 128)])
UNSIGNED = torch.cat([torch.zeros(1), torch.logspace(-7, 0, 255)])


@pytest.fixture(params=["mps", "cpu"])
def functional(request, monkeypatch):
    def needs_cuda(*args, **kwargs):
        raise RuntimeError("needs CUDA")

    module = types.ModuleType("bitsandbytes.functional")
    for name in ("get_paged", "fill", "prefetch_tensor", "is_on_gpu", "optimizer_update_8bit_blockwise"):
        setattr(module, name, needs_cuda)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(eight_bit, "SLICE_BLOCKS", 2)
    with torchport.enable(request.param, written_for="cuda", quiet=True):
        yield module
    assert module.get_paged is module.optimizer_update_8bit_blockwise is needs_cuda


def expanded(codes, levels, maxima):
    return levels[codes.long()] * maxima.repeat_interleave(256, -1)[..., :SIZE]


def second_step(name, weight, grad, first, second):
    """With lr 0.1, betas (0.9, 0.99, 0.999), alpha 5, eps 1e-3 and a weight decay of 0.2."""
    decayed = grad + 0.2 * weight
    if name in ("adam", "ademamix"):
        fast, slow = 0.9 * first[0] + 0.1 * grad, 0.999 * first[-1] + 0.001 * grad
        square = 0.99 * second + 0.01 * grad**2
        mean = fast / (1 - 0.9**2) + (5 * slow if name == "ademamix" else 0)
        moved = weight - 0.1 * mean / ((square / (1 - 0.99**2)).sqrt() + 1e-3)
        return moved * 0.98, torch.stack([fast, slow])[: len(first)], square
    if name == "lion":
        return weight * 0.98 - 0.1 * (0.9 * first[0] + 0.1 * grad).sign(), 0.99 * first + 0.01 * grad
    if name == "momentum":
        return weight - 0.1 * (0.9 * first[0] + decayed), 0.9 * first + decayed
    total = 0.9 * first + 0.1 * decayed**2 if name == "rmsprop" else first + decayed**2
    return weight - 0.1 * grad / (total[0].sqrt() + 1e-3), total


def update(functional, name, weight, grad, codes, maxima, **options):
    operands = (grad, weight, codes[0], codes[1], 0.9, 0.99, 0.999, 5.0, 1e-3, 2, 0.1, SIGNED, UNSIGNED, *maxima, 0.2)
    moved = [each.to("cuda", copy=True) if torch.is_tensor(each) else each for each in operands]
    functional.optimizer_update_8bit_blockwise(name, *moved, **options)
    return [None if moved[index] is None else moved[index].cpu() for index in (1, 2, 3, 13, 14)]


@pytest.mark.parametrize("name", ["adam", "ademamix", "lion", "momentum", "rmsprop", "adagrad"])
def test_a_step_follows_its_rule_and_stores_the_nearest_levels(functional, name):
    torch.manual_seed(0)
    rows, has_two = 1 + (name == "ademamix"), name in ("adam", "ademamix")
    first = torch.randint(127 if name in ("rmsprop", "adagrad") else 0, 256, (rows, SIZE), dtype=torch.uint8)
    second, maxima = torch.randint(256, (SIZE,), dtype=torch.uint8), [torch.rand(rows, BLOCKS), torch.rand(BLOCKS)]
    weight, grad = torch.randn(2, SIZE)
    want, *moments = second_step(
        name, weight, grad, expanded(first, SIGNED, maxima[0]), expanded(second, UNSIGNED, maxima[1])
    )
    codes = [first, second if has_two else None]
    got, *stored = update(functional, name, weight, grad, codes, [maxima[0], maxima[1] if has_two else None])
    assert_close(got, want)
    for moment, codes, levels, maxima in zip(moments, stored[:2], (SIGNED, UNSIGNED), stored[2:], strict=False):
        assert_close(maxima, torch.stack([block.abs().amax(-1) for block in moment.split(256, -1)], -1))
        scale = maxima.repeat_interleave(256, -1)[..., :SIZE]
        nearest = (moment[..., None] - scale[..., None] * levels).abs().amin(-1)
        assert ((expanded(codes, levels, maxima) - moment).abs() <= nearest + 2e-6 * scale).all()
    assert "differs" in {row["grade"] for row in rows_about("8-bit")}


def rows_about(words):
    return [row for row in Runtime.active.events.as_json()["substitutions"] if words in row["what"]]


def test_an_infinite_gradient_spoils_no_neighbour_and_a_tiny_one_keeps_its_sign(functional):
    grad = torch.zeros(SIZE)
    grad[:3] = torch.tensor([torch.inf, 1, -1e-12])
    state = [torch.zeros(SIZE, dtype=torch.uint8)] * 2, [torch.zeros(BLOCKS)] * 2
    weight, first, _, maxima, _ = update(functional, "adam", torch.ones(SIZE), grad, *state)
    assert weight[0] == 1 and weight.isfinite().all()
    assert expanded(first, SIGNED, maxima)[:4].sign().tolist() == [0, 1, -1, 0]
    with pytest.raises(NotPortableError, match="no skip_zeros"):
        update(functional, "adam", weight, grad, *state, skip_zeros=True)
    with pytest.raises(NotPortableError, match="not in blocks of 256"):
        update(functional, "adam", weight, grad, state[0], [torch.zeros(1)] * 2)


def test_paged_state_is_an_ordinary_tensor_on_the_device(functional):
    state = functional.get_paged(3, 4, dtype=torch.uint8, device=torch.ones(1).cuda().device)
    functional.fill(state, 7)
    functional.prefetch_tensor(state)
    assert state.is_cuda and state.dtype == torch.uint8 and state.tolist() == [[7] * 4] * 3
    assert rows_about("paged")[0]["count"] == 1
