"""The Mac's own name does not resolve: https://github.com/karpathy/nanochat/issues/42

The name stays this machine's, and is refused before any resolver sees it.
"""

from __future__ import annotations

import socket
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from torchport.core.ledger import Ledger
from torchport.sim.machine import Machine
from torchport.sim.switch import while_on

_UNKNOWN = (8, "nodename nor servname provided, or not known")


def _patch(machine: Machine, ledger: Ledger) -> None:
    own = socket.gethostname()
    if own == "localhost":  # which must go on resolving
        own = "Mac.local"
        ledger.set(socket, "gethostname", lambda: own)

    def refusing(look_up: Callable[..., Any]) -> Callable[..., Any]:
        def resolve(host: Any, *args: Any, **kwargs: Any) -> Any:
            if host == own:
                raise socket.gaierror(*_UNKNOWN)
            return look_up(host, *args, **kwargs)

        return resolve

    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr"):
        ledger.set(socket, name, refusing(getattr(socket, name)))
    if not dist.is_available():
        return
    connect = dist.TCPStore.__init__

    def __init__(self: Any, host_name: Any, port: Any, *args: Any, **kwargs: Any) -> None:
        if host_name == own:  # a Mac prints this and retries until the store's timeout, five minutes by default
            raise dist.DistNetworkError(
                f"[c10d] The IPv6 network addresses of ({own}, {port}) cannot be retrieved "
                "(gai error: {} - {}).".format(*_UNKNOWN)
            )
        connect(self, host_name, port, *args, **kwargs)

    ledger.set(dist.TCPStore, "__init__", __init__)


configure = while_on("unresolved-host-name", _patch)
