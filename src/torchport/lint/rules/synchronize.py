"""`torch.cuda.synchronize()` raises without CUDA."""

import ast
from collections.abc import Iterator
from functools import partial

from torchport.lint.module import Module
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.values import argument, cuda_name, unpacks


@rule("TP008", "cuda-synchronize", ("synchronize",), ast.Call)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """The program waits for CUDA by name."""
    if module.callee(call) == "torch.cuda.synchronize":
        message = "`torch.cuda.synchronize()` fails without CUDA. Use `torch.accelerator.synchronize()`."
        yield Site(call, message, partial(call_accelerator, call, "synchronize"))


def call_accelerator(call: ast.Call, name: str, rewrite: Rewrite) -> None:
    """Call the function of that name in `torch.accelerator`, which raises on a machine without one."""
    device = argument(call, 0, "device")
    if unpacks(call) or cuda_name(device):
        raise CannotFix("its argument may name CUDA")
    try:
        rewrite.only_with_accelerator(call)
    except CannotFix:
        if device is not None:
            raise
        rewrite.replace(call.func, f"{rewrite.torch}.get_device_module({rewrite.device()}).{name}")
        return
    rewrite.replace(call.func, f"{rewrite.torch}.accelerator.{name}")
    for entry in call.keywords:  # the device is positional-only there
        rewrite.replace(entry, rewrite.module.code(entry).partition("=")[2].lstrip())
