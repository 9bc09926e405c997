"""CUDA's autocast rules, for the ops that the real device's autocast leaves alone.

A CUDA program relies on them: without them `sum` and `pow` overflow in float16, and an LSTM meets mixed dtypes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.kernels import Kernels, registered
from torchport.compat.patching import Function
from torchport.compat.private_attributes import schema_of
from torchport.compat.private_names import DispatchKey, DispatchKeySet, _ExcludeDispatchKeyGuard
from torchport.compat.schemas import Op, find_op, map_tensors, signature_of, tensors_in
from torchport.gpus.locations import ON_HOST, Locations
from torchport.redirect.context import Redirect

LOWER_PRECISION = """_convolution _convolution.deprecated conv1d conv2d conv3d conv_tbc conv_transpose1d
conv_transpose2d.input conv_transpose3d.input convolution prelu addmm addmv addr matmul einsum mm mv linalg_vecdot
linear addbmm baddbmm bmm chain_matmul linalg_multi_dot lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
scaled_dot_product_attention _scaled_dot_product_flash_attention"""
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
_REFUSED = "aten::binary_cross_entropy"


def install(redirect: Redirect) -> None:
    key = f"Autocast{redirect.real.upper()}"
    covered, on_cuda, kernels = registered(key), registered("AutocastCUDA"), Kernels(redirect.ledger)
    rules = (
        (LOWER_PRECISION, _lower),
        (RECURRENT, _as_cudnn),
        (FLOAT32, lambda tensors: torch.float32),
        (WIDEST, _widest),
    )
    for listed, choose in rules:
        for name in (f"aten::{each}" for each in listed.split()):
            if name not in on_cuda and listed is not RECURRENT:
                continue
            op = find_op(name)
            if name not in covered:
                kernels.add(name, key, _casting(redirect.locations, op, choose, key))
    _report_refused(redirect, kernels, key, _REFUSED in covered)
    for name in covered - on_cuda:
        if not name.startswith("aten::") or "loss" in name or "entropy" in name:  # CUDA's losses end in float32 too
            continue
        if [str(each.type) for each in schema_of(find_op(name)).returns] == ["Tensor"]:
            kernels.put_in_front(name, key, _narrowing_again)


def _report_refused(redirect: Redirect, kernels: Kernels, key: str, is_covered: bool) -> None:
    """CUDA raises. Without torchport a CUDA block has no effect and the program works, so the op runs in float32."""

    def reporting(present: Function) -> Function:
        def kernel(keyset: object, first: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if torch.is_autocast_enabled("cuda") and redirect.locations.is_on_gpu(first):
                redirect.events.substitution(
                    "binary_cross_entropy under autocast", "float32, where CUDA raises", "differs", "autocast"
                ).hit_line()
            return present(keyset, first, *args, **kwargs)

        return kernel

    if not is_covered:
        kernels.add(_REFUSED, key, _casting(redirect.locations, find_op(_REFUSED), lambda _: torch.float32, key))
    kernels.put_in_front(_REFUSED, key, reporting)


def _narrowing_again(autocast: Function) -> Function:
    """The real device computes this op in float32, for its kernel's sake. CUDA's result has the input's dtype."""

    def kernel(keyset: object, *args: Any, **kwargs: Any) -> torch.Tensor:
        result, dtype = autocast(keyset, *args, **kwargs), getattr(args[0], "dtype", None)
        was_widened = dtype in (torch.float16, torch.bfloat16) and result.dtype == torch.float32
        return result.to(dtype) if was_widened and torch.is_autocast_enabled("cuda") else result

    return kernel


def _lower(tensors: list[torch.Tensor]) -> torch.dtype:
    return torch.get_autocast_dtype("cuda")


def _as_cudnn(tensors: list[torch.Tensor]) -> torch.dtype:
    """cuDNN's rule ignores the block's dtype. It is not reached by bfloat16 input, or with cuDNN switched off."""
    uses_cudnn = torch.backends.cudnn.enabled and tensors[0].dtype != torch.bfloat16
    return torch.float16 if uses_cudnn else _lower(tensors)


def _widest(tensors: list[torch.Tensor]) -> torch.dtype:
    dtypes = {tensor.dtype for tensor in tensors}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


def _casting(locations: Locations, op: Op, choose: Callable[[list[torch.Tensor]], torch.dtype], key: str) -> Function:
    keys, signature = DispatchKeySet(getattr(DispatchKey, key)), signature_of(op)

    def is_eligible(tensor: torch.Tensor) -> bool:
        return (
            tensor.dtype in (torch.float16, torch.bfloat16, torch.float32)
            and tensor.device.type == locations.real
            and locations.location_of(tensor) != ON_HOST
        )

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with _ExcludeDispatchKeyGuard(keys):
            names_dtype = signature.bind(args, kwargs).get("dtype") is not None
            tensors = list(filter(is_eligible, tensors_in((args, kwargs))))
            if tensors and not names_dtype and torch.is_autocast_enabled("cuda"):
                dtype = choose(tensors)
                args, kwargs = map_tensors(lambda each: each.to(dtype) if is_eligible(each) else each, (args, kwargs))
            return op(*args, **kwargs)

    return kernel
