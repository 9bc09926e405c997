"""The errors of mps that torchport recognises. torch gives them no codes, so they are known by their texts.

tests/contract/test_device_errors.py has a call that provokes each kind.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from torchport.compat.patching import Function

_ISSUES = "https://github.com/pytorch/pytorch/issues/"


class DeviceError(NamedTuple):
    pattern: str  # a regular expression, searched for in the error's text
    releases: str  # of torch, and of macOS where that matters
    link: str = ""  # the upstream report, where one is known


ERRORS = {
    "float64": DeviceError(
        r"MPS framework doesn't support float64|float64 is not supported on MPS"
        r"|Trying to convert (Complex)?Double to the MPS backend|^Undefined type (Complex)?Double",
        "all; the last text is from a copy to the CPU, from 2.15 on",
    ),
    "float8": DeviceError(
        r"Trying to convert Float8\w* to the MPS backend|^Undefined type Float8", "all; e4m3fn only until 2.14"
    ),
    "bfloat16": DeviceError("MPS BFloat16 is only supported on MacOS 14", "until 2.6, before macOS 14"),
    "complex": DeviceError("MPS complex types are only supported on MacOS 14", "until 2.6, before macOS 14"),
    "complex-linalg": DeviceError(
        r"linalg_inv: not supported for complex|linalg\.solve\.triangular\(\); (Only float|Not supported for complex)"
        r"|(linalg\.lu_(factor|solve)\(\)|cholesky_inverse): MPS (doesn't support complex|only supports float)"
        r"|linalg_qr: MPS currently supports float32 only",
        "all for inverses; until 2.14 for the others",
    ),
    "complex-op": DeviceError(
        r"repeat\(\): Not supported for complex|(gather|scatter)\(\): Yet not supported for complex"
        r"|index_fill_\(\): Complex types are yet not|(norm|cumulative) ops are not (yet )?supported for complex",
        "until 2.11",
    ),
    # Any dtype that a kernel lacks. The last text is from a Metal shader that was not built for the dtype.
    "dtype": DeviceError(
        r"Trying to convert \w+ to the MPS backend|^Undefined type \w+|Failed to create function state object", "all"
    ),
    "dimensions": DeviceError("MPS supports tensors with dimensions <= 16", "all"),
    "mixed-devices": DeviceError(
        "Placeholder storage has not been allocated on MPS|Passed CPU tensor to MPS op"
        "|Expected all tensors to be on the same device|is on CPU, but expected (it|them) to be on GPU",
        "all",
    ),
    "compressed-sparse": DeviceError(
        "Could not run 'new_compressed_tensor'|from the 'SparseCsrMPS' backend|The operator 'aten::_to_sparse_[bc]s",
        "all",
    ),
    "quantized": DeviceError("from the 'QuantizedMPS' backend|The operator 'aten::quantize_per_", "all"),
    "nested": DeviceError(r"NestedTensorImpl storage must be|storage_device\.is_cpu\(\).*NestedTensorImpl", "all"),
    "missing-op": DeviceError("' is not currently implemented for the MPS device", "all", _ISSUES + "141287"),
    "adaptive-pool": DeviceError("Adaptive pool MPS: ", "until 2.15", _ISSUES + "96056"),
    "long-convolution": DeviceError("Output channels > 65536 not supported", "before macOS 15.1", _ISSUES + "134416"),
    "transposed-convolution-3d": DeviceError(
        "ConvTranspose 3D (with BF16 or FP16 types )?is not supported on MPS",
        "all; from 2.8 on only in half precision",
        _ISSUES + "130256",
    ),
    "attention-dropout": DeviceError("scaled_dot_product_attention for MPS does not support dropout", "from 2.13 on"),
    "lstm-projections": DeviceError("LSTM with projections is not currently supported with MPS", "all"),
    "grid-sample": DeviceError(
        "MPS: Unsupported (Border padding|(Bicubic|Nearest) interpolation)|grid_sampler_3d: Unsupported Nearest",
        "until 2.10; in 3D until 2.12",
        _ISSUES + "125098",
    ),
    "integer-linear": DeviceError("MPS device does not support linear for non-float", "all"),
    "integer-product": DeviceError(
        "MPS device does not support b?mm for non-float inputs|MPS: dot op doesn't support int64", "until 2.6"
    ),
    "int64-index-reduce": DeviceError(r"index_reduce for MPS does not support torch\.long", "from 2.13 on"),
    "int64-scatter-reduce": DeviceError(
        r"scatter_reduce\(amin/amax\) on int64 requires macOS 15", "2.13 and 2.14, before macOS 15"
    ),
    "matrix-exp": DeviceError("matrix_exp on MPS requires macOS 15", "from 2.14 on, before macOS 15"),
    "fft": DeviceError(
        "FFT operations are only supported on MacOS 14|MPS FFT(: | only supports | does not support )",
        "until 2.6 before macOS 14; from 2.14 on for many dimensions or some lengths",
    ),
    "mode-out": DeviceError("mode only supports CPU.* device type, got: mps", "all"),
    "storage-resize": DeviceError("resize_: got unexpected device type", "all"),
    "buffer-size": DeviceError("Invalid buffer size: ", "all"),
    # The last text is the CPU allocator's, for a tensor that is kept on the host.
    "out-of-memory": DeviceError("MPS backend out of memory|Invalid buffer size: |can't allocate memory", "all"),
}


def is_error(error: BaseException, *kinds: str) -> bool:
    """Whether `error` is of any of these kinds."""
    patterns = [ERRORS[kind].pattern for kind in kinds]
    return isinstance(error, RuntimeError | TypeError) and any(re.search(each, str(error)) for each in patterns)


def retry_on(
    kind: str | tuple[str, ...], retry: Callable[[Function, tuple[Any, ...], dict[str, Any]], Any]
) -> Callable[[Function], Function]:
    """A `make` for `wrap`: a call that fails with such an error returns `retry(original, args, kwargs)`."""
    kinds = (kind,) if isinstance(kind, str) else kind

    def make(original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            except (RuntimeError, TypeError) as error:
                if not is_error(error, *kinds):
                    raise
            return retry(original, args, kwargs)

        return wrapper

    return make
