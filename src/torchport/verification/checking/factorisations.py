"""The verdict on a decomposition or a solver: its residuals, beside those that the CPU leaves."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from torchport.verification.checking.calls import Call
from torchport.verification.checking.reference import UncheckableError, is_inexact
from torchport.verification.checking.residuals import EQUATIONS, in_double
from torchport.verification.checking.tolerance import CPU_ERRORS, TF32_STEP, may_use_tf32
from torchport.verification.checking.verdicts import Verdict, unravel, worst_of, wrong


def _matrices(call: Call) -> list[Tensor]:
    return [each for name, each in call.leaves() if name not in call.op.outs and is_inexact(each.dtype)]


def has_equations(call: Call) -> bool:
    return call.op.family in EQUATIONS and all(each.numel() for each in _matrices(call))


def rounding_step(call: Call) -> float:
    return torch.finfo(_matrices(call)[0].dtype).eps


def judge(call: Call, device: torch.device, actual: list[Any], expected: list[Any]) -> Verdict:
    matrices, equations, eps = _matrices(call), EQUATIONS[call.op.family], rounding_step(call)
    if not all(each.isfinite().all() for each in matrices):  # LAPACK defines no result
        raise UncheckableError("a matrix holds NaN or infinity")
    given = {name: in_double(value) for name, value in {**call.op.defaults, **call.arguments}.items()}
    rows = max(max(each.shape[-2:], default=1) for each in matrices)
    limit = (equations.steps + equations.steps_per_row * rows) * eps
    if eps > 1e-10 and may_use_tf32(call.op.family, device):
        limit += 4 * TF32_STEP
    claims = equations.residuals(given, [in_double(each) for each in actual], eps)
    own: dict[str, Tensor] = {}
    if not all((residual <= limit / 2).all() for residual in claims.values()):
        own = equations.residuals(given, [in_double(each) for each in expected], eps)
    return worst_of(_judge_claim(claim, residual, own.get(claim), limit) for claim, residual in claims.items())


def _judge_claim(claim: str, residual: Tensor, own: Tensor | None, limit: float) -> Verdict:
    own = torch.zeros_like(residual) if own is None else own
    allowance = (limit + CPU_ERRORS * own).nan_to_num(math.inf, math.inf).reshape(-1)
    ratios = (residual.reshape(-1) / allowance).nan_to_num(math.inf, math.inf).masked_fill(allowance.isinf(), 0)
    ratio, position = float(ratios.max()), int(ratios.argmax())
    if ratio <= 1:
        return Verdict(ratio)
    got, want = (float(each.reshape(-1)[position]) for each in (residual, own))
    text = f"it should hold that {claim}, but the relative residual is {got:.2g} (the CPU's is {want:.2g})"
    shown = [want], [got if math.isfinite(got) else str(got)]
    verdict = wrong(
        "residual", text, *shown, unravel(position, residual.shape), float(allowance[position]), claim=claim
    )
    return verdict._replace(ratio=ratio)
