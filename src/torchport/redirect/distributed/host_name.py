"""Reaching this machine's own store over loopback when its host name does not resolve, as on many Macs.

torchrun gives that name to its workers, which then retry for minutes: https://github.com/karpathy/nanochat/issues/42
Only this machine's connections to itself change. A store listens on every interface, and other nodes are still told
the name. gloo falls back on loopback by itself.
"""

from __future__ import annotations

import functools
import ipaddress
import socket
from typing import Any

import torch.distributed as dist

from torchport.redirect.context import Redirect

_LOOPBACK = "localhost"


def install(redirect: Redirect) -> None:
    if not redirect.emulates_cuda or not dist.is_available():
        return
    connect = dist.TCPStore.__init__
    row = redirect.events.substitution(
        "this machine's host name, which does not resolve", _LOOPBACK, "same", "loopback"
    )
    needs_loopback = functools.cache(_is_own_unresolved_name)  # a lookup that fails can take seconds

    def __init__(self: Any, host_name: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(host_name, str) and needs_loopback(host_name):
            row.hit()
            host_name = _LOOPBACK
        connect(self, host_name, *args, **kwargs)

    redirect.ledger.set(dist.TCPStore, "__init__", __init__)


def _is_own_unresolved_name(host: str) -> bool:
    if host == _LOOPBACK or _is_address(host) or (host != socket.gethostname() and host != socket.getfqdn()):
        return False
    try:
        socket.getaddrinfo(host, None)
    except (OSError, UnicodeError):
        return True
    return False


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
