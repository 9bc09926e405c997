"""A generator for each of several GPUs, with the real device's own numbers."""

from __future__ import annotations

import torch

from torchport.backends.base import Backend
from torchport.compat.private_names import Generator as NativeGenerator
from torchport.gpus.several import SeveralGpus


class NativeStreams:
    """A device's kernels draw from its default generator, so that is the home GPU's. The tracker swaps others in."""

    def __init__(self, backend: Backend, gpus: SeveralGpus) -> None:
        self._gpus, self._default, self._backend = gpus, backend.generator, backend
        self._generators: dict[int, torch.Generator] = {}
        if not backend.is_host:
            gpus.on_first_gpu.append(self._give_default_to_home)

    def generator(self) -> torch.Generator:
        """That of the GPU which is being acted on."""
        if (index := self._gpus.index) not in self._generators:
            made = NativeGenerator(self._gpus.real)
            self._backend.seed_at_random(made)
            self._generators.setdefault(index, made)
        return self._generators[index]

    def seed(self, seed: int) -> None:
        self._backend.seed_generator(self.generator(), seed)

    def _give_default_to_home(self) -> None:
        home, default = self._gpus.home, self._default()
        assert home is not None
        if home in self._generators:
            default.set_state(self._generators[home].get_state())
        self._generators[home] = default
