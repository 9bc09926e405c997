"""Using autograd for a CPU version, in the middle of the program's own forward or backward pass."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


class UnwatchedThread(threading.Thread):
    """One of verify's own threads."""


def in_fresh_thread(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call it free of the program's thread-local state: inference mode, saved-tensor hooks, excluded keys."""
    results: list[Any] = []
    errors: list[Exception] = []

    def work() -> None:
        try:
            results.append(function(*args, **kwargs))
        except Exception as error:
            errors.append(error)

    thread = UnwatchedThread(target=work, name="torchport-cpu-version", daemon=True)
    thread.start()
    thread.join()
    if errors:
        raise errors.pop()
    return results[0]


def gradients(
    forward: Callable[..., Sequence[Tensor | None]], inputs: Sequence[Tensor | None], seeds: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """The gradient of `forward(*inputs)` for each input, given the gradient of each output. None stays None."""

    def differentiate() -> list[Tensor | None]:
        leaves = [None if each is None else each.detach().clone().requires_grad_() for each in inputs]
        pairs = zip(forward(*leaves), seeds, strict=False)
        total = sum((output * seed).sum() for output, seed in pairs if output is not None and seed is not None)
        present = [leaf for leaf in leaves if leaf is not None]
        found = iter(torch.autograd.grad(total, present, materialize_grads=True))  # type: ignore[arg-type]
        return [None if leaf is None else next(found) for leaf in leaves]

    return in_fresh_thread(differentiate)
