"""`triton.language`. Each module's `__all__` holds names that Triton has, with Triton's names for the parameters."""

import builtins
import sys
from types import ModuleType
from typing import Any

from torchport.kernels.triton.engine import block, constants, dtypes, statements
from torchport.kernels.triton.language import (
    access,
    cuda,
    elementwise,
    extra,
    hints,
    lanes,
    libdevice,
    math,
    methods,
    products,
    randomness,
    reductions,
    shapes,
)


class const:
    """An annotation: the kernel does not write through this pointer."""


_THIS = sys.modules[__name__]
_NAMES: dict[str, Any] = {
    **{
        name: getattr(module, name)
        for module in (access, elementwise, hints, lanes, math, products, randomness, reductions, shapes)
        for name in module.__all__
    },
    **{each.codegen_name(): each for each in dtypes.NAMED.values()},
    **dict.fromkeys(("core", "random", "standard"), _THIS),
    "CONSTEXPR_0": constants.constexpr(0),
    "TRITON_MAX_TENSOR_NUMEL": block.MOST_ELEMENTS,
    "block_type": dtypes.block_type,
    "const": const,
    "constexpr": constants.constexpr,
    "dtype": dtypes.dtype,
    "extra": extra,
    "get_int_dtype": lambda bitwidth, signed: dtypes.dtype(f"{'' if signed or bitwidth == 1 else 'u'}int{bitwidth}"),
    "math": math,
    "pi32_t": dtypes.pointer_type(dtypes.int32),
    "pointer_type": dtypes.pointer_type,
    "range": statements.range,
    "slice": builtins.slice,
    "static_range": statements.static_range,
    "tensor": block.Block,
    "tuple": builtins.tuple,
}
MODULES: dict[str, ModuleType] = {
    **{f"triton.language{part}": _THIS for part in ("", ".core", ".random", ".standard")},
    "triton.language.math": math,
    "triton.language.extra": extra,
    "triton.language.extra.cuda": cuda,
    "triton.language.extra.cuda.libdevice": libdevice,
    "triton.language.extra.libdevice": libdevice,
}

methods.install()
globals().update(_NAMES)
__all__ = list(_NAMES)
