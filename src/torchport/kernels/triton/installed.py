"""What changes once a program imports `triton`. An installed Triton 3 keeps its definitions, and launches here."""

from __future__ import annotations

import functools
import sys
from types import FrameType, ModuleType
from typing import Any

import torch

from torchport.compat.patching import Function, replace, wrap
from torchport.core.callers import package_of, user_frame
from torchport.core.runtime import Runtime
from torchport.gpus.properties import DeviceProperties
from torchport.kernels.triton.back_ends import native_driver
from torchport.kernels.triton.calls import run_kernel
from torchport.kernels.triton.eagerly import run_eagerly
from torchport.kernels.triton.package import driver, timing
from torchport.kernels.triton.sources import source_of, with_source
from torchport.kernels.triton.tuning import run_tuned

_CORES = "multi_processor_count"


def run_kernels_here(runtime: Runtime, triton: ModuleType) -> None:
    if (native := native_driver(runtime)) is not None:
        runtime.truthful.add(native.__module__.partition(".")[0])  # it checks that its tensors are on the device
        runtime.events.substitution("Triton's CUDA back end", native.__module__, "same", "steered-library").hit()
    elif _CORES not in vars(DeviceProperties):  # the stand-in is imported again by each module that uses it
        runtime.ledger.set(DeviceProperties, _CORES, property(_cores, _set_cores))
        is_installed = "triton.runtime.autotuner" in sys.modules and "__file__" in vars(triton)
        wrap(runtime.ledger, torch, "compile", functools.partial(_allowing_breaks, runtime, is_installed))
        if is_installed:
            _redirect_launches(runtime)
            _answer_for_the_driver(runtime)


def _cores(properties: DeviceProperties) -> int:
    if torch.compiler.is_dynamo_compiling() or _uses_triton(sys._getframe(1)):
        return driver.multiprocessors()
    return vars(properties)[_CORES]


def _set_cores(properties: DeviceProperties, count: int) -> None:
    vars(properties)[_CORES] = count


def _uses_triton(frame: FrameType) -> bool:
    return isinstance(frame.f_globals.get("triton"), ModuleType) and package_of(frame) != "torch"


def _program_has_triton(caller: FrameType) -> bool:
    """torch imports an installed Triton for itself, also in a program that has no kernel."""
    scopes = [vars(each) for each in list(sys.modules.values()) if type(each) is ModuleType]
    scopes.append((user_frame(caller) or caller).f_globals)  # a file that is loaded by its path is not listed
    return any(
        type(module := scope.get(name)) is ModuleType and module.__name__.partition(".")[0] == "triton"
        for scope in scopes
        if str(scope.get("__name__")).partition(".")[0] not in ("torch", "triton")
        for name in ("triton", "tl")
    )


def _allowing_breaks(runtime: Runtime, is_installed: bool, compile: Function) -> Function:
    """On CUDA a launch is part of the graph. Here it breaks the graph, which `fullgraph` would refuse."""

    def may_launch(caller: FrameType) -> bool:
        is_the_programs = package_of(caller) != "torch" or caller.f_code.co_name in ("compile", "fn")
        return is_the_programs and (not is_installed or _program_has_triton(caller))

    def compile_with_breaks(*args: Any, **options: Any) -> Any:
        if options.get("fullgraph") and may_launch(sys._getframe(1)):
            what = "torch.compile(fullgraph=True) in a program with Triton kernels"
            runtime.events.substitution(what, "graphs that may break", "slower", "triton-graph-break").hit()
            options["fullgraph"] = False
        return compile(*args, **options)

    return compile_with_breaks


def _redirect_launches(runtime: Runtime) -> None:
    """TRITON_INTERPRET=1 makes kernels of another class, which keeps its own `run`."""
    jit, autotuner = (sys.modules[f"triton.runtime.{name}"] for name in ("jit", "autotuner"))

    def follow_source(kernel: Any) -> None:
        if vars(kernel).get("_torchport_source") is not kernel.src:  # the program may have edited it
            kernel._torchport_source = kernel.src
            if kernel.src != source_of(kernel.fn):
                kernel.fn = with_source(kernel.fn, kernel.src)

    def run(kernel: Any, /, *args: Any, grid: Any, warmup: bool = False, **kwargs: Any) -> Any:
        follow_source(kernel)
        return run_kernel(kernel, args, kwargs, grid, warmup)

    def following(update: Function) -> Function:
        def update_source(kernel: Any, new_src: str) -> None:
            update(kernel, new_src)
            follow_source(kernel)  # a helper is never launched

        return update_source

    def launcher(kernel: Any, grid: Any) -> Function:
        return functools.partial(run_eagerly, kernel, grid)

    runtime.ledger.set(jit.JITFunction, "run", run)
    if hasattr(jit.JITFunction, "_unsafe_update_src"):  # 3.3 on
        wrap(runtime.ledger, jit.JITFunction, "_unsafe_update_src", following)
    runtime.ledger.set(jit.KernelInterface, "__getitem__", launcher)
    runtime.ledger.set(autotuner.Autotuner, "run", run_tuned)
    timers = {name: getattr(timing, name) for name in timing.__all__}
    replace(runtime.ledger, [sys.modules["triton.testing"]], **timers)


def _answer_for_the_driver(runtime: Runtime) -> None:
    """torch still finds that there is no driver, and so generates no Triton code."""
    drivers = sys.modules["triton.runtime.driver"].driver
    original = vars(type(drivers)).get("active")  # an attribute of the object before 3.4

    def active(self: Any) -> Any:
        if package_of(sys._getframe(1)) != "torch":
            return driver.active
        return original.fget(self) if original else vars(self)["active"]

    runtime.ledger.set(type(drivers), "active", property(active))
