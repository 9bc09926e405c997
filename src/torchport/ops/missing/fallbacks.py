"""Ops that mps registers only to send them to the CPU itself, where the summary could not count them."""

from __future__ import annotations

from torchport.compat.kernels import Kernels, dispatch_key, registered
from torchport.compat.schemas import find_op
from torchport.core.runtime import Runtime
from torchport.ops.missing.dense import lazy_kernel


def install(runtime: Runtime) -> None:
    kernels, key = Kernels(runtime.ledger), dispatch_key(runtime.device)
    # This one copies the whole table of an nn.Embedding(max_norm=...) there and back on every call.
    kernels.replace("aten::embedding_renorm_", key, lazy_kernel(runtime, "aten::embedding_renorm_"))
    # A kernel for these composites hides the missing op beneath them.
    for name in {"aten::linalg_svd", "aten::linalg_svd.U"} & registered(key):
        for each in (key, f"Autograd{key}"):
            kernels.replace(name, each, find_op(name).decompose)
