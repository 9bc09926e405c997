"""What a Mac's kernels do that the CPU's do not."""

from torchport.sim.kernels import (
    attention,
    convolution,
    counting,
    efficient_attention,
    half_precision,
    limits,
    lstm,
    others,
)
from torchport.sim.rules import rules_in

LIMITS = rules_in(limits)
IMPLEMENTATIONS = rules_in(attention, convolution, counting, efficient_attention, half_precision, lstm, others)
