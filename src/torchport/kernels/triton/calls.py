"""One call of a kernel, Triton's own or the stand-in's: its arguments, its grid, and its row of the summary."""

from __future__ import annotations

import inspect
import operator
import re
import time
from collections.abc import Callable, Collection
from types import SimpleNamespace
from typing import Any, NoReturn

from torchport.compat.opaque_calls import call_opaque
from torchport.compat.private_names import FakeTensor
from torchport.core.errors import not_portable
from torchport.core.runtime import Runtime
from torchport.kernels.triton.eagerly import run_eagerly
from torchport.kernels.triton.engine.constants import plain
from torchport.kernels.triton.launching import launch
from torchport.kernels.triton.sources import source_of

# What a launch may tell the compilers for NVIDIA and AMD. None of it changes what a kernel is meant to compute.
_OPTIONS = frozenset(
    """
    cluster_dims debug default_dot_input_precision enable_fp_fusion enable_reflect_ftz extern_libs instrumentation_mode
    ir_override kpack launch_cooperative_grid launch_pdl matrix_instr_nonkdim max_num_imprecise_acc_default maxnreg
    num_buffers_warp_spec num_consumer_groups num_ctas num_stages num_warps ptx_options ptx_version reg_dec_producer
    reg_inc_consumer sanitize_overflow waves_per_eu
    """.split()  # noqa: SIM905
)
_HOLD_A_TENSOR = ("TensorDescriptor", "TensorWrapper")
_PARAMETERS = "_torchport_parameters"


def is_constant(parameter: inspect.Parameter) -> bool:
    return "constexpr" in str(parameter.annotation)


class Parameters:
    """A kernel's signature, in a form that binds faster than `inspect`'s."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name, self._signature = function.__name__, inspect.signature(function)
        every = self._signature.parameters
        self.names = dict.fromkeys(every).keys()
        self.constants = frozenset(name for name in every if is_constant(every[name]))
        self._defaults = {name: each.default for name, each in every.items() if each.default is not each.empty}
        # A name that is used as `n.to(...)` stays a tensor: Triton 3.6 refuses that of a constant, and 3.2 did not.
        with_methods = set(re.findall(r"(\w+)\.to\(", source_of(function)))
        typed = {name for name, each in every.items() if re.search(r"\d", str(each.annotation))}
        self._positions = {name: at for at, name in enumerate(every) if name not in with_methods | typed}

    def constants_of(self, values: dict[str, Any], unspecialized: Collection[str | int]) -> frozenset[str]:
        """Triton makes a constant of an argument that equals 1, which changes how it is promoted and divided."""
        ones = [name for name, value in values.items() if type(value) is int and value == 1 and name in self._positions]
        return self.constants.union(
            [name for name in ones if name not in unspecialized and self._positions[name] not in unspecialized]
        )

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Each parameter's value, in their order."""
        values = dict(zip(self.names, args, strict=False))
        named = {name: value for name, value in kwargs.items() if name in self.names or name not in _OPTIONS}
        given = {**self._defaults, **values, **named}
        if len(args) > len(values) or given.keys() != self.names or not values.keys().isdisjoint(named):
            try:
                self._signature.bind(*args, **named)
            except TypeError as error:
                raise TypeError(f"the Triton kernel {self._name} cannot take these arguments: {error}") from None
        return {name: given[name] for name in self.names}


def run_kernel(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any, warmup: bool) -> CompiledKernel:
    for hook in getattr(kernel, "pre_run_hooks", ()):
        hook(*args, **kwargs)
    function = kernel.fn
    parameters = vars(function).get(_PARAMETERS) or vars(function).setdefault(_PARAMETERS, Parameters(function))
    values = parameters.bind(args, kwargs)
    if not warmup:
        constants = parameters.constants_of(values, getattr(kernel, "do_not_specialize", None) or ())
        _launch(function, grid(values) if callable(grid) else grid, values, constants)
    return CompiledKernel(function, parameters, values, kwargs.get("num_warps", 4))


def _launch(function: Callable[..., Any], grid: Any, values: dict[str, Any], constants: frozenset[str]) -> None:
    name = function.__name__
    try:
        sizes = tuple([operator.index(plain(size)) for size in grid])
    except TypeError:
        sizes = ()
    if not 1 <= len(sizes) <= 3 or min(sizes) < 0:
        raise ValueError(f"the grid of the Triton kernel {name} must be a tuple of one to three sizes, not {grid!r}")
    if FakeTensor in map(type, values.values()):
        raise not_portable(
            f"the Triton kernel {name} was launched on tensors without data, as torch.export does",
            "Make the function that launches it a `torch.library.triton_op`.",
        )
    described = [each.base for each in values.values() if type(each).__name__ in _HOLD_A_TENSOR]
    call_opaque(_timed_launch, function, sizes, values, constants, described)


def _timed_launch(
    function: Callable[..., Any], grid: tuple[int, ...], values: dict[str, Any], constants: frozenset[str], _: object
) -> None:
    """The last argument shows a CUDA graph's capture the tensors that are inside descriptors."""
    name, start = function.__name__, time.perf_counter()
    launch(function, grid, values, constants)
    if (runtime := Runtime.active) is not None:
        row = runtime.events.substitution(f"the Triton kernel {name}", "torch ops", "slower", "triton-kernel")
        row.hit_kernel(time.perf_counter() - start)


class CompiledKernel:
    """What a launch or `warmup` returns. Programs divide a GPU's resources by these figures to size their grids."""

    n_regs, n_spills, n_max_threads = 32, 0, 1024

    def __init__(
        self, function: Callable[..., Any], parameters: Parameters, values: dict[str, Any], warps: int
    ) -> None:
        self._function, self._parameters, self._warps, self.name = function, parameters, warps, function.__name__
        self._fixed = {name: values[name] for name in parameters.constants}

    @property
    def metadata(self) -> SimpleNamespace:
        return SimpleNamespace(name=self.name, shared=1024, num_warps=self._warps, num_ctas=1, num_stages=1)

    @property
    def asm(self) -> NoReturn:
        raise not_portable(f"the Triton kernel {self.name} has no assembly here", "Leave out the code that reads it.")

    def _init_handles(self) -> None:
        """There is no binary to load."""

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return lambda *args, stream=None: run_eagerly(self, grid, *args)

    def run(self, *args: Any, grid: Any, warmup: bool) -> None:
        """The constants stay as they were compiled. Before Triton 3.3 they were left out of such a call."""
        names = list(self._parameters.names)
        names = names if len(args) == len(names) else [name for name in names if name not in self._fixed]
        if len(args) != len(names):
            raise TypeError(f"the Triton kernel {self.name} takes {len(names)} arguments, not {len(args)}")
        values = self._parameters.bind((), {**dict(zip(names, args, strict=True)), **self._fixed})
        _launch(self._function, grid, values, self._parameters.constants)
