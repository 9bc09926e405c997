"""Connectionist temporal classification (Graves et al., 2006)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchport.ops.replacements.table import replaces, require, require_floats, require_within

Lengths = Sequence[int] | Tensor
NEVER = -math.inf
LONGEST_BLOCK = 12  # time steps; a longer one saves launches but costs arithmetic in proportion


class Lattice:
    """Time steps by samples by states, where the states are a sample's labels with a blank before and after each."""

    def __init__(self, log_probs: Tensor, targets: Tensor, steps: Lengths, lengths: Lengths, blank: int) -> None:
        require_floats(log_probs)
        require(log_probs.dim() == 3, log_probs.element_size() >= 4, targets.dtype in (torch.int32, torch.int64))
        most_steps, batch, classes = log_probs.shape
        steps, lengths = (each.tolist() if isinstance(each, Tensor) else each for each in (steps, lengths))
        require(len(steps) == len(lengths) == batch, 0 <= blank < classes)
        require(0 < min(steps) <= max(steps) <= most_steps, min(lengths) >= 0)
        device = log_probs.device
        self.steps, counts = torch.tensor([steps, lengths], device=device)[:, :, None]
        self.states = 2 * counts + 1
        self.labels = torch.full((batch, 2 * max(lengths) + 1), blank, dtype=torch.int64, device=device)
        if max(lengths):
            is_label = torch.arange(max(lengths), device=device) < counts
            if targets.dim() == 1:
                require(len(targets) == sum(lengths))
                self.labels[:, 1::2] = self.labels[:, 1::2].masked_scatter(is_label, targets.to(device).long())
            else:
                require(targets.dim() == 2, len(targets) == batch, targets.shape[1] >= max(lengths))
                self.labels[:, 1::2] = torch.where(is_label, targets[:, : max(lengths)].to(device), blank)
            require_within(self.labels, 0, classes - 1)
        self.step = torch.arange(most_steps, device=device)[:, None, None]
        self.state = torch.arange(self.labels.shape[1], device=device)
        self.is_over = self.step >= self.steps
        self.is_outside = self.is_over | (self.state >= self.states)
        self.emissions = log_probs.gather(2, self.labels.expand(most_steps, -1, -1)).masked_fill(self.is_outside, NEVER)

    def forward_sums(self) -> Tensor:
        return _path_sums(self.emissions, self.labels)

    def backward_sums(self) -> Tensor:
        """The same sums over each sample's mirror image."""
        step = (self.steps - 1 - self.step).clamp(min=0).expand(self.emissions.shape)
        state = (self.states - 1 - self.state).clamp(min=0)

        def mirrored(table: Tensor) -> Tensor:
            return table.gather(0, step).gather(2, state.expand(table.shape)).masked_fill(self.is_outside, NEVER)

        return mirrored(_path_sums(mirrored(self.emissions), self.labels.gather(1, state)))


def _path_sums(emissions: Tensor, labels: Tensor) -> Tensor:
    """The log probability of all the paths that lead to each state at each step.

    One step at a time would spend its time launching kernels. So the steps are cut into blocks, and all blocks are
    crossed at once to find what each does to its start; the starts are chained; and the blocks are crossed again.
    """
    steps, batch, states = emissions.shape
    log_add, state = _log_add_for(emissions), torch.arange(states, device=labels.device)
    jump_cost = torch.zeros_like(emissions[0]).masked_fill(labels.roll(2, 1) == labels, NEVER)

    def advance(sums: Tensor, emitted: Tensor) -> Tensor:
        behind = pad(sums, (2, 0), value=NEVER)
        return log_add(log_add(sums, behind[..., 1:-1]), behind[..., :-2] + jump_cost).add_(emitted)

    length = min(LONGEST_BLOCK, math.isqrt(steps // 3) + 1)
    blocks = pad(emissions, (0, 0, 0, 0, 0, -steps % length), value=NEVER).view(-1, length, batch, states)
    starts = [torch.zeros_like(jump_cost).masked_fill(state > 0, NEVER)]
    if len(blocks) > 1:
        # Paths from states this far apart cannot meet within a block, so one pass follows a whole comb of them.
        spacing = min(2 * length + 1, states)
        distance = (state + spacing - torch.arange(spacing, device=state.device)[:, None]) % spacing
        effects = emissions.new_zeros(len(blocks) - 1, spacing, batch, states).masked_fill(distance[:, None] > 0, NEVER)
        for emitted in blocks[:-1].unbind(1):
            effects = advance(effects, emitted[:, None])
        origins = (state - distance).clamp(min=0)[:, None].expand(effects.shape[1:])
        for effect in effects.unbind():
            starts.append(starts[-1].expand(origins.shape).gather(2, origins).add_(effect).logsumexp(0))
    sums = [torch.stack(starts)]
    for emitted in blocks.unbind(1):
        sums.append(advance(sums[-1], emitted))
    return torch.stack(sums[1:], 1).flatten(0, 1)[:steps]


def _log_add_for(like: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """Some releases compute `logaddexp` on mps as log(exp(a) + exp(b)), which underflows on any real utterance."""
    probe = torch.tensor([-1000.0, NEVER], dtype=like.dtype, device=like.device)
    small, never = torch.logaddexp(probe, probe).tolist()
    return torch.logaddexp if math.isfinite(small) and never == NEVER else log_add_by_hand


def log_add_by_hand(a: Tensor, b: Tensor) -> Tensor:
    larger = torch.maximum(a, b)
    gap = (torch.minimum(a, b) - larger).masked_fill(larger == NEVER, NEVER)
    return larger + gap.exp().log1p()


@replaces("_ctc_loss")
def ctc_loss(
    log_probs: Tensor, targets: Tensor, steps: Lengths, lengths: Lengths, blank: int = 0, zero_infinity: bool = False
) -> tuple[Tensor, Tensor]:
    lattice = Lattice(log_probs, targets, steps, lengths, blank)
    alpha = lattice.forward_sums()
    final = alpha.gather(0, (lattice.steps - 1).expand(1, *alpha.shape[1:]))[0]
    loss = -final.masked_fill(lattice.state < lattice.states - 2, NEVER).logsumexp(1)
    return loss, alpha.transpose(0, 1).contiguous()


@replaces("_ctc_loss_backward")
def ctc_loss_backward(
    grad: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    steps: Lengths,
    lengths: Lengths,
    loss: Tensor,
    alpha: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    lattice, loss = Lattice(log_probs, targets, steps, lengths, blank), loss[:, None]
    paths = alpha.transpose(0, 1) + lattice.backward_sums() - lattice.emissions
    # Every step's paths add up to the likelihood. Dividing by their own sum cancels the rounding errors they share.
    shares = paths.masked_fill(lattice.emissions == NEVER, NEVER).softmax(2)
    result = log_probs.contiguous().exp().scatter_add_(2, lattice.labels.expand(shares.shape), -shares)
    is_impossible = loss == math.inf
    result.mul_(grad[:, None].masked_fill(is_impossible, math.nan))
    return result.masked_fill_(lattice.is_over | is_impossible if zero_infinity else lattice.is_over, 0)
