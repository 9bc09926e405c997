"""On the CPU target without its tracker, random ops on a device tensor draw from the device's stream."""

from __future__ import annotations

from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import _VF
from torchport.gpus.random import drawing_from
from torchport.redirect.context import Redirect

_METHODS = "bernoulli bernoulli_ cauchy_ exponential_ geometric_ log_normal_ multinomial normal_ random_ uniform_"
_FUNCTIONS = "bernoulli multinomial poisson"
_WITHOUT_GENERATOR = "rand_like randn_like randint_like"
_DROPOUTS = "dropout dropout_ feature_dropout feature_dropout_ alpha_dropout alpha_dropout_"


def install(redirect: Redirect) -> None:
    def generator_for(args: Any, kwargs: Any) -> torch.Generator:
        index = redirect.names.gpu_named(kwargs.get("device"))
        return redirect.generator_of(redirect.locations.location_of(args[0]) if index is None else index)

    def is_for_device(args: Any, kwargs: Any) -> bool:
        if not args or type(args[0]) not in (torch.Tensor, torch.nn.Parameter) or kwargs.get("generator") is not None:
            return False
        if (named := kwargs.get("device")) is not None:
            return redirect.names.is_real(named) or redirect.names[named] is not None
        return redirect.locations.is_on_gpu(args[0])

    def passing_generator(draw: Function) -> Function:
        def draw_on_device(*args: Any, **kwargs: Any) -> Any:
            if is_for_device(args, kwargs):
                kwargs["generator"] = generator_for(args, kwargs)
            return draw(*args, **kwargs)

        return draw_on_device

    def lending_state(draw: Function) -> Function:
        def draw_on_device(*args: Any, **kwargs: Any) -> Any:
            draws_nothing = len(args) == 3 and (args[2] is False or (isinstance(args[1], float) and args[1] == 0))
            if draws_nothing or not is_for_device(args, kwargs):
                return draw(*args, **kwargs)
            with drawing_from(generator_for(args, kwargs)):
                return draw(*args, **kwargs)

        return draw_on_device

    for owner, names, make in (
        (torch.Tensor, _METHODS, passing_generator),
        (torch, _FUNCTIONS, passing_generator),
        (torch, _WITHOUT_GENERATOR, lending_state),
        (_VF, _DROPOUTS, lending_state),
    ):
        for name in names.split():
            wrap(redirect.ledger, owner, name, make)
