"""`triton.jit` and the kernels that it makes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from torchport.kernels.triton.calls import is_constant, run_kernel
from torchport.kernels.triton.eagerly import run_eagerly
from torchport.kernels.triton.sources import source_of, with_source

__all__ = ["JITFunction", "KernelInterface", "jit"]


class KernelInterface:
    def __class_getitem__(cls, item: object) -> type:
        return cls

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return functools.partial(run_eagerly, self, grid)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def warmup(self, *args: Any, grid: Any, **kwargs: Any) -> Any:
        return self.run(*args, grid=grid, warmup=True, **kwargs)


class KernelParam(NamedTuple):
    num: int
    name: str
    default: Any
    is_constexpr: bool


class JITFunction(KernelInterface):
    def __init__(
        self, fn: Callable[..., Any], version: Any = None, do_not_specialize: Any = None, **options: Any
    ) -> None:
        """The other options only guide Triton's compiler."""
        functools.update_wrapper(self, fn)
        self.fn, self.__globals__, self.signature = fn, fn.__globals__, inspect.signature(fn)
        parameters = enumerate(self.signature.parameters.values())
        self.params = [KernelParam(index, each.name, each.default, is_constant(each)) for index, each in parameters]
        self.arg_names = [each.name for each in self.params]
        self.constexprs = [each.num for each in self.params if each.is_constexpr]
        self.do_not_specialize = list(do_not_specialize or ())
        self.pre_run_hooks: list[Callable[..., Any]] = []
        self.hash = None  # programs reset it after they edit `src`

    def __repr__(self) -> str:
        return f"JITFunction({self.fn.__module__}:{self.fn.__qualname__})"

    def __reduce__(self) -> str:
        return self.fn.__qualname__

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self.fn.__name__
        raise RuntimeError(
            f"Cannot call @triton.jit'd outside of the scope of a kernel. Launch it as {name}[grid](...)."
        )

    def run(self, *args: Any, grid: Any, warmup: bool = False, **kwargs: Any) -> Any:
        return run_kernel(self, args, kwargs, grid, warmup)

    def add_pre_run_hook(self, hook: Callable[..., Any]) -> None:
        self.pre_run_hooks.append(hook)

    def _unsafe_update_src(self, source: str) -> None:
        self.fn = with_source(self.fn, source)

    src = property(lambda self: source_of(self.fn), _unsafe_update_src)


def jit(fn: Callable[..., Any] | None = None, **options: Any) -> Any:
    return functools.partial(JITFunction, **options) if fn is None else JITFunction(fn, **options)
