"""The simulated Mac of this process."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from collections.abc import Iterator
from typing import ClassVar

import torch

from torchport.core.errors import UsageError
from torchport.core.releases import OLDEST_TORCH, release_of
from torchport.sim import bindings, bugs, build, hazards, kernels, library, without_cuda
from torchport.sim.dispatch import Dispatch
from torchport.sim.kernels.efficient_attention import EFFICIENT_ATTENTION
from torchport.sim.mac_errors import Explainer
from torchport.sim.machine import Machine
from torchport.sim.options import Options
from torchport.sim.profile import Profile
from torchport.sim.rules import rules_in

_MAC_WATERMARK = 1.7  # default_high_watermark_ratio in the wheels' ATen/mps/MPSAllocator.h
_MAC_BUFFER_SHARE = 0.75  # Metal's maxBufferLength over its recommendedMaxWorkingSetSize, roughly
_SMALLEST_BUFFER_LIMIT = 16 << 30  # without the hazard, a small --memory gives "out of memory" and nothing else
_WIDE = (torch.float64, torch.complex128)
_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz)


def start_from_environment() -> None:
    """The start-up hook."""
    Simulator.start(Options.read(os.environ))


class Simulator:
    """torch cannot forget a device, so there is at most one, and it stays. Its options can change."""

    active: ClassVar[Simulator | None] = None
    _refused: ClassVar[list[Simulator]] = []  # native code still points into them

    @classmethod
    def start(cls, options: Options, *, is_late: bool = False) -> Simulator:
        """`is_late` says that the program may have used torch already."""
        if cls.active is None:
            _check_torch(is_late)
            if cls._refused:
                raise _too_late("run a backward pass")
            simulator = cls(options)
            # Autograd counts the devices at its first backward pass, and never again.
            if is_late and not simulator.machine.native.sim_drain_autograd():
                simulator.machine.settings.available = False
                cls._refused.append(simulator)
                raise _too_late("run a backward pass")
            bindings.install(simulator.machine)
            for install in hazards.steps("install"):
                install(simulator.machine)
            atexit.register(simulator._before_exit)
            cls.active = simulator
        return cls.active

    def __init__(self, options: Options) -> None:
        path, self.table = build.ensure_built()
        machine = self.machine = Machine(library.load(path))
        self._explain = machine.settings.explain = library.Explain(Explainer(machine).answer)
        machine.settings.available = True
        # A Mac reads these once, as torch loads.
        machine.settings.falls_back_to_cpu = os.environ.get("PYTORCH_ENABLE_MPS_FALLBACK", "0") != "0"
        self._watermark = _watermark_ratio()
        machine.native.sim_install()
        if torch.backends.cuda.is_built():
            without_cuda.install(machine.native)
        self.dispatch = Dispatch(machine, self.table)
        self.configure(options)

    def configure(self, options: Options) -> None:
        profile = Profile.choose(options, self.table, torch.__version__, torch.version.git_version)
        self.machine.become(options, profile)
        settings, is_old = self.machine.settings, profile.macos < (14, 0)
        settings.macos_major, settings.macos_minor = profile.macos
        settings.recommended_bytes = options.memory
        self._limit_memory(options.memory, "buffer-limit" in profile.hazards)
        settings.unallocatable_dtypes = library.dtype_mask(*_WIDE, *[torch.bfloat16] * is_old)
        settings.uncomputable_dtypes = library.dtype_mask(
            *_WIDE, *_FLOAT8, *[torch.complex64, torch.complex32] * is_old
        )
        settings.chooses_attention = EFFICIENT_ATTENTION in profile.native
        for configure in hazards.steps("configure"):
            configure(self.machine)
        limits = [*kernels.LIMITS, *rules_in(*hazards.modules())]
        self.dispatch.apply(profile, [*limits, *bugs.rules(options.bugs), *kernels.IMPLEMENTATIONS])
        bindings.forget_answers()

    def _limit_memory(self, working_set: int, as_a_mac: bool) -> None:
        settings, default_watermark = self.machine.settings, _MAC_WATERMARK if as_a_mac else 1
        settings.limit_bytes = int(working_set * (default_watermark if self._watermark is None else self._watermark))
        settings.largest_buffer_bytes = (
            int(working_set * _MAC_BUFFER_SHARE) if as_a_mac else max(2 * working_set, _SMALLEST_BUFFER_LIMIT)
        )

    @contextlib.contextmanager
    def configured(self, options: Options) -> Iterator[None]:
        """Be another Mac for a while, also in the processes started meanwhile."""
        before = self.machine.options
        try:
            self.configure(options)
            options.write(os.environ)
            yield
        finally:
            self.configure(before)
            before.write(os.environ)

    def _before_exit(self) -> None:
        if self.machine.native.sim_was_used():
            self.machine.native.sim_drain_autograd()


def _too_late(what: str) -> UsageError:
    return UsageError(
        f"too late to simulate a Mac: this process has already {what}. "
        "Switch the simulator on first, or start the program with `torchport sim`."
    )


def _check_torch(is_late: bool) -> None:
    if release_of(torch.__version__) < OLDEST_TORCH:
        raise UsageError(
            f"the simulated Mac needs torch 2.9 or later, and {sys.executable} has {torch.__version__}. "
            "Upgrade torch; --torch 2.4 and --torch 2.6 give it the gaps of older releases."
        )
    if getattr(torch.version, "xpu", None):
        raise UsageError("the simulated Mac does not work with the XPU build of torch. Install the CPU build.")
    if is_late and torch.cuda.is_initialized():
        raise _too_late("used CUDA")


def _watermark_ratio() -> float | None:
    if not (text := os.environ.get("PYTORCH_MPS_HIGH_WATERMARK_RATIO")):
        return None
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 2:
            return float(text)
    raise UsageError(f"invalid high watermark ratio {text!r}. Set PYTORCH_MPS_HIGH_WATERMARK_RATIO between 0 and 2.")
