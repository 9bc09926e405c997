"""The calls that ask mps for a kind of tensor that it cannot hold. Each runs as it is, until the device refuses."""

from __future__ import annotations

from typing import Any

import torch

from torchport.backends.mps.errors import ERRORS, is_error
from torchport.compat.patching import Function, wrap
from torchport.core.errors import NotPortableError
from torchport.core.runtime import Runtime
from torchport.ops.dtypes.host_layouts import COMPRESSED_LAYOUTS

_KINDS = ("compressed-sparse", "quantized", "nested", "bfloat16")
_CONSTRUCTORS = {f"sparse_{layout}_tensor" for layout in ("csr", "csc", "bsr", "bsc", "compressed")}
# Besides these, the factories and `Tensor.to`, which offer their errors to the runtime's recoverers.
_TRIGGERS: tuple[tuple[Any, tuple[str, ...]], ...] = (
    (torch.Tensor, ("to_sparse", "to_sparse_csr", "to_sparse_csc", "to_sparse_bsr", "to_sparse_bsc", "bfloat16")),
    (torch, ("quantize_per_tensor", "quantize_per_channel", "quantize_per_tensor_dynamic")),
    (torch.nested, ("nested_tensor", "as_nested_tensor")),
)


def install(runtime: Runtime) -> None:
    def recover(error: Exception, call: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (is_error(error, *_KINDS) or _asks_for_compressed(error, args, kwargs) or _has_doubles(error, call)):
            return NotImplemented
        from torchport.ops.dtypes.host_layouts.tensor import call_on_host

        return call_on_host(runtime, call, args, kwargs)

    def retrying(original: Function) -> Function:  # not `retry_on`, because the arguments decide too
        def trigger(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            except (RuntimeError, TypeError) as error:
                if (result := recover(error, original, args, kwargs)) is NotImplemented:
                    raise
                return result

        return trigger

    runtime.ledger.insert(runtime.recoverers, 0, recover)
    for owner, names in _TRIGGERS:
        for name in names:
            wrap(runtime.ledger, owner, name, retrying)


def _has_doubles(error: Exception, call: Function) -> bool:
    """A constructor does not ask the class of its values, so a double refuses only once it is inside."""
    return isinstance(error, NotPortableError) and getattr(call, "__name__", "") in _CONSTRUCTORS


def _asks_for_compressed(error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Such a call may fail on something else first, as a compressed tensor of doubles does on its dtype."""
    layouts = kwargs.get("layout"), getattr(args[0], "layout", None) if args else None
    is_the_devices = is_error(error, *ERRORS) or (isinstance(error, NotImplementedError) and "MPS" in str(error))
    return is_the_devices and any(layout in COMPRESSED_LAYOUTS for layout in layouts)
