"""Calls that an mps kernel refuses although the op exists.

A guard tries the device's kernel and recognises its error, so a limit that a later release lifts costs nothing more.
A guard takes about two microseconds, so hot ops get one only on a device that is found to have the limit.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from torchport.backends.mps.errors import retry_on
from torchport.compat.kernels import Kernels, dispatch_key, registered
from torchport.compat.patching import Function
from torchport.compat.private_attributes import run_kernel
from torchport.compat.private_names import DispatchKey
from torchport.compat.schemas import find_op, signature_of, with_numbers_as_tensors
from torchport.core.runtime import Runtime
from torchport.ops.limits import complex_numbers
from torchport.ops.limits.first_use import on_first_use
from torchport.ops.missing.dense import lazy_kernel

MAX_ISIN_PAIRS = 2**24


class Limit(NamedTuple):
    case: str  # as the report names it
    errors: tuple[str, ...]  # kinds in backends/mps/errors.py, which has their releases
    ops: Iterable[str]
    # Calls that some releases accept and get wrong. They are not offered to the device.
    is_unsafe: Function | None = None
    meets_numbers: bool = False  # some of the ops get Python numbers in the place of tensors


def _is_uneven(sizes: Iterable[int], counts: Iterable[int]) -> bool:
    return any(count and size % count for size, count in zip(sizes, counts, strict=False))


def _isin_is_large(elements: torch.Tensor, tests: torch.Tensor, **_: Any) -> bool:
    return elements.numel() * tests.numel() > MAX_ISIN_PAIRS and min(elements.numel(), tests.numel()) > 8


LIMITS = (
    Limit(
        "uneven windows",
        ("adaptive-pool",),
        ("_adaptive_avg_pool2d", "adaptive_avg_pool2d.out", "_adaptive_avg_pool2d_backward"),
    ),
    # These kernels skip the check of the average's, and use windows of one size and stride instead of the right ones.
    Limit(
        "uneven windows",
        ("adaptive-pool",),
        ("adaptive_max_pool2d", "adaptive_max_pool2d.out"),
        lambda self, output_size, **_: _is_uneven(self.shape[-2:], output_size),
    ),
    Limit(
        "uneven windows",
        ("adaptive-pool",),
        ("adaptive_max_pool2d_backward", "adaptive_max_pool2d_backward.grad_input"),
        lambda grad, self, indices, **_: _is_uneven(self.shape[-2:], grad.shape[-2:]),
    ),
    Limit(
        "3D or long",
        ("transposed-convolution-3d", "long-convolution"),
        ("_mps_convolution_transpose", "mps_convolution_transpose_backward"),
    ),
    Limit("dropout", ("attention-dropout",), ("_scaled_dot_product_attention_math_for_mps",)),
    Limit("border or bicubic", ("grid-sample",), ("grid_sampler_2d",)),
    Limit("nearest", ("grid-sample",), ("grid_sampler_3d",)),
    Limit("complex", ("complex-linalg",), complex_numbers.LINEAR_ALGEBRA),
    Limit("int64", ("int64-index-reduce",), ("index_reduce", "index_reduce_", "index_reduce.out")),
    Limit("int64", ("int64-scatter-reduce",), ("scatter_reduce.two", "scatter_reduce_.two", "scatter_reduce.two_out")),
    Limit("before macOS 15", ("matrix-exp",), ("linalg_matrix_exp",)),
    Limit(
        "beyond the device", ("fft",), [f"_fft_{kind}{out}" for kind in ("r2c", "c2r", "c2c") for out in ("", ".out")]
    ),
    # torch 2.11 and 2.13 return an empty `out` as it is.
    Limit("out=", (), ("linalg_lu_solve.out",), lambda *_, out, **__: not out.numel()),
    Limit("complex", ("complex-linalg",), ("linalg_lu_solve.out",)),
    # The device's kernel has compared every element with every test element in one buffer.
    Limit("large", ("buffer-size",), ("isin.Tensor_Tensor", "isin.Tensor_Tensor_out"), _isin_is_large),
)
INTEGER_LINEAR = Limit("integers", ("integer-linear",), ("linear",))
LONG_CONVOLUTIONS = Limit("long", ("long-convolution",), ("_mps_convolution", "mps_convolution_backward"))
INTEGER_PRODUCTS = Limit("integers", ("integer-product",), ("mm", "mm.out", "bmm", "bmm.out", "dot"))


def install(runtime: Runtime) -> None:
    kernels = Kernels(runtime.ledger)

    def guard_hot_ops() -> None:
        if not torch.backends.mps.is_macos_or_newer(15, 1):
            guard(runtime, kernels, LONG_CONVOLUTIONS)
        if _refuses_integer_products(runtime.device):
            guard(runtime, kernels, INTEGER_PRODUCTS)
        if not torch.backends.mps.is_macos_or_newer(14, 0):
            guard(runtime, kernels, _complex_numbers(runtime.device))
        elif complex_numbers.refuses_frequent_ops(runtime.device):
            guard(runtime, kernels, Limit("complex", ("complex-op",), complex_numbers.FREQUENT))

    cholesky = Limit("complex", (), complex_numbers.CHOLESKY, complex_numbers.misses_cholesky(runtime.device))
    guard(runtime, kernels, *LIMITS, cholesky)
    if runtime.written_for != "cuda":  # the op is hot, and CUDA refuses integers too
        guard(runtime, kernels, INTEGER_LINEAR)
    guard(runtime, kernels, Limit("out=", ("mode-out",), ("mode.values",)), even_composites=True)
    _differentiate_lu_factor(kernels, dispatch_key(runtime.device))
    on_first_use(runtime, guard_hot_ops)


def _differentiate_lu_factor(kernels: Kernels, key: str) -> None:
    """In torch 2.9 mps has a kernel of its own for this composite, which leaves it without a derivative."""
    if (name := "aten::linalg_lu_factor") in registered(key):
        op, composite = find_op(name), DispatchKey.CompositeImplicitAutograd
        kernels.replace(name, f"Autograd{key}", lambda *args, **kwargs: run_kernel(op, composite, args, kwargs))


def _refuses_integer_products(device: torch.device) -> bool:
    one = torch.empty(1, 1, dtype=torch.int32, device=device)
    try:
        one.mm(one)
    except RuntimeError:
        return True
    return False


def _complex_numbers(device: torch.device) -> Limit:
    """Before macOS 14 the device can hold them, but no kernel takes them."""
    computing = {name.removeprefix("aten::") for name in registered(dispatch_key(device)) if name.startswith("aten::")}
    keeping = ("empty", "set_", "resize_", "view", "as_strided", "_reshape_alias", "unfold")
    ops = {name for name in computing if not name.startswith(keeping)}
    return Limit("complex", ("complex",), ops, meets_numbers=True)


def guard(runtime: Runtime, kernels: Kernels, *limits: Limit, even_composites: bool = False) -> None:
    key = dispatch_key(runtime.device)
    native = set() if even_composites else registered(key)
    for limit in limits:
        for name in (f"aten::{op}" for op in limit.ops):
            if even_composites or name in native:
                substitute = lazy_kernel(runtime, name, limit.case)
                kernels.put_in_front(name, key, functools.partial(_guarded, name, limit, substitute))


def _guarded(name: str, limit: Limit, substitute: Function, present: Function) -> Function:
    if limit.meets_numbers:
        present = _taking_numbers(name, present)
    trying = retry_on(limit.errors, lambda _, args, kwargs: substitute(*args[1:], **kwargs))(present)
    if (is_unsafe := limit.is_unsafe) is None:
        return trying

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        return substitute(*args, **kwargs) if is_unsafe(*args, **kwargs) else trying(keys, *args, **kwargs)

    return kernel


def _taking_numbers(name: str, present: Function) -> Function:
    """A Python kernel gets the 2 of `x * 2` as a number, which the kernel behind it does not take."""
    signature = signature_of(find_op(name))

    def call(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        named = with_numbers_as_tensors(signature, signature.bind(args, kwargs))
        return present(keys, *[named.pop(each) for each in signature.arguments[: len(args)]], **named)

    return call
