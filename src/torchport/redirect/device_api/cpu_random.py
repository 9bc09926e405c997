"""On the CPU target, random ops on a device tensor draw from the device's stream, as factories do."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.patching import wrap
from torchport.compat.private_names import _VF
from torchport.redirect.context import Redirect

Function = Callable[..., Any]
_METHODS = "bernoulli bernoulli_ cauchy_ exponential_ geometric_ log_normal_ multinomial normal_ random_ uniform_"
_FUNCTIONS = "bernoulli multinomial poisson"
_WITHOUT_GENERATOR = "rand_like randn_like randint_like"
_DROPOUTS = "dropout dropout_ feature_dropout feature_dropout_ alpha_dropout alpha_dropout_"


def install(redirect: Redirect) -> None:
    generator, host, swapping = redirect.hardware.generator(), torch.default_generator, threading.RLock()

    def is_for_device(args: Any, kwargs: Any) -> bool:
        if not args or type(args[0]) not in (torch.Tensor, torch.nn.Parameter) or kwargs.get("generator") is not None:
            return False
        if (named := kwargs.get("device")) is not None:
            return named is redirect.names.real or redirect.names[named] is not None
        return redirect.is_on_device(args[0])

    def passing_generator(draw: Function) -> Function:
        def draw_on_device(*args: Any, **kwargs: Any) -> Any:
            return draw(*args, **{**kwargs, "generator": generator} if is_for_device(args, kwargs) else kwargs)

        return draw_on_device

    def lending_state(draw: Function) -> Function:
        def draw_on_device(*args: Any, **kwargs: Any) -> Any:
            draws_nothing = len(args) == 3 and (args[2] is False or (isinstance(args[1], float) and args[1] == 0))
            if draws_nothing or not is_for_device(args, kwargs):
                return draw(*args, **kwargs)
            with swapping:
                hosts_state = host.get_state()
                host.set_state(generator.get_state())
                try:
                    return draw(*args, **kwargs)
                finally:
                    generator.set_state(host.get_state())
                    host.set_state(hosts_state)

        return draw_on_device

    for owner, names, make in (
        (torch.Tensor, _METHODS, passing_generator),
        (torch, _FUNCTIONS, passing_generator),
        (torch, _WITHOUT_GENERATOR, lending_state),
        (_VF, _DROPOUTS, lending_state),
    ):
        for name in names.split():
            wrap(redirect.ledger, owner, name, make)
