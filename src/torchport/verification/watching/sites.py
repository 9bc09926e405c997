"""Where in the program a call was made. A backward op is placed at the forward call that it differentiates."""

from __future__ import annotations

import sys
import threading
import weakref
from collections import OrderedDict
from types import FrameType
from typing import Any, NamedTuple

import torch

from torchport.compat.private_attributes import node_number
from torchport.compat.private_names import _call_impl, _current_autograd_node, _current_graph_task_id, _get_sequence_nr
from torchport.core.callers import user_line

MAX_NODES = 2**16


class Site(NamedTuple):
    file: str | None
    line: int | None
    modules: tuple[weakref.ref[Any], ...]  # the innermost and the outermost that were being called
    stage: str = "forward"  # "backward"; or "backward, forward unseen" when the line is that of `backward()`

    def module_path(self) -> str | None:
        inner, outer = (each() for each in self.modules) if self.modules else (None, None)
        if inner is None:
            return None
        path = next((name for name, each in outer.named_modules() if each is inner), "") if outer is not None else ""
        return f"{type(outer).__name__}.{path} ({type(inner).__name__})" if path else type(inner).__name__


def _site_of(top: FrameType | None) -> Site:
    code, calls, frame = _call_impl.__code__, [], top
    while frame is not None:
        if frame.f_code is code:
            calls.append(frame)
        frame = frame.f_back
    modules = tuple(weakref.ref(each.f_locals["self"]) for each in (*calls[:1], *calls[-1:]))
    return Site(*user_line(top), modules)


class Sites:
    def __init__(self) -> None:
        self._owner = threading.get_ident()
        self._by_node: OrderedDict[int, Site] = OrderedDict()
        self._newest = -1

    def note_forward(self) -> None:
        """Autograd makes an op's node just before the op arrives here, so the newest node is this call's."""
        number = _get_sequence_nr() - 1
        if number != self._newest and _current_graph_task_id() == -1:
            self._newest = number
            self._by_node[number] = _site_of(sys._getframe(1))
            if len(self._by_node) > MAX_NODES:
                self._by_node.popitem(last=False)

    def here(self) -> Site:
        site, node = _site_of(sys._getframe(1)), _current_autograd_node()
        if node is None or (site.file and torch.is_grad_enabled()):  # a checkpoint's forward pass, run again
            return site
        number = node_number(node)
        # A write into a view gets further nodes after the op has run.
        forward = next((self._by_node[each] for each in range(number, number - 3, -1) if each in self._by_node), None)
        if forward is not None:
            return forward._replace(stage="backward")
        site = site if site.file else _site_of(sys._current_frames().get(self._owner))
        return site._replace(stage="backward, forward unseen")
