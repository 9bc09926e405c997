"""nn.TransformerEncoder's output at padded positions.

For inference on the CPU and on CUDA, the encoder drops the padding and fills its place with zeros. On mps it attends
from those positions like any others, so a mean over the sequence would quietly differ.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    substitution = runtime.events.substitution(
        "nn.TransformerEncoder's padded positions", "zeros, as on CUDA", "same", "zeroed-padding"
    )
    encoder_class, device_type = torch.nn.TransformerEncoder, runtime.device.type

    def zeroing_padding(_: Function) -> Function:
        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            output = super(encoder_class, self).__call__(*args, **kwargs)  # which torch.fx patches while it traces
            if torch.compiler.is_compiling() or type(self).forward is not encoder_class.forward:
                return output
            padding = _dropped_padding(self, *args, **kwargs)
            if padding is None or padding.device.type != device_type or not isinstance(output, Tensor):
                return output
            substitution.hit()
            zeros = output.new_zeros(1, *output.shape[1:])
            return torch.where(padding[..., None], zeros if self.norm is None else self.norm(zeros), output)

        return wrapper

    wrap(runtime.ledger, encoder_class, "__call__", zeroing_padding)  # not `forward`, whose source TorchScript reads


def _dropped_padding(
    encoder: Any,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: Any = None,
) -> Tensor | None:
    """The padded positions, if `forward` would take its nested-tensor path on CUDA."""
    layer = encoder.layers[0]
    if src_key_padding_mask is None or mask is not None or layer.training:
        return None
    operands = (src, *layer.parameters())
    if (
        not (getattr(encoder, "use_nested_tensor", False) and torch.backends.mha.get_fastpath_enabled())
        or torch.overrides.has_torch_function(operands)
        or src.dim() != 3
        or torch.is_autocast_enabled(src.device.type)
        or (torch.is_grad_enabled() and any(each.requires_grad for each in operands))
    ):
        return None
    padding = src_key_padding_mask != 0
    return None if (padding[:, :-1] & ~padding[:, 1:]).any() else padding
