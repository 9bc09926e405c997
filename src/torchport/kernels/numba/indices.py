"""`threadIdx`, `grid` and the other names that say which thread is running."""

from __future__ import annotations

from typing import Any

from numba import njit, types
from numba.core.imputils import lower_constant
from numba.core.typeconv import Conversion
from numba.extending import lower_cast, models, overload, overload_attribute, register_model

from torchport.kernels.numba.requests import INDEX, ask, request

WARP_SIZE = 32
_THREAD, _BLOCK, _BLOCK_SIZE, _GRID_SIZE = (request(INDEX, variant) for variant in range(4))


class _Dim3Type(types.Dummy):
    def __init__(self, code: int) -> None:
        super().__init__(f"dim3[{code}]")
        self.code = code


class _Stub:
    def __init__(self, kind: types.Type) -> None:
        self._numba_type_ = kind


def _add_axis(name: str, axis: int) -> None:
    @overload_attribute(_Dim3Type, name, strict=False)
    def read(sizes: Any) -> Any:
        code = sizes.code
        return lambda sizes: types.int32(ask(code, axis, 0, 0))


def _along_axes(one_axis: Any) -> Any:
    """`grid` or `gridsize`, from its value along one axis."""

    def function(ndim: int) -> Any:
        raise RuntimeError("numba.cuda's grid() and gridsize() can be called only in a kernel")

    @overload(function, prefer_literal=True, strict=False)
    def choose(ndim: Any) -> Any:
        return {
            1: lambda ndim: one_axis(0),
            2: lambda ndim: (one_axis(0), one_axis(1)),
            3: lambda ndim: (one_axis(0), one_axis(1), one_axis(2)),
        }.get(getattr(ndim, "literal_value", 0))

    return function


@njit
def lane() -> Any:
    row = ask(_THREAD, 2, 0, 0) * ask(_BLOCK_SIZE, 1, 0, 0) + ask(_THREAD, 1, 0, 0)
    return types.int32((row * ask(_BLOCK_SIZE, 0, 0, 0) + ask(_THREAD, 0, 0, 0)) % WARP_SIZE)


class _LaneType(types.Type):
    """`laneid` is a module's attribute, which numba takes for a constant. Its "constant" is code that computes it."""

    def can_convert_to(self, context: Any, other: Any) -> Any:
        return context.can_convert(types.int32, other) and max(context.can_convert(types.int32, other), Conversion.safe)

    def unify(self, context: Any, other: Any) -> Any:
        return context.unify_pairs(types.int32, other)


@lower_constant(_LaneType)
def _compute_lane(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    return context.compile_internal(builder, lambda: lane(), types.int32(), [])


@lower_cast(_LaneType, types.Number)
def _cast_lane(context: Any, builder: Any, kind: Any, wanted: Any, value: Any) -> Any:
    return context.cast(builder, value, types.int32, wanted)


register_model(_LaneType)(lambda manager, kind: manager.lookup(types.int32))
register_model(_Dim3Type)(models.OpaqueModel)
for _axis, _name in enumerate("xyz"):
    _add_axis(_name, _axis)

NAMES = {
    "threadIdx": _Stub(_Dim3Type(_THREAD)),
    "blockIdx": _Stub(_Dim3Type(_BLOCK)),
    "blockDim": _Stub(_Dim3Type(_BLOCK_SIZE)),
    "gridDim": _Stub(_Dim3Type(_GRID_SIZE)),
    "laneid": _Stub(_LaneType("laneid")),
    "warpsize": WARP_SIZE,
    "grid": _along_axes(njit(lambda n: ask(_BLOCK, n, 0, 0) * ask(_BLOCK_SIZE, n, 0, 0) + ask(_THREAD, n, 0, 0))),
    "gridsize": _along_axes(njit(lambda n: ask(_GRID_SIZE, n, 0, 0) * ask(_BLOCK_SIZE, n, 0, 0))),
}
