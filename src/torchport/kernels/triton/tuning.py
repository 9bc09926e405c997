"""An autotuner's launch, Triton's own or the stand-in's. Nothing is timed: the first valid configuration runs."""

from __future__ import annotations

from typing import Any

from torchport.kernels.triton.engine.errors import CompileTimeAssertionFailure


def run_tuned(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    try:
        if len(tuner.configs) == 1:
            return _run_with(tuner, tuner.configs[0], args, kwargs)
        key = _key(tuner, {**tuner.nargs, **kwargs})
        return (
            _run_with(tuner, tuner.cache[key], args, kwargs)
            if key in tuner.cache
            else _choose(tuner, key, args, kwargs)
        )
    finally:
        tuner.nargs = None


def _key(tuner: Any, given: dict[str, Any]) -> tuple[Any, ...]:
    """As Triton makes it, because subclasses fill the cache themselves."""
    names = tuner.keys if hasattr(tuner, "keys") else [tuner.arg_names[index] for index in tuner.key_idx]  # before 3.2
    dtypes = [str(value.dtype) for name, value in given.items() if hasattr(value, "dtype") and name in tuner.arg_names]
    return (*[given[name] for name in names if name in given], *dtypes)


def _choose(tuner: Any, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    configs = tuner.prune_configs(kwargs)
    for config in configs:
        # Triton does this after timing, and a program may rely on finding `reset_to_zero` zeroed.
        if hasattr(tuner, "keys"):
            tuner.pre_hook({**tuner.nargs, **kwargs, **config.all_kwargs()}, reset_only=True)
        else:
            tuner.pre_hook(args, reset_only=True)
        try:
            result = _run_with(tuner, config, args, kwargs)
        except CompileTimeAssertionFailure as error:
            if config is configs[-1] or getattr(error, "wrote", True):
                raise
        else:
            tuner.cache[key] = config
            return result
    raise ValueError("pruning has left the autotuner no configuration")


def _run_with(tuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tuner.best_config, chosen = config, config.all_kwargs()
    if config.pre_hook is not None:
        config.pre_hook({**dict(zip(tuner.arg_names, args, strict=False)), **kwargs, **chosen})
    return tuner.fn.run(*args, **kwargs, **chosen)
