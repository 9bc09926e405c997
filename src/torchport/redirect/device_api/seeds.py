"""The device's random stream, apart from the host's."""

from __future__ import annotations

import contextlib
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from torchport.compat.generators import Alias
from torchport.compat.mps_bindings import address
from torchport.compat.patching import Function, replace, wrap
from torchport.compat.private_names import Generator as NativeGenerator
from torchport.compat.proxy import proxy_class
from torchport.core.callers import package_of
from torchport.gpus.locations import ON_HOST
from torchport.gpus.random.streams import CudaGenerator
from torchport.gpus.visible import gpu_count
from torchport.redirect.context import Redirect

AsOnGpu = Callable[[torch.Generator, int], torch.Generator]  # a GPU's default generator and index -> what is shown


def install(redirect: Redirect) -> None:
    backend = redirect.backend
    if redirect.runtime.settings.rng != "native" and redirect.emulates_cuda:
        from torchport.redirect.device_api import cuda_seeds

        cuda_seeds.install(redirect)
        as_on_gpu = None
    else:
        as_on_gpu = _cover_generator(redirect)

    def manual_seed(seed: int) -> None:
        with stream_of(redirect, None):
            backend.seed(int(seed))

    def manual_seed_all(seed: int) -> None:
        for device in redirect.names.real_of:
            with stream_of(redirect, device):
                backend.seed(int(seed))

    def seed() -> None:
        with stream_of(redirect, None):
            backend.seed(backend.generator().seed())

    def seed_all() -> None:
        seed()
        if redirect.several is not None:
            manual_seed_all(initial_seed())

    def initial_seed() -> int:
        with stream_of(redirect, None):
            return backend.initial_seed()

    def get_rng_state(device: Any = None) -> torch.Tensor:
        with stream_of(redirect, device):
            return _handed_out(redirect, backend.generator().get_state())

    def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
        with stream_of(redirect, device):
            _restore(redirect, backend.generator(), new_state)

    def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
        """States beyond the visible GPUs' are left out, so that a checkpoint from a larger machine resumes."""
        states, first = list(new_states), redirect.names.only_gpu or 0
        for state, device in zip(states[first:] or states, redirect.names.real_of, strict=False):
            set_rng_state(state, device)

    common = dict(manual_seed=manual_seed, seed=seed, get_rng_state=get_rng_state, set_rng_state=set_rng_state)
    if redirect.emulates_mps:
        replace(redirect.ledger, [torch.mps], **common)
    if redirect.emulates_cuda:
        replace(
            redirect.ledger,
            [torch.cuda.random, torch.cuda],
            **common,
            manual_seed_all=manual_seed_all,
            seed_all=seed_all,
            initial_seed=initial_seed,
            get_rng_state_all=lambda: [get_rng_state(index) for index in _each_gpu(redirect)],
            set_rng_state_all=set_rng_state_all,
            default_generators=_DefaultGenerators(redirect, as_on_gpu),
        )
    wrap(redirect.ledger, torch.random, "fork_rng", lambda fork_rng: _forking(redirect, fork_rng))
    if not redirect.locations.knows_results:
        from torchport.redirect.device_api import cpu_random

        cpu_random.install(redirect)


@contextlib.contextmanager
def stream_of(redirect: Redirect, device: Any) -> Iterator[None]:
    """Inside, the backend's generator is that of the GPU named, or else of the current one."""
    index, gpus = redirect.names.gpu_named(device), redirect.several
    if gpus is None:
        yield
        return
    between_draws = contextlib.nullcontext() if gpus.tracker is None else gpus.tracker.between_draws()
    with between_draws, gpus.acting_on(redirect.names.current.get() if index is None else index):
        yield


def _each_gpu(redirect: Redirect) -> list[int]:
    """Without --gpus, one stream serves all the GPUs that a rank of torchrun sees."""
    only = redirect.names.only_gpu
    return list(range(gpu_count())) if only is None else [only] * gpu_count()


def _handed_out(redirect: Redirect, state: torch.Tensor) -> torch.Tensor:
    """CUDA's state is a seed and an offset, which programs read and carry to other machines. torch only restores it."""
    caller = sys._getframe(1)
    while package_of(caller) == "torchport" and caller.f_back is not None:
        caller = caller.f_back
    is_native = redirect.runtime.settings.rng == "native"
    if is_native and redirect.emulates_cuda and redirect.written_for == "cuda" and package_of(caller) != "torch":
        redirect.events.substitution(
            "the bytes of a GPU's random state",
            f"{redirect.real}'s, which resume only there (--rng cuda gives CUDA's)",
            "differs",
            "random-state",
        ).hit()
    return redirect.locations.mark(state, ON_HOST)


def _restore(redirect: Redirect, generator: torch.Generator, state: torch.Tensor) -> None:
    state = (state if state.is_cpu else state.to("cpu")).contiguous()
    if isinstance(generator, CudaGenerator):
        generator.set_state(state)
    elif state.dtype == torch.uint8 and state.numel() != generator.get_state().numel():
        redirect.events.substitution(
            "a random state saved on another kind of device", "a seed made from it", "differs", "random-state"
        ).hit()
        generator.manual_seed(zlib.crc32(bytes(state.tolist())))
    else:
        NativeGenerator.set_state(generator, state)


class _DefaultGenerators(Sequence[torch.Generator]):
    """Looks the generator up when asked, because that starts the device."""

    def __init__(self, redirect: Redirect, as_on_gpu: AsOnGpu | None) -> None:
        self._redirect, self._as_on_gpu = redirect, as_on_gpu
        self._shown: dict[int, torch.Generator] = {}

    def __len__(self) -> int:
        return gpu_count()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(chosen := range(len(self))[index], range):
            return [self[each] for each in chosen]
        if self._redirect.several is not None:  # which object serves a GPU is settled by its use
            self._redirect.several.use(chosen)
        generator = self._redirect.generator_of(chosen)
        if self._as_on_gpu is None:
            return generator
        if chosen not in self._shown or address(self._shown[chosen]) != address(generator):
            self._shown[chosen] = self._as_on_gpu(generator, chosen)
        return self._shown[chosen]


def _forking(redirect: Redirect, fork_rng: Function) -> Function:
    def fork(devices: Any = None, *args: Any, **kwargs: Any) -> Any:
        if redirect.several is not None and len(args) < 4 and kwargs.get("device_type") is None:
            kwargs["device_type"] = "cuda"
        # torch would ask itself how many CUDA devices there are, and find none.
        if devices is None and len(args) < 4 and (kwargs.get("device_type") or "cuda") in redirect.names.emulated:
            devices = _each_gpu(redirect) or [0]
        elif redirect.several is not None and len(args) < 4 and kwargs.get("device_type") == redirect.real != "cpu":
            # The real device's module knows only the home GPU's stream.
            kwargs["device_type"] = "cuda"
            named = map(redirect.names.gpu_named, (each for each in devices or () if type(each) is not int))
            devices = [index for index in named if index is not None] or [redirect.several.index]
        return fork_rng(devices, *args, **kwargs)

    return fork


def _cover_generator(redirect: Redirect) -> AsOnGpu:
    names, sees_real_device, original = redirect.names, redirect.runtime.sees_real_device, NativeGenerator
    mask = redirect.backend.seed_mask

    class Generator(original):  # type: ignore[valid-type, misc]
        """A generator on the real device that says it is on the one named."""

        named: torch.device

        @property
        def device(self) -> torch.device:
            return super().device if sees_real_device(sys._getframe(1)) else self.named

        def manual_seed(self, seed: int) -> Generator:
            redirect.backend.seed_generator(self, seed)
            return self

        def initial_seed(self) -> int:
            return super().initial_seed() ^ mask

        def seed(self) -> int:
            return redirect.backend.seed_at_random(self)

        def get_state(self) -> torch.Tensor:
            return _handed_out(redirect, super().get_state())

        def set_state(self, new_state: torch.Tensor) -> Generator:
            _restore(redirect, self, new_state)
            return self

    def make(device: Any = "cpu") -> Any:
        if (real := names[device]) is None:
            return None
        generator = Generator(real)
        is_name = isinstance(device, str | torch.device)
        generator.named = torch.device(device) if is_name else torch.device(names.written_for, device)
        return generator.manual_seed(generator.initial_seed() ^ mask)

    class DefaultGenerator(Alias, Generator):
        pass

    def as_on_gpu(generator: torch.Generator, index: int) -> torch.Generator:
        shown = DefaultGenerator(names.real)
        shown.named = torch.device("cuda", index)
        shown.become(generator)
        return shown

    redirect.ledger.set(torch, "Generator", proxy_class(original, make))
    return as_on_gpu
