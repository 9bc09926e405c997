"""Which device a name means."""

from __future__ import annotations

from typing import Any

import torch

from torchport.core.errors import TorchportError
from torchport.core.runtime import Runtime
from torchport.gpus.visible import check_gpu_index, own_gpu_index

PORTED = ("cuda", "mps")


class DeviceNames(dict[Any, "torch.device | None"]):
    """`names[spec]` is the real device if `spec` names one that is being stood in for, else None.

    It is a dict so that the look-up on every factory call costs next to nothing.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.real = runtime.device
        self.written_for = runtime.written_for
        self.emulated = {kind for kind in PORTED if kind != self.real.type}
        self.integers_are_emulated = runtime.translates
        self.retired = False

    def retire(self) -> None:
        """Translate nothing from now on: a wrapper that someone imported by name may outlive `disable`."""
        self.retired = True
        self.clear()

    def __missing__(self, spec: Any) -> torch.device | None:
        if isinstance(spec, str | torch.device) or type(spec) is int:
            target = self._translate(spec)
        elif spec is None or isinstance(spec, torch.dtype):
            target = None
        else:
            # numpy's integers are devices too. Anything else, such as a tensor, must not be kept alive here.
            return self[int(spec)] if type(spec).__module__ == "numpy" and hasattr(spec, "__index__") else None
        self[spec] = target
        return target

    def _translate(self, spec: str | int | torch.device) -> torch.device | None:
        if self.retired:
            return None
        if isinstance(spec, int):
            if spec < 0 or not self.integers_are_emulated:
                return None
            check_gpu_index(self.written_for, spec)
            return self.real
        try:
            device = torch.device(spec)
        except RuntimeError:
            return None  # torch will name the mistake itself
        if device.type not in self.emulated:
            return None
        check_gpu_index(device.type, device.index)
        return self.real

    def written_for_device(self) -> torch.device:
        return torch.device(self.written_for, own_gpu_index(self.written_for))

    def index_of(self, spec: Any, kind: str = "cuda") -> int:
        """The index meant by the `device` argument of a `torch.cuda` function."""
        spec = getattr(spec, "idx", spec)  # a `torch.cuda.device` block
        if isinstance(spec, str | torch.device):
            device = torch.device(spec)
            if (
                self[device] is None
                and spec is not self.real
                and (device.type != self.real.type or device.type == "cpu")
            ):
                raise ValueError(f"Expected a {kind} device, but got: {spec}")
            spec = device.index
        if spec is None:
            spec = own_gpu_index(kind) if kind == self.written_for else 0
        if not hasattr(spec, "__index__"):
            raise TorchportError(f"torchport: {spec!r} is not a device. Pass an index, a string or a torch.device.")
        if int(spec) >= 0:
            check_gpu_index(kind, int(spec))
        return int(spec)
