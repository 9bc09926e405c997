"""Switching torchport on in this process."""

from __future__ import annotations

import sys

import torch

from torchport import integrations, ops, redirect, standins
from torchport.core.devices import resolve_device
from torchport.core.errors import UsageError
from torchport.core.messages import say
from torchport.core.runtime import Runtime
from torchport.core.settings import Settings
from torchport.launch import subprocesses, tracebacks
from torchport.launch.recorder import Recorder
from torchport.launch.spool import Spool
from torchport.ops import float64
from torchport.report.terminal import start_line
from torchport.verify import install as install_verify

OLDEST_TORCH = (2, 9)
RIVALS = ("mpsify", "TorchDevice", "torchada", "torch_npu.contrib.transfer_to_npu")


def activate(settings: Settings, spool: Spool | None, *, for_whole_process: bool = False) -> Recorder:
    """Install everything, or nothing. `for_whole_process` allows the one change that cannot be undone."""
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < OLDEST_TORCH:
        raise UsageError(
            f"torch {torch.__version__} is too old. Upgrade to {OLDEST_TORCH[0]}.{OLDEST_TORCH[1]} or later."
        )
    _refuse_rivals()
    runtime = Runtime(settings, resolve_device(settings.device), settings.written_for)
    try:
        runtime.ledger.set(Runtime, "active", runtime)
        recorder = Recorder(runtime, spool)
        with runtime.feature("device translation"):
            redirect.install(runtime, for_whole_process=for_whole_process)
        parts = {
            "filling in missing ops": ops.install,
            "float64 support": float64.install,
            "standing in for CUDA-only packages": standins.install,
            "library support": integrations.install,
            "verification": install_verify,
            "following subprocesses": subprocesses.install,
            "tidying tracebacks": tracebacks.install,
        }
        for name, install in parts.items():
            with runtime.feature(name):
                install(runtime)
        for rival in RIVALS:
            runtime.on_import(rival, lambda module: _stop_for_rival(module.__name__))
    except BaseException:
        runtime.ledger.undo()
        raise
    if not settings.quiet and (spool is None or spool.claim("started")):
        say(start_line(runtime.device.type, settings))
    recorder.flush()
    return recorder


def _refuse_rivals() -> None:
    authors = (getattr(function, "__module__", None) for function in (torch.cuda.is_available, torch.Tensor.cuda))
    patchers = [author for author in authors if author and author.partition(".")[0] not in ("torch", "torchport")]
    if rivals := [name for name in RIVALS if name in sys.modules] + patchers:
        raise UsageError(_rival_message(rivals[0]))


def _stop_for_rival(name: str) -> None:
    say(_rival_message(name))
    raise SystemExit(2)


def _rival_message(name: str) -> str:
    return f"{name} also patches torch's devices, and the two would clash. Remove it, or run without torchport."
