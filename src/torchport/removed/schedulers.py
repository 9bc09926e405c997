"""The learning rate schedulers' last argument, `verbose`, and what it printed. torch 2.7 removed it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torchport.compat.patching import wrap
from torchport.compat.private_names import place
from torchport.core.ledger import Ledger
from torchport.removed.records import Process

# How many arguments came before `verbose`.
_POSITIONS = {
    "LRScheduler": 2,
    "ConstantLR": 4,
    "CosineAnnealingLR": 4,
    "CosineAnnealingWarmRestarts": 5,
    "CyclicLR": 13,
    "ExponentialLR": 3,
    "LambdaLR": 3,
    "LinearLR": 5,
    "MultiplicativeLR": 3,
    "MultiStepLR": 4,
    "OneCycleLR": 14,
    "PolynomialLR": 4,
    "ReduceLROnPlateau": 9,
    "SequentialLR": 4,
    "StepLR": 4,
}

verbose = False  # the attribute of a scheduler that was not given the argument


def print_lr(self: object, is_verbose: bool, group: int, lr: float, epoch: float | None = None) -> None:
    if is_verbose:
        _announce("Adjusting" if epoch is None else f"{_epoch_label(epoch)}: adjusting", group, lr)


def _epoch_label(epoch: float) -> str:
    return f"Epoch {epoch:.2f}" if isinstance(epoch, float) else f"Epoch {int(epoch):05}"


def _announce(change: str, group: int, rate: float) -> None:
    print(f"{change} learning rate of group {group} to {float(rate):.4e}.")


def install(process: Process, module: ModuleType) -> None:
    use = process.events.substitution(
        "removed verbose of a scheduler", "torchport's version", "same", "removed-argument"
    )
    # Steps are wrapped only once a scheduler asks for the messages.
    start_printing = functools.cache(functools.partial(_print_after_steps, process.ledger, module))

    def taking_verbose(position: int, original: Callable[..., None]) -> Callable[..., None]:
        def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
            if "verbose" in kwargs:
                wanted = kwargs.pop("verbose")
            elif len(args) == position + 1:
                args, wanted = args[:-1], args[-1]
            else:
                return original(self, *args, **kwargs)
            use.hit()
            self.verbose = wanted != "deprecated" and wanted  # the default of torch 2.2 to 2.6, which subclasses copy
            if self.verbose:
                start_printing()
            return original(self, *args, **kwargs)

        return __init__

    for name, position in _POSITIONS.items():
        scheduler: Any = getattr(module, name, None)
        code = getattr(vars(scheduler).get("__init__"), "__code__", None) if scheduler else None
        if code is not None and "verbose" not in code.co_varnames:
            # A release that puts a new argument in that position keeps it.
            free = position if code.co_argcount <= position + 1 else -2
            wrap(process.ledger, scheduler, "__init__", functools.partial(taking_verbose, free))


def _print_after_steps(ledger: Ledger, module: ModuleType) -> None:
    wrap(ledger, *place("LRScheduler._update_lr"), functools.partial(_printing_rates, always_with_epoch=False))
    wrap(ledger, module.CosineAnnealingWarmRestarts, "step", functools.partial(_printing_rates, always_with_epoch=True))
    wrap(ledger, *place("ReduceLROnPlateau._reduce_lr"), _printing_reductions)


def _printing_rates(original: Callable[..., None], always_with_epoch: bool) -> Callable[..., None]:
    def step(self: Any, epoch: float | None = None) -> None:
        original(self, epoch)
        if vars(self).get("verbose"):
            printed = self.last_epoch if epoch is None and always_with_epoch else epoch
            for index, group in enumerate(self.optimizer.param_groups):
                self.print_lr(self.verbose, index, group["lr"], printed)  # which subclasses override

    return step


def _printing_reductions(original: Callable[..., None]) -> Callable[..., None]:
    def reduce(self: Any, epoch: float) -> None:
        before = [float(group["lr"]) for group in self.optimizer.param_groups]
        original(self, epoch)
        for index, group in enumerate(self.optimizer.param_groups):
            if vars(self).get("verbose") and float(group["lr"]) != before[index]:
                _announce(f"{_epoch_label(epoch)}: reducing", index, group["lr"])

    return reduce
