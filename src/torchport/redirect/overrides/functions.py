"""A program's `__torch_function__` gets a placement call as it was written, before its device is translated.

The check for one is added to those calls only once the program has such a mode or subclass.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function_unary

from torchport.compat.patching import Function, WrappedBuiltin, wrap
from torchport.compat.private_names import _get_current_function_mode_stack
from torchport.compat.schemas import tensors_in
from torchport.redirect.context import Redirect
from torchport.redirect.placement.factories import find_factories

_MOVES = ("to", "cuda", "cpu", "type_as")


def install(redirect: Redirect) -> None:
    if not redirect.runtime.translates:
        return
    handlers = _Handlers(redirect)

    def entering(enter: Function) -> Function:
        def enter_mode(mode: TorchFunctionMode) -> Any:
            if handlers.is_programs(type(mode)):
                handlers.offer_all()
            return enter(mode)

        return enter_mode

    def notice_subclass(cls: type[torch.Tensor], /, **options: Any) -> None:
        super(torch.Tensor, cls).__init_subclass__(**options)
        if handlers.is_programs(cls):
            handlers.offer_moves()

    wrap(redirect.ledger, TorchFunctionMode, "__enter__", entering)
    redirect.ledger.set(torch.Tensor, "__init_subclass__", classmethod(notice_subclass))
    if any(map(handlers.is_programs, _subclasses(torch.Tensor))):
        handlers.offer_moves()


def _subclasses(cls: type[torch.Tensor]) -> Iterator[type]:
    for each in cls.__subclasses__():
        yield each
        yield from _subclasses(each)


class _Handlers:
    def __init__(self, redirect: Redirect) -> None:
        self._ledger, self._truthful = redirect.ledger, redirect.runtime.truthful
        self._offered: set[type] = set()
        self._offers_all = False

    def is_programs(self, cls: Any) -> bool:
        """Whether the class's handler was written for the device that the program names."""
        return not self._truthful[getattr(cls.__torch_function__, "__module__", None) or "torch"]

    def offer_moves(self) -> None:
        for name in _MOVES:
            self._offer(getattr(torch.Tensor, name), is_move=True)

    def offer_all(self) -> None:
        if not self._offers_all:
            self._offers_all = True
            self.offer_moves()
            for factory in find_factories():
                self._offer(getattr(factory.owner, factory.name), is_move=False)

    def _offer(self, wrapper: Any, is_move: bool) -> None:
        """Each wrapper has a class of its own, so this also reaches one that was imported by name."""
        kind, is_programs, plain = type(wrapper), self.is_programs, torch.Tensor
        if not issubclass(kind, WrappedBuiltin) or kind in self._offered:
            return
        self._offered.add(kind)
        translate = kind.__call__

        def call(*args: Any, **kwargs: Any) -> Any:
            subject = args[0] if is_move and args else None
            if has_torch_function_unary(subject) and (
                (isinstance(subject, plain) and is_programs(type(subject)))
                or any(is_programs(type(mode)) for mode in _get_current_function_mode_stack())
            ):
                return handle_torch_function(wrapper, list(tensors_in(args)), *args, **kwargs)
            return translate(*args, **kwargs)

        self._ledger.set(kind, "__call__", staticmethod(call))
