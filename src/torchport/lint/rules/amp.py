"""Autocast and GradScaler for "cuda" warn and switch themselves off on any other device."""

import ast
from collections.abc import Iterator
from functools import partial
from typing import Any

from torchport.lint.module import Module, last_name
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.values import argument, is_constant, string, unpacks

_PORTABLE = {
    "torch.autocast": "device_type",
    "torch.amp.autocast": "device_type",
    "torch.amp.autocast_mode.autocast": "device_type",
    "torch.amp.GradScaler": "device",
    "torch.GradScaler": "device",
    "torch.amp.custom_fwd": "device_type",
    "torch.amp.custom_bwd": "device_type",
}
_WORDS = ("autocast", "GradScaler", "custom_fwd", "custom_bwd")


@rule("TP007", "cuda-amp", _WORDS, ast.Attribute | ast.Name)
def check(module: Module, node: Any, _config: object) -> Iterator[Site]:
    """Mixed precision is set up for CUDA only."""
    name, user = module.dotted(node), module.parent(node)
    if (kind := name.rpartition(".")[2]) not in _WORDS:
        return
    call = user if isinstance(user, ast.Call) and user.func is node else None
    is_partial = isinstance(user, ast.Call) and last_name(user.func) == "partial"
    message = f"This `{kind}` is for CUDA and does nothing on other devices. Give it the real device's type."
    enabled = argument(call, None, "enabled") if call else None
    if kind == "GradScaler" and is_constant(enabled, False):
        return  # it does nothing on CUDA either
    if name.startswith("torch.cuda.amp."):
        if call or is_partial or node in getattr(user, "decorator_list", ()):
            fix = None if is_partial else partial(_fix_old_spelling, node, kind, call)
            yield Site(node, message, fix, enabled_by=enabled)
    elif name in _PORTABLE and (call or is_partial):
        device = argument(user, int(is_partial), _PORTABLE[name])
        if string(device) == "cuda" or (kind == "GradScaler" and device is None and not unpacks(user)):
            yield Site(node, message, partial(_fix_device, kind, call, device) if call else None, enabled_by=enabled)


def _device_type(rewrite: Rewrite) -> str:
    rewrite.require_torch((2, 5), "mixed precision on mps")
    rewrite.require_moving()
    return rewrite.device_type()


def _fix_old_spelling(node: ast.expr, kind: str, call: ast.Call | None, rewrite: Rewrite) -> None:
    rewrite.replace(node, f"{rewrite.torch}.amp.{kind}")
    device_type = _device_type(rewrite)
    if call is None:
        rewrite.surround(node, "", f"(device_type={device_type})")
    elif kind.startswith("custom"):
        rewrite.append_argument(call, f"device_type={device_type}")
    elif kind == "GradScaler":
        _keep_off_on_cpu(rewrite, call, argument(call, 4, "enabled"), [], device_type)
    else:
        if len(call.args) > 1:
            raise CannotFix("`torch.amp.autocast` takes its arguments in another order")
        # The old spelling means float16 even inside a bfloat16 region.
        has_dtype, float16 = argument(call, None, "dtype"), f"{rewrite.torch}.float16"
        first = f"{device_type}, {float16}" if call.args and not has_dtype else device_type
        if call.args and has_dtype:
            rewrite.surround(call.args[0], "enabled=", "")
        more = [] if has_dtype or call.args else [f"dtype={float16}"]
        _keep_off_on_cpu(rewrite, call, argument(call, 0, "enabled"), more, first)


def _fix_device(kind: str, call: ast.Call, device: ast.expr | None, rewrite: Rewrite) -> None:
    device_type = _device_type(rewrite)
    if device is not None:
        rewrite.replace(device, device_type)
    if not kind.startswith("custom"):
        enabled = argument(call, 2 if kind == "autocast" else 5, "enabled")
        _keep_off_on_cpu(rewrite, call, enabled, [], None if device else device_type)


def _keep_off_on_cpu(
    rewrite: Rewrite, call: ast.Call, enabled: ast.expr | None, more: list[str], first: str | None
) -> None:
    """On a CPU the original was off. Switching it on there would change results and be slow."""
    if unpacks(call):
        raise CannotFix("its arguments are unpacked")
    available = f"{rewrite.device_type()} != {rewrite.quoted('cpu')}"
    if enabled is None:
        more = [*more, f"enabled={available}"]
    elif is_constant(enabled, True):
        rewrite.replace(enabled, available)
    elif not is_constant(enabled, False):
        loose = isinstance(enabled, ast.BoolOp | ast.IfExp | ast.NamedExpr | ast.Lambda)
        rewrite.surround(enabled, "(" * loose, ")" * loose + f" and {available}")
    if first and (call.args or call.keywords):
        rewrite.prepend_argument(call, first)
    elif first:
        more = [first, *more]
    if more:
        rewrite.append_argument(call, ", ".join(more))
