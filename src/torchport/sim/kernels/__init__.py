"""What a Mac's kernels do that the CPU's do not."""

from torchport.sim.kernels import attention, convolution, efficient_attention, half_precision, limits, lstm, others
from torchport.sim.rules import rules_in

LIMITS = rules_in(limits)
IMPLEMENTATIONS = rules_in(attention, convolution, efficient_attention, half_precision, lstm, others)
