"""Running a small program under `verify` on mps, with one kernel broken or not."""

import contextlib
import json

import pytest
import torch

import torchport


def rand(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype).to("mps")


def findings_of(program, **options):
    with torchport.verify(all=True, quiet=True, **options) as verification:
        program()
    assert verification.coverage["unchecked"] == []
    json.dumps(verification.findings, allow_nan=False)
    return verification.findings


def reproduced_finding(broken, program, right=None):
    """The one finding while the kernel is `broken`. Its reproducer must fail then, and pass afterwards."""
    with broken:
        (finding,) = findings_of(program)
        with pytest.raises(AssertionError):
            exec(finding.reproducer, {})
    with right or contextlib.nullcontext():
        exec(finding.reproducer, {})
    return finding
