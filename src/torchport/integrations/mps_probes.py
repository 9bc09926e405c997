"""Code that looks for mps by trying a query, as DeepSpeed does, and then relies on what it found.

try:
    torch.mps.current_allocated_memory()
    backend = "mps"
except RuntimeError: ...
"""

from __future__ import annotations

import re
import sys
from types import CodeType, FrameType
from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.core.callers import package_of
from torchport.core.runtime import Runtime

_QUERIES = ("current_allocated_memory", "driver_allocated_memory", "recommended_max_memory")
_MAX_SOURCE_BYTES = 2**20
# A `try` that starts with a call on mps whose result is dropped, and then records its choice. Freeing memory or setting
# a seed is done for its own sake, in programs that still pick their device by `torch.cuda.is_available()`.
_OTHER_PROBE = re.compile(
    rb"""try:\s+(import [\w.]+\s+)?(_ = )?torch\.(mps\.(?!empty_cache|manual_seed|seed|set_)\w+\(|\w+\(.*["']mps["'])"""
    rb""".*\n\s*(return |[\w.]+ = )(True|.*(?i:mps|metal))"""
)
_USES_CUDA = re.compile(rb"""\.cuda\b|["']cuda["':]""")


def install(runtime: Runtime) -> None:
    if runtime.written_for == "mps":
        return
    probes: dict[tuple[CodeType, int], bool] = {}

    def answering(original: Function) -> Function:
        def query(*args: Any, **kwargs: Any) -> Any:
            frame = sys._getframe(1)
            if (place := (frame.f_code, frame.f_lasti)) not in probes:
                probes[place] = package_of(frame) not in ("torch", "torchport") and _is_probe(frame)
            if probes[place]:
                _answer(runtime, frame)
            return original(*args, **kwargs)

        return query

    for name in _QUERIES:
        wrap(runtime.ledger, torch.mps, name, answering)


def probing_lines(runtime: Runtime, module_globals: dict[str, Any]) -> frozenset[int]:
    """Every line of a module that tries mps first in another way, as by making a tensor there; otherwise none.

    Watching those calls would slow them all, so the module's text is searched when it first asks about a device.
    """
    if runtime.device.type != "mps" or not isinstance(file := module_globals.get("__file__"), str):
        return frozenset()
    try:
        with open(file, "rb") as stream:
            text = stream.read(_MAX_SOURCE_BYTES)
    except OSError:
        return frozenset()
    if not (probe := _OTHER_PROBE.search(text)) or _USES_CUDA.search(text, 0, probe.start()):
        return frozenset()
    _show_real_device(runtime, str(module_globals.get("__name__")).partition(".")[0])
    return frozenset(range(text.count(b"\n") + 2))


def _answer(runtime: Runtime, prober: FrameType) -> None:
    if runtime.device.type != "mps":  # torchport answers the query for any device, which is no sign of mps
        raise RuntimeError(f"there is no mps device: torchport runs this program on {runtime.device.type}")
    _show_real_device(runtime, package_of(prober))


def _show_real_device(runtime: Runtime, package: str) -> None:
    if not runtime.truthful[package]:  # it has a backend for mps, which expects to see mps
        runtime.truthful.add(package)
        what = f"the device that {package} sees"
        runtime.events.substitution(what, "the real device", "same", "steered-library").hit()


def _is_probe(frame: FrameType) -> bool:
    """Whether the call is made only to see if it raises. One whose result is used is a reading."""
    import ast

    from torchport.core.optional_imports import enclosing, handles_here, tree_of

    if not handles_here(frame, "RuntimeError") or (tree := tree_of(frame)) is None:
        return False
    statement = enclosing(tree, frame.f_lineno)[-1]
    is_dropped = isinstance(statement, ast.Expr) or ast.unparse(statement).startswith("_ = ")
    call = getattr(statement, "value", None)
    return is_dropped and isinstance(call, ast.Call) and ast.unparse(call.func).endswith(_QUERIES)
