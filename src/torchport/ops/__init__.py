"""Filling the real device's gaps: missing ops, limits inside kernels, sparse layouts and dtypes."""

from torchport.core.runtime import Runtime


def install(runtime: Runtime) -> None:
    if runtime.device.type == "cpu":
        return
    from torchport.ops import (
        fallbacks,
        float8,
        limits,
        missing,
        parking,
        python_limits,
        recurrent,
        sharing,
        sparse,
        transformer,
    )

    features = {"running the ops that the device lacks": missing, "running the sparse ops that it lacks": sparse}
    if runtime.device.type == "mps":
        features = {
            "working round limits inside kernels": limits,  # first, so that it guards only the device's own kernels
            **features,
            "counting the device's own CPU fallbacks": fallbacks,
            "working round limits in torch's Python code": python_limits,
            "LSTM projections": recurrent,
            "zeroing an encoder's padded positions": transformer,
            "float8 weights": float8,
            "compressed sparse and quantized tensors": parking,
            "sending device tensors to other processes": sharing,
        }
    for name, feature in features.items():
        with runtime.feature(name):
            feature.install(runtime)
