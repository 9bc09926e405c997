"""torch_cluster 1.6, whose `nearest` picks by `is_cuda` between SciPy and an op that only its CUDA build has."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from torch import Tensor

from torchport.compat.patching import Function, wrap
from torchport.compat.schemas import map_tensors
from torchport.core.runtime import Runtime


def find_nearest_on_host(runtime: Runtime, torch_cluster: ModuleType) -> None:
    row = runtime.events.substitution("torch_cluster.nearest", "a round trip to the CPU", "slower", "round-trip")

    def for_scipy(tensor: Tensor) -> Tensor:
        host = tensor.detach().cpu()
        return host.float() if host.is_floating_point() and host.itemsize < 4 else host

    def on_host(nearest: Function) -> Function:
        def find(x: Tensor, *args: Any, **kwargs: Any) -> Any:
            if x.device.type != "cpu":
                row.hit()
            args, kwargs = map_tensors(for_scipy, ((x, *args), kwargs))
            return nearest(*args, **kwargs).to(x.device)

        return find

    if hasattr(torch_cluster, "nearest"):
        wrap(runtime.ledger, torch_cluster, "nearest", on_host)
