"""The kernels that take no complex numbers. Each one's releases are those whose wheel has its error text."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.core.releases import Release
from torchport.sim.mac_errors import mac_error
from torchport.sim.rules import Call, Rule, rule

_COMPLEX = (torch.complex32, torch.complex64)
_LINALG, _OTHERS = "complex-linalg", "complex-ops"
_SOLVE = "_linalg_solve_ex _linalg_solve_ex.result"
_TRIANGULAR = "linalg_solve_triangular linalg_solve_triangular.out triangular_solve triangular_solve.X"


def _has_complex(call: Call) -> bool:
    return any(isinstance(value, Tensor) and value.is_complex() for value in call.arguments.values())


def _refusing(hazard: str, message: str, ops: str, first: Release = (0, 0), last: Release = (99, 0)) -> Rule:
    def refuse(call: Call) -> Any:
        if _has_complex(call):
            raise mac_error(message)
        return call.proceed()

    return rule(ops, dtypes=_COMPLEX, when=lambda mac: hazard in mac.hazards and first <= mac.torch <= last)(refuse)


inverse = _refusing(_LINALG, "complex_inverse", "linalg_inv_ex linalg_inv_ex.inverse")
cholesky_inverse = _refusing(_LINALG, "complex_cholesky_inverse", "cholesky_inverse cholesky_inverse.out")
lu_and_its_users = _refusing(
    _LINALG,
    "complex_lu",
    """
    linalg_lu_factor linalg_lu_factor.out linalg_lu_factor_ex linalg_lu_factor_ex.out linalg_lu linalg_lu.out
    _linalg_det _linalg_det.result _linalg_slogdet _linalg_slogdet.sign
    """,
    last=(2, 14),
)
solve_with_its_own_text = _refusing(_LINALG, "complex_solve", _SOLVE, (2, 10), (2, 13))
solve = _refusing(_LINALG, "complex_lu", _SOLVE, last=(2, 14))
lu_solve = _refusing(_LINALG, "complex_lu_solve", "linalg_lu_solve linalg_lu_solve.out", (2, 14), (2, 14))
old_triangular = _refusing(_LINALG, "complex_triangular_old", _TRIANGULAR, last=(2, 9))
triangular = _refusing(_LINALG, "complex_triangular", f"{_TRIANGULAR} _cholesky_solve_helper", (2, 10), (2, 14))
qr = _refusing(_LINALG, "complex_qr", "linalg_qr linalg_qr.out", last=(2, 13))


@rule(
    "linalg_cholesky_ex linalg_cholesky_ex.L cholesky cholesky.out",
    dtypes=_COMPLEX,
    when=lambda mac: _LINALG in mac.hazards and mac.torch < (2, 14),
)
def cholesky(call: Call) -> Any:
    """The float32 kernel runs on the complex data, without a word (https://github.com/pytorch/pytorch/pull/191836).

    NaN stands for the wrong digits.
    """
    result = call.proceed()
    if _has_complex(call):
        (result if isinstance(result, Tensor) else result[0]).fill_(torch.nan)
    return result


repeat = _refusing(_OTHERS, "complex_repeat", "repeat", last=(2, 11))
gather = _refusing(_OTHERS, "complex_gather", "gather gather.out", last=(2, 11))
scatter = _refusing(
    _OTHERS,
    "complex_scatter",
    """
    scatter.src scatter_.src scatter.src_out scatter.value scatter_.value scatter.value_out
    scatter_add scatter_add_ scatter_add.out
    """,
    last=(2, 11),
)
index_fill = _refusing(_OTHERS, "complex_index_fill", "index_fill_.int_Scalar index_fill_.int_Tensor", (2, 9), (2, 11))
cumulative = _refusing(
    _OTHERS, "complex_cumulative", "cumsum cumsum_ cumsum.out cumprod cumprod_ cumprod.out", last=(2, 11)
)
norm = _refusing(
    _OTHERS, "complex_norm", "linalg_vector_norm linalg_vector_norm.out norm.ScalarOpt_dim norm.out", last=(2, 11)
)
