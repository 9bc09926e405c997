"""Filling the real device's gaps: missing ops, limits inside kernels, sparse layouts and dtypes."""

import importlib

from torchport.core.features import Feature
from torchport.core.runtime import Runtime

# Each module has `install(runtime)`.
_FEATURES = {
    # First, so that it guards only the device's own kernels. Some of them are wrong rather than refuse.
    "limits.guards": Feature("working round limits inside kernels", required=True),
    "known_bugs": Feature("avoiding known silent bugs", required=True),
    "split_attention": Feature("splitting large attention", required=True),
    "missing.dense": Feature("running the ops that the device lacks"),
    "missing.sparse": Feature("running the sparse ops that the device lacks"),
    "missing.fallbacks": Feature("counting the device's own CPU fallbacks"),
    "limits.python_checks": Feature("working round limits in torch's Python code"),
    "limits.derivatives": Feature("second and forward derivatives"),
    "limits.recurrent": Feature("LSTM projections"),
    "limits.transformer": Feature("zeroing an encoder's padded positions", required=True),
    "limits.reservations": Feature("skipping unused reservations of memory"),
    "limits.graph_cache": Feature("bounding the memory of compiled graphs"),
    "dtypes.float8": Feature("float8 weights"),
    "dtypes.host_layouts.triggers": Feature("compressed sparse and quantized tensors"),
    "limits.sharing": Feature("sending device tensors to other processes"),
    "threads": Feature("several threads on the device"),
}
_ON_EVERY_ACCELERATOR = ("missing.dense", "missing.sparse")
_FOR_THE_CPU = ("limits.python_checks", "limits.derivatives")


def install(runtime: Runtime) -> None:
    with runtime.feature("counting integers as CUDA does", required=True):
        importlib.import_module(f"{__name__}.limits.counting").install(runtime)
    needed = {"mps": _FEATURES, "cpu": _FOR_THE_CPU}.get(runtime.device.type, _ON_EVERY_ACCELERATOR)
    for module, feature in _FEATURES.items():
        if module in needed:
            with runtime.feature(*feature):
                importlib.import_module(f"{__name__}.{module}").install(runtime)
    if runtime.settings.rng != "native":  # last, because it goes in front of the others' kernels
        with runtime.feature("CUDA's random numbers", required=True):
            importlib.import_module(f"{__name__}.random").install(runtime)
