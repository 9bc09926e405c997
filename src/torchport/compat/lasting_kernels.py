"""Kernels that stay while the process exits. torch removes the others then, under the daemon threads that run them."""

from __future__ import annotations

import weakref

import torch

from torchport.compat.kernels import Kernels


def keep_at_exit(library: torch.library.Library) -> torch.library.Library:
    for reference in weakref.getweakrefs(library):
        if isinstance(finalizer := reference.__callback__, weakref.finalize):
            finalizer.atexit = False
    return library


class LastingKernels(Kernels):
    """`close` still removes them."""

    def __init__(self) -> None:
        super().__init__(None)

    def _library(self, name: str, kind: str) -> torch.library.Library:
        return keep_at_exit(super()._library(name, kind))
