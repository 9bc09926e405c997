"""Switching torchport on in this process."""

from __future__ import annotations

import importlib
import sys

import torch

from torchport.activation.recorder import Recorder
from torchport.compat.devices import resolve_device
from torchport.core.errors import UsageError
from torchport.core.features import Feature, describe_failure, lost
from torchport.core.messages import say
from torchport.core.releases import OLDEST_TORCH, release_name, release_of, untested_notice
from torchport.core.runtime import Runtime
from torchport.core.settings import Settings
from torchport.launch.spool import Spool
from torchport.report.terminal import start_line

RIVALS = ("mpsify", "TorchDevice", "torchada", "torch_npu.contrib.transfer_to_npu")
# Each module has `install(runtime)`. It is imported inside its feature, since an import can meet a gone name too.
_FEATURES = {
    "redirect": Feature("device translation", required=True),
    "ops": Feature("filling in the device's gaps", required=True),
    "ops.cuda_only": Feature("ops that only CUDA has", required=True),
    "ops.dtypes.float64": Feature("float64"),
    "kernels.cuda_cpp": Feature("CUDA extensions"),
    "standins": Feature("standing in for CUDA-only packages"),
    "removed": Feature("names that torch and numpy have removed"),
    "integrations": Feature("library support"),
    "verification": Feature("verification and remembered cures", required=True),
    "activation.subprocesses": Feature("following subprocesses"),
    "activation.workers": Feature("starting workers as Linux does"),
    "activation.failures": Feature("explaining a failure"),
    "activation.tracebacks": Feature("tidying tracebacks"),
}


def activate(settings: Settings, spool: Spool | None) -> Recorder:
    """Install everything that this torch allows. If a required feature is lost, nothing stays installed."""
    if release_of(torch.__version__) < OLDEST_TORCH:
        raise UsageError(f"torch {torch.__version__} is too old. Upgrade to {release_name(OLDEST_TORCH)} or later.")
    try:
        _refuse_rivals()
        runtime = Runtime(settings, resolve_device(settings.device), settings.written_for)
    except AttributeError as error:
        raise lost("finding the device", describe_failure(error)) from error
    try:
        runtime.ledger.set(Runtime, "active", runtime)
        recorder = Recorder(runtime, spool)
        for module, feature in _FEATURES.items():
            with runtime.feature(*feature):
                importlib.import_module(f"torchport.{module}").install(runtime)
        for rival in RIVALS:
            runtime.on_import(rival, lambda module: _stop_for_rival(module.__name__))
    except BaseException:
        runtime.ledger.undo()
        raise
    if not settings.quiet and (spool is None or spool.claim("started")):
        say(start_line(runtime.device.type, settings))
        if notice := untested_notice(torch.__version__):
            say(notice)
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
