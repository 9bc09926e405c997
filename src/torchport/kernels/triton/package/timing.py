"""`triton.testing`'s timers, on the real device's clock."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

__all__ = ["do_bench", "do_bench_cudagraph"]

_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "all": list,
    "max": max,
    "mean": statistics.mean,
    "median": statistics.median,
    "min": min,
}


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[torch.Tensor] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
    fast_flush: bool = True,
) -> Any:
    """Milliseconds for a call. `warmup` and `rep` are milliseconds too."""
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode must be one of {', '.join(_SUMMARIES)}, not {return_mode!r}")
    _times(fn, warmup, grad_to_none or ())
    times = _times(fn, rep, grad_to_none or ())
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    found = torch.tensor(times, device="cpu").quantile(torch.tensor(quantiles, device="cpu").float()).tolist()
    return found[0] if len(found) == 1 else found


def do_bench_cudagraph(fn: Callable[[], object], rep: float = 20, *args: Any, **kwargs: Any) -> Any:
    return do_bench(fn, 0, rep, *args, **kwargs)


def _times(fn: Callable[[], object], milliseconds: float, leaves: Sequence[torch.Tensor]) -> list[float]:
    times, end = list[float](), time.perf_counter() + milliseconds / 1000
    while not times or time.perf_counter() < end:
        for leaf in leaves:
            leaf.grad = None
        torch.cuda.synchronize()
        start = time.perf_counter()
        fn()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return times
