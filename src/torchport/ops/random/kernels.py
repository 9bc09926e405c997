"""Putting CUDA's draws in front of each kernel that takes a generator."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from torchport.compat.kernel_order import beneath_foremost
from torchport.compat.kernels import Kernels, dispatch_key, registered
from torchport.compat.patching import Function
from torchport.compat.private_attributes import never_compile
from torchport.compat.private_names import DisableTorchFunction, DispatchKey, DispatchKeySet, _DisableAutocast
from torchport.compat.schemas import find_op, signature_of, tensors_in
from torchport.core.runtime import Runtime
from torchport.gpus.random import MERSENNE_WORDS, generator_of_words
from torchport.gpus.random.streams import CudaGenerator, Position
from torchport.host import HOST
from torchport.ops.random import gamma, integers, masks, multinomial, philox, reals
from torchport.ops.random.callers import is_in_stand_in
from torchport.ops.random.layouts import Draw
from torchport.ops.random.source import DIVERGED, Source

# These fill their first argument, and all their other arguments are numbers.
_FILLS: dict[str, Function] = {
    "uniform_": reals.uniform_,
    "normal_": reals.normal_,
    "log_normal_": reals.log_normal_,
    "exponential_": reals.exponential_,
    "geometric_": reals.geometric_,
    "cauchy_": reals.cauchy_,
    "bernoulli_.float": reals.bernoulli_,
    "random_": integers.random_,
    "random_.to": integers.random_below_,
    "random_.from": integers.random_between_,
}
MATCHED: dict[str, Function] = {
    **_FILLS,
    **{
        f"normal.{operands}{out}": reals.normal
        for operands in ("Tensor_float", "float_Tensor", "Tensor_Tensor")
        for out in ("", "_out")
    },
    "bernoulli_.Tensor": masks.bernoulli_,
    "bernoulli.out": masks.bernoulli,
    "native_dropout": masks.native_dropout,
    "randperm.generator_out": integers.randperm,
    "multinomial": multinomial.multinomial,
    "multinomial.out": multinomial.multinomial,
    "_standard_gamma": gamma.standard_gamma,
    "_sample_dirichlet": gamma.dirichlet,
    "rrelu_with_noise": reals.rrelu,
    "rrelu_with_noise.out": reals.rrelu,
    "rrelu_with_noise_": reals.rrelu_,
}
# These are not matched. They still take CUDA's share of the stream, so later draws are.
_WORDS_TAKEN = {"poisson": 20, "binomial": 42}
_CPU = DispatchKeySet(DispatchKey.CPU)


def install(runtime: Runtime, source: Source) -> None:
    kernels = Kernels(runtime.ledger)
    names = [name for name in registered("CPU") if name.startswith("aten::") and _draws(name)]
    on_cpu = {name: torch.library.get_kernel(name, "CPU").call_boxed for name in names}
    with beneath_foremost():
        # The CPU's kernels also serve a device, for its doubles.
        for key in {"CPU", dispatch_key(runtime.device)}:
            for name in registered(key).intersection(names):
                kernels.put_in_front(name, key, functools.partial(_kernel, source, name[6:], on_cpu[name]))


def _draws(name: str) -> bool:
    return name[6:] in MATCHED or "generator" in signature_of(find_op(name)).arguments


def _kernel(source: Source, name: str, on_cpu: Function, present: Function) -> Function:
    matched = MATCHED.get(name)
    # Where the generator is not keyword-only, it comes last.
    arguments = signature_of(find_op(f"aten::{name}")).arguments
    place = arguments.index("generator") if "generator" in arguments else len(arguments)
    unused = torch.Generator(HOST)

    @never_compile
    def kernel(keys: Any, /, *given: Any, **named: Any) -> Any:
        args, kwargs = given[:place], dict(named)
        generator = kwargs.pop("generator", given[place] if len(given) > place else None)
        generator = CudaGenerator.behind(generator) or generator
        tensor = kwargs["out"] if "out" in kwargs else next(tensors_in(args))
        with DisableTorchFunction(), _DisableAutocast():
            if (stream := source.stream_for(tensor, generator)) is None:
                return present(keys, *given, **named)
            if matched is None:
                source.unmatched(f"aten::{name}")
                position = stream.take(_WORDS_TAKEN.get(name, 4) if tensor.numel() else 0)
                with source.already_reported():
                    return present(keys, *args, **kwargs, generator=_native_generator(position, tensor.device))
            source.matched.hit()
            if is_in_stand_in():
                source.unmatched("dropout inside a stand-in for a CUDA package", DIVERGED)
            if generator is not None and generator is source.for_attention:
                return masks.dropped_in_attention_(Draw(source, source.streams.default.stream), *args)
            _check_arguments(name, functools.partial(on_cpu, _CPU, generator=unused), tensor, args)
            return matched(Draw(source, stream), *args, **kwargs)

    return kernel


def _check_arguments(name: str, on_cpu: Function, tensor: Tensor, args: tuple[Any, ...]) -> None:
    """The CPU's kernel raises the errors that CUDA's does."""
    if name in _FILLS:
        if any(step == 0 and size > 1 for size, step in zip(tensor.shape, tensor.stride(), strict=True)):
            on_cpu(torch.empty(1, dtype=tensor.dtype, device=HOST).expand(min(tensor.numel(), 2)), *args[1:])
        on_cpu(torch.empty(min(tensor.numel(), 1), dtype=tensor.dtype, device=HOST), *args[1:])
    elif name.startswith("randperm") and (args[0] < 0 or tensor.is_floating_point()):
        on_cpu(args[0], out=torch.empty(0, dtype=tensor.dtype, device=HOST))


def native_seed(position: Position) -> int:
    """For a draw by the device's own generator, so that it too follows CUDA's state."""
    return (position.seed * 0x9E3779B97F4A7C15 + position.counter + 1) % 2**64


def _native_generator(position: Position, device: torch.device) -> torch.Generator:
    if device.type != "cpu":
        return torch.Generator(device).manual_seed(native_seed(position))
    return generator_of_words(philox.words(position, 1, range(MERSENNE_WORDS // 4), HOST).view(-1))
