"""Editing a TorchScript graph so that it sees devices as eager code does.

Queries and placements become ops of our own, whose kernels are the eager behaviour.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import torch

from torchport.compat.kernels import Kernels
from torchport.compat.patching import Function
from torchport.redirect.context import Redirect

_QUERIES = ("prim::device", "prim::is_cuda", "prim::is_mps", "prim::is_cpu", "aten::get_device")
_PLACEMENTS = ("aten::cuda",)


def _device(tensor: torch.Tensor) -> torch.device:
    redirect = Redirect.active
    if redirect is not None and redirect.runtime.translates and redirect.locations.is_on_gpu(tensor):
        return redirect.locations.gpu_of(tensor)
    return tensor.device


def _real_device(device: torch.device | None) -> torch.device | None:
    if (redirect := Redirect.active) is None:
        return device
    if redirect.several is not None and (index := redirect.names.gpu_named(device)) is not None:
        redirect.several.use(index)
        if redirect.several.are_in_use:
            redirect.several.report_unknown("naming one of several GPUs in TorchScript", "no move between GPUs")
    return redirect.names[device] or device


def _factory_device(device: torch.device | None) -> torch.device | None:
    """By the index, gpus/tracker.cpp tells the GPU from the host. The tensor's own device has none."""
    redirect = Redirect.active
    if redirect is not None and _marks_factories(redirect) and redirect.names[device] is not None:
        redirect.locations.mark(None, redirect.locations.index)  # the GPU is in use from now on
        return torch.device("cpu", 0)
    return _real_device(device)


def _marks_factories(redirect: Redirect) -> bool:
    return redirect.backend.is_host and redirect.locations.tracker is not None and redirect.several is None


_OPS: dict[str, tuple[str, Function]] = {
    "device": ("(Tensor a) -> Device", _device),
    "is_cuda": ("(Tensor a) -> bool", lambda tensor: _device(tensor).type == "cuda"),
    "is_mps": ("(Tensor a) -> bool", lambda tensor: _device(tensor).type == "mps"),
    "is_cpu": ("(Tensor a) -> bool", lambda tensor: _device(tensor).type == "cpu"),
    "get_device": ("(Tensor a) -> int", lambda tensor: -1 if (index := _device(tensor).index) is None else index),
    "cuda": ("(Tensor a) -> Tensor", lambda tensor: tensor.cuda()),
    "factory_device": ("(Device? a) -> Device?", _factory_device),
    "real_device": ("(Device a) -> Device", _real_device),
    "real_optional_device": ("(Device? a) -> Device?", _real_device),
}
# Defined once for the process, because a compiled function outlives `disable`. It then sees the real device.
_kernels = Kernels(None)
for _name, (_schema, _kernel) in _OPS.items():
    _kernels.define(f"torchport::{_name}", _schema, _kernel)


def adapt_graph(redirect: Redirect, graph: torch.Graph) -> None:
    for node in list(_nodes(graph)):
        kind = node.kind()
        if redirect.copy_kernel is not None:
            redirect.copy_kernel.notice_scripted(node)
        if kind in _PLACEMENTS and redirect.emulates_cuda:
            _replace(graph, node)
        elif kind in _QUERIES:
            if redirect.runtime.translates and _is_observed(redirect, node) and not _sees_real_device(redirect, graph):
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


def _is_marked_factory(redirect: Redirect, node: torch.Node) -> bool:
    return _marks_factories(redirect) and not any("Tensor" in each.type().annotation_str for each in node.inputs())


def _is_observed(redirect: Redirect, node: torch.Node) -> bool:
    """False for the common `device=x.device`, which needs no translation in either direction."""
    users = [use.user for use in node.output().uses()]
    return node.kind() != "prim::device" or any(
        not _places(each) or _is_marked_factory(redirect, each) for each in users
    )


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
        if name is not None and _is_marked_factory(redirect, node):
            name = "factory_device"
        if name is None or source.kind() in ("prim::device", f"torchport::{name}"):
            continue
        if source.kind() == "prim::Constant" and not str(value.toIValue()).startswith(tuple(redirect.names.emulated)):
            continue
        ours = graph.create(f"torchport::{name}", [value], 1)
        ours.output().setType(value.type())
        ours.insertBefore(node)
        node.replaceInput(position, ours.output())
