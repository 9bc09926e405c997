"""The ways to compute `philox.uniforms`. The fastest one that gives the right bits on this machine is used."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from torchport.compat import native_build
from torchport.core.events import Events
from torchport.gpus.random.streams import Position
from torchport.host import HOST
from torchport.ops.random import philox

Engine = Callable[[Position, int, range, torch.device], Tensor]
SOURCE = Path(__file__).with_name("philox.cpp")
# The seed's top bit is set, and the counter carries into its high word.
_TRIAL = Position(0xFEDCBA9876543210, 2**33 - 2), 4, range(2**24 + 1, 2**24 + 258)


def choose_engine(device: torch.device, events: Events) -> Engine:
    expected = philox.uniforms(*_TRIAL, HOST)

    def checked(engine: Engine) -> Engine:
        if not torch.equal(engine(*_TRIAL, device).to(HOST), expected):
            raise ArithmeticError("it gave wrong numbers")
        return engine

    # Any failure only selects a slower engine, and compilers fail in many ways.
    try:
        return checked(_compiled_for_cpu() if device.type == "cpu" else _shader())
    except Exception as error:
        reason = str(error).removeprefix("torchport: ").partition("\n")[0].partition(" (at ")[0]
    try:
        engine, route = checked(philox.uniforms), "integer ops"
    except Exception:
        engine, route = _on_host, "integer ops on the CPU"
    events.substitution("the kernel for CUDA's random numbers", f"{route} ({reason})", "slower", "cuda-random").hit()
    return engine


def _on_host(position: Position, rounds: int, threads: range, device: torch.device) -> Tensor:
    return philox.uniforms(position, rounds, threads, HOST).to(device)


def _arguments(position: Position, threads: range) -> tuple[int, ...]:
    return *((each + 2**63) % 2**64 - 2**63 for each in position), threads.start, len(threads)


def _shader() -> Engine:
    kernel = torch.mps.compile_shader(SOURCE.read_text()).uniforms

    def uniforms(position: Position, rounds: int, threads: range, device: torch.device) -> Tensor:
        out = torch.empty(rounds, len(threads), 4, dtype=torch.float32, device=device)
        kernel(out, *_arguments(position, threads), threads=rounds * len(threads))
        return out

    return uniforms


@functools.cache
def _compiled_for_cpu() -> Engine:
    recipe = native_build.Recipe(
        title="the CPU's random-number kernel",
        folder="philox",
        prefix="philox",
        inputs=[SOURCE],
        arguments=["-O3", "-w", str(SOURCE)],
        derive=lambda: None,
        advice="Set CXX to choose a compiler.",
    )
    kernel = ctypes.CDLL(str(native_build.ensure_built(recipe).library)).uniforms
    kernel.argtypes, kernel.restype = [ctypes.c_void_p, *[ctypes.c_int64] * 6], None

    def uniforms(position: Position, rounds: int, threads: range, device: torch.device) -> Tensor:
        out = torch.empty(rounds, len(threads), 4, dtype=torch.float32, device=device)
        kernel(out.data_ptr(), *_arguments(position, threads), rounds * len(threads), torch.get_num_threads())
        return out

    return uniforms
