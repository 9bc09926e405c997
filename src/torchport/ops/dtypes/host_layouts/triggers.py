"""The calls that ask mps for a kind of tensor that it cannot hold. Each runs as it is, until the device refuses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.patching import wrap
from torchport.core.runtime import Runtime

Function = Callable[..., Any]

COMPRESSED_LAYOUTS = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)
_REFUSALS = (
    "'new_compressed_tensor'",
    "'SparseCsrMPS' backend",
    "'QuantizedMPS' backend",
    "'aten::_to_sparse_bs",
    "'aten::_to_sparse_cs",
    "'aten::quantize_per_",
    "NestedTensorImpl",
    "MPS BFloat16 is only supported",
)
# Besides these, the factories and `Tensor.to`, which offer their errors to the runtime's recoverers.
_ENTRANCES: tuple[tuple[Any, tuple[str, ...]], ...] = (
    (torch.Tensor, ("to_sparse", "to_sparse_csr", "to_sparse_csc", "to_sparse_bsr", "to_sparse_bsc", "bfloat16")),
    (torch, ("quantize_per_tensor", "quantize_per_channel", "quantize_per_tensor_dynamic")),
    (torch.nested, ("nested_tensor", "as_nested_tensor")),
)


def install(runtime: Runtime) -> None:
    def recover(error: Exception, call: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (any(refusal in str(error) for refusal in _REFUSALS) or _asks_for_compressed(error, args, kwargs)):
            return NotImplemented
        from torchport.ops.dtypes.host_layouts.tensor import call_on_host

        return call_on_host(runtime, call, args, kwargs)

    def retrying(original: Function) -> Function:
        def entrance(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            except (RuntimeError, TypeError) as error:
                if (result := recover(error, original, args, kwargs)) is NotImplemented:
                    raise
                return result

        return entrance

    runtime.ledger.insert(runtime.recoverers, 0, recover)
    for owner, names in _ENTRANCES:
        for name in names:
            wrap(runtime.ledger, owner, name, retrying)


def _asks_for_compressed(error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Such a call may fail on something else first, as a compressed tensor of doubles does on its dtype."""
    layouts = kwargs.get("layout"), getattr(args[0], "layout", None) if args else None
    return "MPS" in str(error) and any(layout in COMPRESSED_LAYOUTS for layout in layouts)
