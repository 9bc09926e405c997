"""Which device a name means."""

from __future__ import annotations

from typing import Any

import torch

from torchport.core.errors import TorchportError
from torchport.core.runtime import Runtime
from torchport.gpus.current import CurrentGpu
from torchport.gpus.visible import check_gpu_index, fix_visible_gpus, own_gpu_index, requested_gpus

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
        self.current = CurrentGpu(self.written_for)
        self._events = runtime.events
        count = (requested_gpus() or 1) if runtime.translates and self.written_for == "cuda" else 1
        # Without --gpus a process has one GPU, which every index names. Under torchrun it is that of the rank.
        self.only_gpu = own_gpu_index(self.written_for) if count == 1 else None
        # What torch's own code gets as a tensor's `.device`. They are all equal, and their identity tells the GPU.
        self.real_of = [torch.device("cpu" if self.real.type == "cpu" else f"{self.real.type}:0") for _ in range(count)]
        self._indices = {id(device): index for index, device in enumerate(self.real_of, self.only_gpu or 0)}

    def is_real(self, spec: object) -> bool:
        """Whether `spec` came from torchport as the device of a GPU's tensor. On the CPU only its identity tells."""
        return spec is self.real or id(spec) in self._indices

    def gpu_named(self, spec: Any) -> int | None:
        """The index of the GPU that a placement call's `device` argument names, if it names one."""
        if (index := self._indices.get(id(spec))) is not None or self[spec] is None:
            return index
        if self.only_gpu is not None:
            return self.only_gpu
        if not isinstance(spec, str | torch.device):
            return int(spec)
        device = torch.device(spec)
        return self.current.get() if device.index is None or device.type != self.written_for else device.index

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
            return self._standing_in_for(self.written_for, spec)
        try:
            device = torch.device(spec)
        except RuntimeError:
            return None  # torch will name the mistake itself
        if device.type not in self.emulated:
            return None
        return self._standing_in_for(device.type, device.index)

    def _standing_in_for(self, kind: str, index: int | None) -> torch.device:
        check_gpu_index(kind, index)
        fix_visible_gpus()
        if kind == self.written_for:
            self.report_if_merged(index)
        return self.real

    def report_if_merged(self, index: int | None) -> None:
        if self.only_gpu is not None and index not in (None, self.only_gpu):
            self._events.substitution(
                "a second GPU", "the process's one GPU (pass --gpus to keep them apart)", "differs", "gpus"
            ).hit()

    def written_for_device(self) -> torch.device:
        """The current GPU."""
        return torch.device(self.written_for, self.current.get())

    def index_of(self, spec: Any, kind: str = "cuda") -> int:
        """The index meant by the `device` argument of a `torch.cuda` function."""
        spec = getattr(spec, "idx", spec)  # a `torch.cuda.device` block
        if self.is_real(spec):
            spec = self._indices.get(id(spec))
        elif isinstance(spec, str | torch.device):
            device = torch.device(spec)
            is_emulated = device.type in self.emulated and not self.retired
            if not is_emulated and (device.type != self.real.type or device.type == "cpu"):
                raise ValueError(f"Expected a {kind} device, but got: {spec}")
            spec = device.index if is_emulated or self.only_gpu == 0 else None
        if spec is None:
            spec = self.current.get() if kind == self.written_for else 0
        if not hasattr(spec, "__index__"):
            raise TorchportError(f"torchport: {spec!r} is not a device. Pass an index, a string or a torch.device.")
        if int(spec) >= 0:
            check_gpu_index(kind, int(spec))
        return int(spec)
