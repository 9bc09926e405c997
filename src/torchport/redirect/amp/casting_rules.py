"""CUDA's autocast rules, for the ops that the real device's autocast leaves alone.

A CUDA program relies on them: without them `sum` and `pow` overflow in float16, and an LSTM meets mixed dtypes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.kernels import overriding_kernels
from torchport.compat.private_attributes import schema_of
from torchport.compat.private_names import (
    DispatchKey,
    DispatchKeySet,
    _destroy,
    _dispatch_get_registrations_for_dispatch_key,
    _ExcludeDispatchKeyGuard,
    tree_leaves,
    tree_map_only,
)
from torchport.gpus.locations import Sides
from torchport.redirect.context import Redirect

LOWER_PRECISION = """_convolution _convolution.deprecated conv1d conv2d conv3d conv_tbc conv_transpose1d
conv_transpose2d.input conv_transpose3d.input convolution prelu addmm addmv addr matmul einsum mm mv linalg_vecdot
linear addbmm baddbmm bmm chain_matmul linalg_multi_dot lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
scaled_dot_product_attention"""
# CUDA lowers these inside cuDNN.
RECURRENT = "lstm.input lstm.data gru.input gru.data rnn_tanh.input rnn_tanh.data rnn_relu.input rnn_relu.data"
FLOAT32 = """acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow.Tensor_Scalar
pow.Tensor_Tensor pow.Scalar softplus layer_norm native_layer_norm rms_norm group_norm frobenius_norm.dim nuclear_norm
nuclear_norm.dim cosine_similarity poisson_nll_loss cosine_embedding_loss nll_loss nll_loss2d hinge_embedding_loss
kl_div l1_loss smooth_l1_loss huber_loss mse_loss margin_ranking_loss multilabel_margin_loss soft_margin_loss
triplet_margin_loss multi_margin_loss binary_cross_entropy_with_logits dist pdist cdist renorm logsumexp
upsample_nearest1d _upsample_nearest_exact1d upsample_nearest2d _upsample_nearest_exact2d upsample_nearest3d
_upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d _upsample_bilinear2d_aa upsample_trilinear3d
upsample_bicubic2d _upsample_bicubic2d_aa prod prod.dim_int softmax.int log_softmax.int cumprod cumsum
linalg_vector_norm linalg_matrix_norm linalg_matrix_norm.str_ord sum sum.dim_IntList norm.Scalar norm.ScalarOpt_dim"""
WIDEST = "addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add"


def install(redirect: Redirect) -> None:
    key = f"Autocast{redirect.real.upper()}"
    covered, on_cuda = (
        set(_dispatch_get_registrations_for_dispatch_key(key)),
        set(_dispatch_get_registrations_for_dispatch_key("AutocastCUDA")),
    )
    library = torch.library.Library("aten", "IMPL")
    redirect.ledger.defer(lambda: _destroy(library))
    rules = (
        (LOWER_PRECISION, _lower),
        (RECURRENT, _lower),
        (FLOAT32, lambda tensors: torch.float32),
        (WIDEST, _widest),
    )
    for listed, choose in rules:
        for name in listed.split():
            if f"aten::{name}" not in on_cuda and listed is not RECURRENT:
                continue
            op = _op(name)
            if f"aten::{name}" not in covered:
                library.impl(name, _casting(redirect, op, choose, key), key)
            elif redirect.sides is not None and listed is LOWER_PRECISION:
                _override(library, op, key, _sparing_host(redirect.sides, op))
    for name in covered - on_cuda:
        if not name.startswith("aten::") or "loss" in name or "entropy" in name:  # CUDA's losses end in float32 too
            continue
        if [str(each.type) for each in schema_of(_op(name)).returns] == ["Tensor"]:
            _override(library, _op(name), key, _narrowing_again(_op(name), key))


def _op(name: str) -> Any:
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def _override(library: torch.library.Library, op: Any, key: str, kernel: Callable[..., Any]) -> None:
    with overriding_kernels():
        library.impl(op, kernel, key, with_keyset=True, allow_override=True)


def _narrowing_again(op: Any, key: str) -> Any:
    """The real device computes this op in float32, for its kernel's sake. CUDA's result has the input's dtype."""
    autocast = torch.library.get_kernel(op, key)

    def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
        result, dtype = autocast.call_boxed(keyset, *args, **kwargs), getattr(args[0], "dtype", None)
        was_widened = dtype in (torch.float16, torch.bfloat16) and result.dtype == torch.float32
        return result.to(dtype) if was_widened and torch.is_autocast_enabled("cuda") else result

    return kernel


def _sparing_host(sides: Sides, op: Any) -> Any:
    """On the CPU target, CUDA autocast must leave alone an op whose tensors are all known to be on the host."""
    autocast = torch.library.get_kernel(op, "AutocastCPU")
    keys = DispatchKeySet(DispatchKey.AutocastCPU)

    def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = (leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor))
        if torch.is_autocast_enabled("cuda") and all(sides.marked(tensor) is False for tensor in tensors):
            with _ExcludeDispatchKeyGuard(keys):
                return sides.mark(op(*args, **kwargs), False)
        return autocast.call_boxed(keyset, *args, **kwargs)

    return kernel


def _lower(tensors: list[torch.Tensor]) -> torch.dtype:
    return torch.get_autocast_dtype("cuda")


def _widest(tensors: list[torch.Tensor]) -> torch.dtype:
    dtypes = {tensor.dtype for tensor in tensors}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


def _casting(redirect: Redirect, op: Any, choose: Callable[[list[torch.Tensor]], torch.dtype], key: str) -> Any:
    keys = DispatchKeySet(getattr(DispatchKey, key))
    names, sides = [argument.name for argument in schema_of(op).arguments], redirect.sides

    def is_eligible(value: Any) -> bool:
        return (
            isinstance(value, torch.Tensor)
            and value.dtype in (torch.float16, torch.bfloat16, torch.float32)
            and value.device.type == redirect.real
            and (sides is None or sides.marked(value) is not False)
        )

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with _ExcludeDispatchKeyGuard(keys):
            names_dtype = {**dict(zip(names, args, strict=False)), **kwargs}.get("dtype") is not None
            tensors = [leaf for leaf in tree_leaves((args, kwargs)) if is_eligible(leaf)]
            if tensors and not names_dtype and torch.is_autocast_enabled("cuda"):
                dtype = choose(tensors)
                args, kwargs = tree_map_only(is_eligible, lambda tensor: tensor.to(dtype), (args, kwargs))
            return op(*args, **kwargs)

    return kernel
