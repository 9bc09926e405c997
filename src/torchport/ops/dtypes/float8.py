"""float8 weights, which mps can store but neither cast nor rearrange.

Guarding `copy_` and its like would slow every program, so it begins only when a float8 tensor turns up: placed on the
device, or refused by a factory or a cast.
"""

from __future__ import annotations

from typing import Any

import torch

from torchport.backends.mps.errors import is_error, retry_on
from torchport.compat.kernels import Kernels
from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime
from torchport.ops.limits.guards import Limit, guard

_FLOAT8 = frozenset(value for name, value in vars(torch).items() if name.startswith("float8_"))
_CASTS = ("bfloat16", "float", "half")  # `to`, `copy_` and `type_as` come through `recover`
_STORAGE_OPS = Limit(
    "float8",
    ("float8",),
    """copy_ fill_.Scalar zero_ _local_scalar_dense cat cat.out index.Tensor index_select gather _index_put_impl_
    flip repeat constant_pad_nd where.self masked_fill_.Scalar equal""".split(),  # noqa: SIM905
    meets_numbers=True,
)


class Float8:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._kernels, self._is_guarding = runtime, Kernels(runtime.ledger), False
        runtime.ledger.defer(self._retire)

    def _retire(self) -> None:
        self._is_guarding = True  # a wrapper that someone kept must not start it again

    def start_guarding(self) -> bool:
        """False if nothing has changed, so that a call is not worth making again."""
        if self._is_guarding:
            return False
        self._is_guarding = True
        guard(self._runtime, self._kernels, _STORAGE_OPS, even_composites=True)
        return True

    def recover(self, error: Exception, call: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_new = is_error(error, "float8") and self.start_guarding()
        return call(*args, **kwargs) if is_new else NotImplemented

    def retry(self, call: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.start_guarding()
        return call(*args, **kwargs)

    def notice(self, placed: torch.Tensor) -> None:
        if not placed.is_cpu:
            self.start_guarding()


def install(runtime: Runtime) -> None:
    float8 = Float8(runtime)
    runtime.ledger.insert(runtime.recoverers, 0, float8.recover)
    for name in _CASTS:
        wrap(runtime.ledger, torch.Tensor, name, retry_on("float8", float8.retry))
    for dtype in _FLOAT8:
        runtime.ledger.set_item(runtime.dtype_watchers, dtype, float8.notice)
