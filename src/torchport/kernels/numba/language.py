"""What kernels call in `numba.cuda`: memory, barriers, atomics and warp operations."""

from __future__ import annotations

import math
from types import ModuleType
from typing import Any

import numpy as np
from numba import carray, njit, types
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic, overload

from torchport.kernels.numba import indices
from torchport.kernels.numba import requests as r
from torchport.kernels.numba.indices import lane
from torchport.kernels.numba.requests import address_of, ask, from_bits, request, to_bits, to_pointer

_COUNT, _DYNAMIC_BYTES = request(r.BARRIER, 1), request(r.DYNAMIC, 1)


def _namespace(name: str, members: dict[str, Any]) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(members)
    return module


def _typed(choose: Any) -> Any:
    """A function for kernels, whose code `choose` picks from the types of its arguments."""

    def function(*args: Any) -> Any:
        raise RuntimeError("this part of numba.cuda can be called only in a kernel")

    overload(function, strict=False)(choose)
    return function


@intrinsic
def _shared_array(typing: Any, shape: Any, dtype: Any) -> Any:
    """An intrinsic, because each call in the source has memory of its own."""
    is_flat, element = isinstance(shape, types.Integer), dtype.dtype
    signature = types.Array(element, 1 if is_flat else len(shape), "C")(shape, dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        site, size = next(r.call_sites), context.get_abi_sizeof(context.get_data_type(element))

        def flat(length: int, dtype: Any) -> Any:
            if length == 0:
                return carray(to_pointer(ask(r.DYNAMIC, 0, 0, 0)), ask(_DYNAMIC_BYTES, 0, 0, 0) // size, dtype)
            return carray(to_pointer(ask(r.SHARED, site, length * size, 0)), length, dtype)

        def shaped(shape: Any, dtype: Any) -> Any:
            count = 1
            for length in shape:
                count *= length
            return carray(to_pointer(ask(r.SHARED, site, count * size, 0)), shape, dtype)

        return context.compile_internal(builder, flat if is_flat else shaped, signature, args)

    return signature, generate


def _atomic(name: str) -> Any:
    def code_for(array: Any) -> int:
        return request(r.ATOMIC, r.UPDATES.index(name), r.ATOMIC_TYPES.index(array.dtype))

    def update(ary: Any, idx: Any, val: Any) -> Any:
        code, cast = code_for(ary), ary.dtype
        return lambda ary, idx, val: from_bits(ask(code, address_of(ary, idx), to_bits(cast(val)), 0), cast(0))

    def swap(ary: Any, idx: Any, old: Any, val: Any) -> Any:
        code, cast = code_for(ary), ary.dtype
        return lambda ary, idx, old, val: from_bits(
            ask(code, address_of(ary, idx), to_bits(cast(val)), to_bits(cast(old))), cast(0)
        )

    return _typed(swap if name == "cas" else update)


def _shuffle(variant: int) -> Any:
    code = request(r.SHUFFLE, variant)
    return njit(lambda mask, value, where: from_bits(ask(code, mask, to_bits(value), where), value))


def _rounding(round_float: Any) -> Any:
    return _typed(lambda x: (lambda x: round_float(x)) if isinstance(x, types.Float) else lambda x: float(x))


def _to_integer(x: Any) -> Any:
    def saturate(x: float) -> int:
        return 2**63 - 1 if x >= 2.0**63 else int(x) if x >= -(2.0**63) else -(2**63 - 1) - 1

    return saturate if isinstance(x, types.Float) else lambda x: int(x)


def _extreme(builtin: Any, of_floats: Any) -> Any:
    def choose(*values: Any) -> Any:
        if len(values) == 2 and all(isinstance(each, types.Float) for each in values):
            return lambda *values: of_floats(values[0], values[1])
        return lambda *values: builtin(*values)

    return _typed(choose)


def _count_ones(x: Any) -> Any:
    def count(x: Any) -> int:
        bits, total = to_bits(x), 0
        while bits:
            bits, total = bits & (bits - 1), total + 1
        return total

    return count


@intrinsic
def _fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    kind = types.float32 if a == b == c == types.float32 else types.float64
    return kind(kind, kind, kind), lambda context, builder, _, args: builder.fma(*args)


def _nothing_back(code: int) -> Any:
    @njit
    def call(argument: int = 0xFFFFFFFF) -> None:
        ask(code, argument, 0, 0)

    return call


_ATOMICS = {name: _atomic(name) for name in r.UPDATES}
_swap = _ATOMICS["cas"]
_ballot = njit(lambda mask, predicate: types.uint32(ask(r.BALLOT, mask, 1 if predicate else 0, 0)))
_count = njit(lambda predicate: types.int32(ask(_COUNT, 1 if predicate else 0, 0, 0)))

NAMES = {
    **indices.NAMES,
    "shared": _namespace("shared", {"array": _shared_array}),
    "local": _namespace("local", {"array": njit(lambda shape, dtype: np.zeros(shape, dtype))}),
    "const": _namespace("const", {"array_like": njit(lambda ndarray: ndarray)}),
    "atomic": _namespace("atomic", {**_ATOMICS, "compare_and_swap": njit(lambda a, old, val: _swap(a, 0, old, val))}),
    "syncthreads": _nothing_back(r.BARRIER),
    "syncthreads_count": _count,
    "syncthreads_or": njit(lambda predicate: types.int32(_count(predicate) != 0)),
    "syncthreads_and": njit(lambda predicate: types.int32(_count(not predicate) == 0)),
    "syncwarp": _nothing_back(r.SYNC_WARP),
    "nanosleep": _nothing_back(r.SLEEP),
    **dict.fromkeys(("threadfence", "threadfence_block", "threadfence_system"), _nothing_back(r.FENCE)),
    **{f"shfl{name}_sync": _shuffle(variant) for variant, name in enumerate(("", "_up", "_down", "_xor"))},
    "ballot_sync": _ballot,
    "any_sync": njit(lambda mask, predicate: _ballot(mask, predicate) != 0),
    "all_sync": njit(lambda mask, predicate: _ballot(mask, not predicate) == 0),
    "lanemask_lt": njit(lambda: types.uint32((1 << lane()) - 1)),
    "selp": njit(lambda test, a, b: a if test else b),
    "popc": _typed(_count_ones),
    "clz": njit(lambda x: leading_zeros(x)),
    "ffs": njit(lambda x: types.int64(trailing_zeros(x)) + 1 if x else 0),
    "fma": _fma,
    "cbrt": njit(lambda x: np.cbrt(x)),
}

# Where numba's CUDA target differs from its CPU target: rounding gives a float, `int` saturates, and the larger or
# smaller of two floats is never the NaN.
_ROUNDING = {name: _rounding(getattr(np, name)) for name in ("floor", "ceil", "trunc")}
REPLACED = {
    id(math): _namespace("math", {**vars(math), **_ROUNDING}),
    id(int): _typed(_to_integer),
    id(max): _extreme(max, np.fmax),
    id(min): _extreme(min, np.fmin),
    **{id(getattr(math, name)): function for name, function in _ROUNDING.items()},
}
