"""Editing a TorchScript graph so that it sees devices as eager code does.

Queries and placements become ops of our own, whose kernels are the eager behaviour.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import torch

from torchport.compat.kernels import Kernels
from torchport.redirect.context import Redirect

_QUERIES = ("prim::device", "prim::is_cuda", "prim::is_mps", "prim::is_cpu", "aten::get_device")
_PLACEMENTS = ("aten::cuda",)
_SCHEMAS = {
    "device": "(Tensor a) -> Device",
    "is_cuda": "(Tensor a) -> bool",
    "is_mps": "(Tensor a) -> bool",
    "is_cpu": "(Tensor a) -> bool",
    "get_device": "(Tensor a) -> int",
    "cuda": "(Tensor a) -> Tensor",
    "real_device": "(Device a) -> Device",
    "real_optional_device": "(Device? a) -> Device?",
}


class _Ops:
    """Defined once for the process, because a compiled function outlives `disable`; it then sees the real device."""

    def __init__(self) -> None:
        self._kernels = Kernels(None)
        for name, schema in _SCHEMAS.items():
            self._kernels.define(f"torchport::{name}", schema, getattr(self, name))

    @property
    def redirect(self) -> Redirect | None:
        return Redirect.active

    def device(self, tensor: torch.Tensor) -> torch.device:
        redirect = self.redirect
        if redirect is not None and redirect.runtime.translates and redirect.locations.is_on_gpu(tensor):
            return redirect.locations.gpu
        return tensor.device

    def is_cuda(self, tensor: torch.Tensor) -> bool:
        return self.device(tensor).type == "cuda"

    def is_mps(self, tensor: torch.Tensor) -> bool:
        return self.device(tensor).type == "mps"

    def is_cpu(self, tensor: torch.Tensor) -> bool:
        return self.device(tensor).type == "cpu"

    def get_device(self, tensor: torch.Tensor) -> int:
        return -1 if (index := self.device(tensor).index) is None else index

    def cuda(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.cuda()

    def real_device(self, device: torch.device | None) -> torch.device | None:
        return (self.redirect and self.redirect.names[device]) or device

    real_optional_device = real_device


_ops = _Ops()


def adapt_graph(redirect: Redirect, graph: torch.Graph) -> None:
    for node in list(_nodes(graph)):
        kind = node.kind()
        if kind in _PLACEMENTS and redirect.emulates_cuda:
            _replace(graph, node)
        elif kind in _QUERIES:
            if redirect.runtime.translates and _is_observed(node) and not _sees_real_device(redirect, graph):
                _replace(graph, node)
        elif _places(node):
            _translate_inputs(redirect, graph, node)


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _places(node: torch.Node) -> bool:
    """Whether a node is an op that makes a tensor, and so acts on a device that it is given."""
    return node.kind().startswith("aten::") and any(isinstance(out.type(), torch.TensorType) for out in node.outputs())


def _is_observed(node: torch.Node) -> bool:
    """False for the common `device=x.device`, which needs no translation in either direction."""
    return node.kind() != "prim::device" or not all(_places(use.user) for use in node.output().uses())


def _sees_real_device(redirect: Redirect, graph: torch.Graph) -> bool:
    """A graph is one function's. Not every node knows its source, so the first that does speaks for all."""
    source = next(filter(None, (node.sourceRange() for node in _nodes(graph))), "").partition('File "')[2]
    modules = (sys.modules.get(name) for name in redirect.runtime.truthful)
    files = (getattr(module, "__file__", None) for module in modules)
    return any(source.startswith(file.removesuffix("__init__.py")) for file in files if file)


def _replace(graph: torch.Graph, node: torch.Node) -> None:
    ours = graph.create(f"torchport::{node.kind().partition('::')[2]}", list(node.inputs()), 1)
    ours.output().setType(node.output().type())
    ours.insertBefore(node)
    node.output().replaceAllUsesWith(ours.output())
    node.destroy()


def _translate_inputs(redirect: Redirect, graph: torch.Graph, node: torch.Node) -> None:
    for position, value in enumerate(list(node.inputs())):
        name = {"Device": "real_device", "Optional[Device]": "real_optional_device"}.get(str(value.type()))
        source = value.node()
        if name is None or source.kind() in ("prim::device", f"torchport::{name}"):
            continue
        if source.kind() == "prim::Constant" and not str(value.toIValue()).startswith(tuple(redirect.names.emulated)):
            continue
        ours = graph.create(f"torchport::{name}", [value], 1)
        ours.output().setType(value.type())
        ours.insertBefore(node)
        node.replaceInput(position, ours.output())
