"""How compiled code reaches thread.cu, and the conversions of values for that."""

from __future__ import annotations

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# Both in the order of thread.cu.
INDEX, BARRIER, SHUFFLE, BALLOT, SYNC_WARP, FENCE, SLEEP, SHARED, DYNAMIC, ATOMIC = range(10)
UPDATES = ("add", "sub", "max", "min", "nanmax", "nanmin", "exch", "and_", "or_", "xor", "inc", "dec", "cas")
ATOMIC_TYPES = (types.int32, types.int64, types.uint32, types.uint64, types.float32, types.float64)
SYMBOL = "torchport_numba_ask"

ask = types.ExternalFunction(SYMBOL, types.int64(types.int64, types.int64, types.int64, types.int64))
call_sites = itertools.count()
_WORD = ir.IntType(64)


def request(kind: int, variant: int = 0, element: int = 0) -> int:
    return kind | variant << 8 | element << 16


@intrinsic
def to_bits(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(value.bitwidth)), _WORD)

    return types.int64(value), generate


@intrinsic
def from_bits(typing: Any, bits: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.trunc(args[0], ir.IntType(like.bitwidth)), args[1].type)

    return like(types.int64, like), generate


@intrinsic
def to_pointer(typing: Any, address: Any) -> Any:
    return types.voidptr(types.int64), lambda context, builder, _, args: builder.inttoptr(args[0], cgutils.voidptr_t)


@intrinsic
def address_of(typing: Any, array: Any, index: Any) -> Any:
    """Of one element. An index outside the array raises."""
    indices = list(index) if isinstance(index, types.BaseTuple) else [index]
    if len(indices) != array.ndim:
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1]) if isinstance(index, types.BaseTuple) else [args[1]]
        values = [context.cast(builder, value, kind, types.intp) for value, kind in zip(values, indices, strict=True)]
        fields = context.make_array(array)(context, builder, args[0])
        element = cgutils.get_item_pointer(context, builder, array, fields, values, wraparound=True, boundscheck=True)
        return builder.ptrtoint(element, _WORD)

    return types.int64(array, index), generate
