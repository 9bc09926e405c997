"""Enough of `triton` to define kernels, so that a program stops only if it launches one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from torchport.core.errors import NotPortableError, not_portable

_DECORATORS = ("jit", "heuristics", "constexpr_function", "perf_report")
_DESCRIPTIONS = ("constexpr", "Benchmark", "set_allocator")  # called next to a definition; only a launch reads them
_HELPERS: dict[str, Any] = {
    "triton.__version__": "3.5.0+torchport",
    "triton.cdiv": lambda x, y: (x + y - 1) // y,
    "triton.next_power_of_2": lambda n: 1 << (n - 1).bit_length() if n > 0 else 0,
}


def launch_error(kernel: Any) -> NotPortableError:
    while not hasattr(kernel, "__name__") and hasattr(kernel, "fn"):
        kernel = kernel.fn
    return not_portable(
        f"the Triton kernel {getattr(kernel, '__name__', '')} cannot be launched without an NVIDIA or AMD GPU",
        "Write that step with torch operations, or turn off the option that selects the kernel.",
    )


def attribute(owner: str, name: str) -> Any:
    full_name = f"{owner}.{name}"
    if full_name in _HELPERS:
        return _HELPERS[full_name]
    if name.startswith("__"):
        raise AttributeError(f"{owner} has no attribute {name!r}")
    if name in ("Config", "autotune"):
        return Config if name == "Config" else _autotune
    return _decorator if name in _DECORATORS else Name(full_name)


class Config:
    """A module may read its own configurations as it is imported, to prune them. The defaults are Triton 3.5's."""

    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Any = None,
        **others: Any,
    ) -> None:
        self.kwargs, self.num_warps, self.num_stages, self.num_ctas = kwargs, num_warps, num_stages, num_ctas
        vars(self).update(others, maxnreg=maxnreg, pre_hook=pre_hook)


class Kernel:
    def __init__(self, function: Callable[..., Any], configs: Any = ()) -> None:
        self.fn, self.__name__, self.configs = function, getattr(function, "__name__", ""), configs

    def __getitem__(self, grid: Any) -> NoReturn:
        raise launch_error(self)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise launch_error(self)

    run = warmup = __call__


class Name:
    """Any other name in Triton. It can be mentioned, as in an annotation or a table of dtypes, but not used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<{self._name}, not installed>"

    def __getattr__(self, name: str) -> Any:
        return attribute(vars(self).get("_name", "triton"), name)

    def __or__(self, other: Any) -> Name:
        return self

    __ror__ = __or__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        last = self._name.rpartition(".")[2]
        if last == "constexpr" and len(args) == 1:
            return args[0]
        if last in _DESCRIPTIONS:
            return self
        raise not_portable(
            f"{self._name} needs Triton and an NVIDIA or AMD GPU",
            "Write that step with torch operations, or turn off the option that selects it.",
        )


def _decorator(function: Any = None, *args: Any, **options: Any) -> Any:
    return Kernel(function) if callable(function) and not isinstance(function, Name) else Kernel


def _autotune(configs: Any = (), *args: Any, **options: Any) -> Callable[..., Kernel]:
    return lambda function: Kernel(function, configs)
