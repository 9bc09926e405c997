"""`triton.autotune` and `triton.heuristics`. Libraries subclass these, so their attributes have Triton's names."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from torchport.kernels.triton.package.errors import AutotunerError
from torchport.kernels.triton.package.jit import KernelInterface
from torchport.kernels.triton.tuning import run_tuned

__all__ = ["Autotuner", "Config", "Heuristics", "autotune", "heuristics"]

Hook = Callable[..., Any]


class Config:
    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Hook | None = None,
        ir_override: str | None = None,
        **options_of_other_releases: Any,
    ) -> None:
        self.kwargs, self.num_warps, self.num_stages, self.num_ctas = kwargs, num_warps, num_stages, num_ctas
        self.maxnreg, self.pre_hook, self.ir_override = maxnreg, pre_hook, ir_override
        vars(self).update(options_of_other_releases)

    def all_kwargs(self) -> dict[str, Any]:
        options = {name: vars(self)[name] for name in ("num_warps", "num_ctas", "num_stages", "maxnreg")}
        return {**self.kwargs, **{name: value for name, value in options.items() if value is not None}}

    def __str__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and (self.all_kwargs(), self.pre_hook) == (other.all_kwargs(), other.pre_hook)

    def __hash__(self) -> int:
        return hash(frozenset(self.all_kwargs().items()))


class Autotuner(KernelInterface):
    def __init__(
        self,
        fn: Any,
        arg_names: list[str],
        configs: Sequence[Config],
        key: Sequence[str],
        reset_to_zero: Sequence[str] | None = None,
        restore_value: Sequence[str] | None = None,
        pre_hook: Hook | None = None,
        post_hook: Hook | None = None,
        prune_configs_by: dict[str, Any] | None = None,
        *args: Any,
        **timing_options: Any,
    ) -> None:
        self.fn, self.arg_names, self.configs, self.keys = fn, arg_names, configs or [Config({})], key
        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        self.pre_hook, self.post_hook = pre_hook or self._reset, post_hook or (lambda values, exception: None)
        self.user_defined_pre_hook, self.user_defined_post_hook = bool(pre_hook), bool(post_hook)
        pruning = prune_configs_by or {}
        self.early_config_prune, self.perf_model = pruning.get("early_config_prune"), pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k", 1.0)
        self.cache: dict[tuple[Any, ...], Config] = {}
        self.nargs: Any = None  # the positional arguments of the launch that is under way
        self.base_fn = fn
        while not inspect.isfunction(self.base_fn) and hasattr(self.base_fn, "fn"):
            self.base_fn = self.base_fn.fn

    run = run_tuned

    def prune_configs(self, kwargs: dict[str, Any]) -> list[Config]:
        """`perf_model` is not asked: it predicts a GPU's speed."""
        prune = self.early_config_prune
        if not (configs := list(prune(self.configs, self.nargs, **kwargs) if prune else self.configs)):
            raise AutotunerError("`early_config_prune` must return at least one configuration")
        return configs

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        configs, self.nargs = self.prune_configs(kwargs), None
        return [self.fn.warmup(*args, **kwargs, **config.all_kwargs()) for config in configs]

    def _reset(self, values: dict[str, Any], reset_only: bool = False) -> None:
        for name in self.reset_to_zero:
            if values[name] is not None:
                values[name].zero_()


class Heuristics(KernelInterface):
    def __init__(self, fn: Any, arg_names: list[str], values: dict[str, Hook]) -> None:
        self.fn, self.arg_names, self.values = fn, arg_names, values

    def run(self, *args: Any, **kwargs: Any) -> Any:
        known = {**dict(zip(self.arg_names, args, strict=False)), **kwargs}
        for name, rule in self.values.items():
            known[name] = kwargs[name] = rule(known)
        return self.fn.run(*args, **kwargs)


def autotune(
    configs: Sequence[Config],
    key: Sequence[str],
    prune_configs_by: dict[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Hook | None = None,
    post_hook: Hook | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Hook | None = None,
    cache_results: bool = False,
) -> Callable[[Any], Autotuner]:
    hooks = pre_hook, post_hook
    return lambda fn: Autotuner(fn, fn.arg_names, configs, key, reset_to_zero, restore_value, *hooks, prune_configs_by)


def heuristics(values: dict[str, Hook]) -> Callable[[Any], Heuristics]:
    return lambda fn: Heuristics(fn, fn.arg_names, values)
