"""Ops that only CUDA has. The CPU has no kernel for them either, so a round trip cannot serve them."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

import torch

from torchport.compat import private_names
from torchport.compat.kernels import Kernels, dispatch_key, registered
from torchport.compat.patching import Function
from torchport.compat.private_modules import INDUCTOR_DECOMPOSITIONS
from torchport.core.imports import resolve
from torchport.core.runtime import Runtime
from torchport.ops.cuda_only import half_fft
from torchport.ops.cuda_only.int4_orders import Orders

# Each op -> the function of this package that computes it. It takes the arguments of the op's schema.
_PRODUCTS = {
    f"{name}.{overload}": f"products:{name}"
    for name in ("mm", "bmm", "addmm", "baddbmm")
    for overload in ("dtype", "dtype_out")
}
_BATCH_NORM = {
    "batch_norm_stats": "batch_norm:stats",
    "batch_norm_elemt": "batch_norm:normalize",
    "batch_norm_elemt.out": "batch_norm:normalize",
    "batch_norm_gather_stats": "batch_norm:gather",
    "batch_norm_gather_stats_with_counts": "batch_norm:gather",
    "batch_norm_backward_reduce": "batch_norm:backward_sums",
    "batch_norm_backward_elemt": "batch_norm:backward",
}
_ATTENTION = {
    "_flash_attention_forward": "flash_attention:forward",
    "_flash_attention_forward_no_dropout_inplace": "flash_attention:forward_into",
    "_flash_attention_backward": "flash_attention:backward",
    "_scaled_dot_product_flash_attention": "flash_attention:heads_first",
    "_scaled_dot_product_flash_attention_backward": "flash_attention:heads_first_backward",
    "_efficient_attention_forward": "efficient_attention:forward",
    "_efficient_attention_backward": "efficient_attention:backward",
    "_scaled_dot_product_efficient_attention": "efficient_attention:heads_first",
    "_scaled_dot_product_efficient_attention_backward": "efficient_attention:heads_first_backward",
    "_cudnn_attention_forward": "cudnn_attention:forward",
    "_cudnn_attention_backward": "cudnn_attention:backward",
    "_scaled_dot_product_cudnn_attention": "cudnn_attention:dense",
    "_scaled_dot_product_cudnn_attention_backward": "cudnn_attention:backward",
}
# From torch 2.16 mps has these, without dropout and without a bias under a causal mask. scaled_dot_product_attention
# never passes it such a call, but a program may. The numbers are the places of the bias, the dropout and `is_causal`.
_PARTLY_ON_MPS = {
    "_scaled_dot_product_efficient_attention": (3, 5, 6),
    "_scaled_dot_product_efficient_attention_backward": (4, 9, 11),
}
_INT4 = {"_convert_weight_to_int4pack": "int4:pack", "_weight_int4pack_mm": "int4:product"}
_ON_DEVICE, _IN_NVIDIA_ORDER = "other ops on the device", "other ops, with the weights in NVIDIA's order"


def install(runtime: Runtime) -> None:
    if not runtime.translates or runtime.written_for != "cuda":
        return
    kernels, key = Kernels(runtime.ledger), dispatch_key(runtime.device)
    native = registered(key)
    for name, path in (_PRODUCTS | _BATCH_NORM | _ATTENTION).items():
        kernel = _lazy_kernel(runtime, name, path, _ON_DEVICE)
        if f"aten::{name}" not in native:
            if hasattr(torch.ops.aten, name.partition(".")[0]):
                kernels.add(f"aten::{name}", key, kernel)
        elif runtime.device.type == "mps" and name in _PARTLY_ON_MPS:
            kernels.put_in_front(f"aten::{name}", key, functools.partial(_beyond_mps, _PARTLY_ON_MPS[name], kernel))
    # Other devices have these two as well, for a packed tensor of the same shape whose weights are in another order.
    orders = Orders(runtime)
    int4 = {
        name: functools.partial(_lazy_kernel(runtime, name, path, _IN_NVIDIA_ORDER), orders)
        for name, path in _INT4.items()
    }
    if runtime.device.type == "mps" and all(f"aten::{name}" in native for name in _INT4):
        own = tuple(torch.library.get_kernel(f"aten::{name}", key).call_boxed for name in _INT4)
        product = _lazy_kernel(runtime, "_weight_int4pack_mm", "int4:product_by_device", _IN_NVIDIA_ORDER)
        kernels.replace("aten::_weight_int4pack_mm", key, functools.partial(product, orders, own), with_keyset=True)
        del int4["_weight_int4pack_mm"]
    for name, kernel in int4.items():
        kernels.replace(f"aten::{name}", key, kernel)
    if runtime.device.type in ("cpu", "mps"):
        half_fft.install(runtime)
        runtime.on_import(INDUCTOR_DECOMPOSITIONS, functools.partial(_compile_products, runtime))


def _compile_products(runtime: Runtime, inductor: ModuleType) -> None:
    """On these devices Inductor refuses `out_dtype`, or for some shapes drops it and rounds to half precision."""
    runtime.ledger.defer(inductor.fast_random_decomps.cache_clear)  # it keeps a copy of the table
    for name, path in _PRODUCTS.items():
        if name.endswith(".dtype"):
            kernel = _lazy_kernel(runtime, name, path, _ON_DEVICE)
            runtime.ledger.set_item(inductor.decompositions, resolve(f"torch:ops.aten.{name}"), kernel)
    inductor.fast_random_decomps.cache_clear()


def _beyond_mps(places: tuple[int, int, int], ours: Function, present: Function) -> Function:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        bias, dropout, causal = (args[place] if place < len(args) else None for place in places)
        return ours(*args, **kwargs) if dropout or (causal and bias is not None) else present(keys, *args, **kwargs)

    return kernel


def _lazy_kernel(runtime: Runtime, name: str, path: str, replacement: str) -> Function:
    """A kernel that imports nothing until it is called."""
    what = f"aten::{name.replace('.dtype_out', '.dtype').replace('.dtype', ' (out_dtype=)')}"
    uses = runtime.events.substitution(what, replacement, "slower", "replaced-op")

    def kernel(*args: Any, **kwargs: Any) -> Any:
        uses.hit()
        with private_names._DisableAutocast():
            return resolve(f"{__name__}.{path}")(*args, **kwargs)

    return kernel
