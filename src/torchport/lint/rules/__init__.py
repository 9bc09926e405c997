"""The rules, one a file. A code keeps its meaning for ever; docs/rules.md has an entry for each."""

from torchport.lint.rules import (
    amp,
    cuda_call,
    cuda_flag,
    cuda_import,
    cuda_or_cpu,
    cuda_required,
    events,
    float64,
    host_copy,
    legacy_type,
    load,
    missing_op,
    nccl,
    placement,
    seed,
    stale_raise,
    string_device,
    synchronize,
)

RULES = (
    placement.check,
    cuda_or_cpu.check,
    cuda_flag.check,
    host_copy.check,
    string_device.check,
    legacy_type.check,
    amp.check,
    synchronize.check,
    events.check,
    seed.check,
    load.check,
    nccl.check,
    float64.check,
    missing_op.check,
    stale_raise.check,
    cuda_import.check,
    cuda_required.check,
    cuda_call.check,
)
CODES = frozenset(rule.code for rule in RULES)
