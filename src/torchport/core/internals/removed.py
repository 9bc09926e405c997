"""Private names needed to bring back what torch has removed."""

from torchport.core.internals import Internals

private = Internals(
    update_rates="torch.optim.lr_scheduler:LRScheduler._update_lr",
    reduce_rates="torch.optim.lr_scheduler:ReduceLROnPlateau._reduce_lr",
)
# The module of the functions that remain only to raise "is now removed".
STUB_MODULE = "torch._linalg_utils"
COMPILER_PACKAGE = "torch._dynamo"
# What `torch.compiler.assume_constant_result` sets. Calling that would import dynamo, which takes a second.
RUN_WHILE_TRACING = "_dynamo_marked_constant"
