"""Which stream is current. In a backward pass, CUDA makes current the stream that each forward op ran on."""

from __future__ import annotations

import collections
import threading
from typing import Any

from torchport.compat.private_attributes import node_number
from torchport.compat.private_names import _current_autograd_node, _get_sequence_nr

_REMEMBERED_SWITCHES = 4096


class CurrentStream:
    """None stands for the default stream."""

    def __init__(self) -> None:
        self._thread = threading.local()
        # (the number of the next autograd node, the stream), for the switches made outside backward passes.
        self._switches: collections.deque[tuple[int, Any]] = collections.deque(maxlen=_REMEMBERED_SWITCHES)

    def get(self) -> Any:
        if (node := _current_autograd_node()) is None:
            return getattr(self._thread, "stream", None)
        number = node_number(node)
        switched_in, stream = getattr(self._thread, "in_node", (None, None))
        if switched_in == number:
            return stream
        return next((stream for first, stream in reversed(self._switches.copy()) if first <= number), None)

    def set(self, stream: Any) -> None:
        if (node := _current_autograd_node()) is not None:
            self._thread.in_node = node_number(node), stream
            return
        self._thread.stream, first = stream, _get_sequence_nr()
        while self._switches and self._switches[-1][0] >= first:  # no node was made on those, or another thread's
            self._switches.pop()
        self._switches.append((first, stream))

    def push(self, stream: Any) -> None:
        vars(self._thread).setdefault("outer", []).append(self.get())
        self.set(stream)

    def pop(self) -> None:
        self.set(self._thread.outer.pop())
