"""torch.compile: traced code gets the answers that it would get eagerly.

Dynamo never runs the program's frames, so per-caller answers would all be the real ones. These patches ask the same
question of the frame that is being traced.
"""

from __future__ import annotations

from types import BuiltinFunctionType, MethodDescriptorType, SimpleNamespace
from typing import Any

import torch

from torchport.compat.patching import ANSWERS, REPLACEMENTS, Function, WrappedBuiltin, wrap
from torchport.compat.private_modules import DYNAMO_POLYFILLS
from torchport.compat.private_names import (
    AttrSource,
    ConstantVariable,
    GuardBuilder,
    TensorVariable,
    TorchInGraphFunctionVariable,
    VariableTracker,
    graph_break,
    install_guard,
    place,
)
from torchport.core.callers import PACKAGE_FOLDER
from torchport.gpus.cuda_version import cuda_version
from torchport.gpus.locations import ON_HOST, Location
from torchport.gpus.properties import invented_version
from torchport.redirect.compilers.sides import Sides
from torchport.redirect.context import Redirect
from torchport.redirect.placement.legacy_types import TensorType, written_for_type_name

_ATTRIBUTE_READERS = ("tp_getattro_impl", "getattro_impl", "var_getattr")  # one method's names, newest first
_LOCATION = "_torchport_location"


def _skipping_ours(check: Function) -> Function:
    """After a graph break our code runs eagerly. Compiled as a frame of its own it would ask for the wrong caller."""

    def is_skipped(code: Any, *args: Any, **kwargs: Any) -> bool:
        return getattr(code, "co_filename", "").startswith(PACKAGE_FOLDER) or check(code, *args, **kwargs)

    return is_skipped


def _can_guard(argument: Any) -> bool:
    """A number that dynamo passes as a tensor has no attribute to read."""
    return (
        argument.source is not None and not argument.pass_arg_as_tensor and isinstance(argument.example, torch.Tensor)
    )


def _needs_real_cuda(function: object) -> bool:
    """Dynamo models streams, events and device blocks with CUDA's C++ classes, so their stand-ins run eagerly."""
    home = str(getattr(function, "__module__", ""))
    if id(function) in ANSWERS:
        return home.startswith("torch.accelerator")
    return id(function) in REPLACEMENTS and home.startswith(("torch.cuda", "torch.mps", "torchport"))


class Tracing:
    def __init__(self, redirect: Redirect) -> None:
        self.redirect, self.sides = redirect, Sides(redirect)

    def install(self) -> None:
        ledger = self.redirect.ledger
        wrap(ledger, *place("InstructionTranslatorBase.call_function"), self.calling)
        wrap(ledger, *place("trace_rules.check"), _skipping_ours)
        if self.redirect.runtime.translates:
            for owner, make in (("TensorVariable", self.reading), ("PythonModuleVariable", self.reading_module)):
                wrap(ledger, *place(*(f"{owner}.{name}" for name in _ATTRIBUTE_READERS)), make)
            wrap(ledger, *place("TensorVariable.call_method"), self.calling_method)
            if self.redirect.backend.is_host:
                ledger.set(torch.Tensor, _LOCATION, property(self.guarded_location))
                if self.redirect.locations.knows_results:
                    wrap(ledger, *place("OutputGraph.call_user_compiler"), self.sides.compiling)

    def guarded_location(self, tensor: torch.Tensor) -> int:
        locations = self.redirect.locations
        if (location := locations.location_of(tensor)) is not None:
            return location
        return ON_HOST - 1 - locations.counts_as_gpu(tensor)

    def sees_real_device(self, tracer: Any) -> bool:
        while str(tracer.f_globals.get("__name__")).startswith(DYNAMO_POLYFILLS):  # these act for their caller
            tracer = tracer.parent
        return self.redirect.runtime.sees_real_device(
            SimpleNamespace(f_globals=tracer.f_globals, f_lineno=tracer.lineno)
        )

    def is_seen_on_gpu(self, tracer: Any, tensor: Any) -> bool:
        return not self.sees_real_device(tracer) and self.is_on_gpu(tensor)

    def is_on_gpu(self, tensor: Any) -> bool:
        if tensor.device is None or tensor.device.type != self.redirect.real:
            return False
        if not self.redirect.backend.is_host:
            return True
        if (location := self.location_of(tensor)) is None:
            return self.redirect.locations.counts_as_gpu(tensor.as_proxy().node.meta["example_value"])
        return location != ON_HOST

    def location_of(self, tensor: Any) -> Location:
        """On the CPU target. A later call may pass tensors with other locations, so those that decide are guarded."""
        origin, locations = self.sides.origin_of(tensor.as_proxy().node), self.redirect.locations
        given = {node: node.meta["grapharg"] for node in origin.inputs if "grapharg" in node.meta}
        known = {node: locations.location_of(each.example) for node, each in given.items() if _can_guard(each)}
        location = origin.location(known.get)
        if location in (None, ON_HOST):
            deciding = list(known)
        else:
            deciding = [] if location in origin.named else [node for node in known if known[node] == location][:1]
        for node in deciding:
            install_guard(AttrSource(given[node].source, _LOCATION).make_guard(GuardBuilder.CONSTANT_MATCH))
        return location

    def without_idle_move(self, tensor: Any, name: str, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
        """The other arguments of a move to the side that the tensor is on. Traced tensors have none, and get copied."""
        where = args[0] if args else kwargs.get("device")
        if name == "to" and where is not None and where.is_python_constant():
            target = self.sides.location_named(where.as_python_constant())
        elif name == "cpu" or (name == "cuda" and where is None):
            target, args = self.sides.location_named(name), ()
        else:
            return None
        if target is None or tensor.device is None or tensor.device.type != "cpu" or self.location_of(tensor) != target:
            return None
        return args[1:], {key: value for key, value in kwargs.items() if key not in ("device", "non_blocking")}

    def calling(self, call_function: Function) -> Function:
        def call(tracer: Any, function: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
            target = getattr(function, "fn", None) if hasattr(function, "fn") else getattr(function, "value", None)
            answers = ANSWERS.get(id(target))
            if (
                answers
                and not isinstance(target, MethodDescriptorType)
                and all(each.is_python_constant() for each in (*args, *kwargs.values()))
            ):
                answer = answers[self.sees_real_device(tracer)](
                    *(each.as_python_constant() for each in args),
                    **{name: each.as_python_constant() for name, each in kwargs.items()},
                )
                if ConstantVariable.is_literal(answer) or isinstance(answer, torch.device):
                    return tracer.push(VariableTracker.build(tracer, answer))
            if target is torch.device and self.redirect.runtime.translates and not self.sees_real_device(tracer):
                args, kwargs = self.naming_the_device(tracer, args, kwargs)
            if _needs_real_cuda(target):
                VariableTracker.build(tracer, graph_break).call_function(tracer, [], {})
            if target is isinstance and (verdict := self.is_of_legacy_type(*args)) is not None:
                return tracer.push(VariableTracker.build(tracer, verdict))
            # A wrapper goes into the graph like the function that it wraps.
            if isinstance(target, WrappedBuiltin) and isinstance(target, BuiltinFunctionType):
                function = TorchInGraphFunctionVariable(target, source=function.source)
            return call_function(tracer, function, args, kwargs)

        return call

    def naming_the_device(self, tracer: Any, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """Dynamo would call `torch.device(0)` from a frame of its own, and get the real device."""
        given = [*args, *kwargs.values()]
        if len(given) == 1 and given[0].is_python_constant() and type(given[0].as_python_constant()) is int:
            return [VariableTracker.build(tracer, self.redirect.written_for), *given], {}
        return args, kwargs

    def is_of_legacy_type(self, tensor: Any, wanted: Any) -> bool | None:
        """What `isinstance` gives, if our typed classes decide it. Dynamo itself answers the rest."""
        if not isinstance(tensor, TensorVariable) or not wanted.is_python_constant():
            return None
        types = wanted.as_python_constant()
        types = types if isinstance(types, tuple) else (types,)
        ours = [each for each in types if isinstance(each, TensorType)]
        holds = any(each.dtype == tensor.dtype for each in ours) and self.is_on_gpu(tensor)
        return holds if holds or len(ours) == len(types) > 0 else None

    def reading_module(self, read_attribute: Function) -> Function:
        def read(module: Any, tracer: Any, name: str) -> Any:
            if module.value is not torch.version or name != "cuda":
                return read_attribute(module, tracer, name)
            if self.sees_real_device(tracer):
                return VariableTracker.build(tracer, torch.version.cuda)
            is_cuda = self.redirect.written_for == "cuda"
            return VariableTracker.build(tracer, invented_version("CUDA", cuda_version()) if is_cuda else None)

        return read

    def reading(self, read_attribute: Function) -> Function:
        redirect = self.redirect
        on_gpu = {
            "device": redirect.locations.gpu,
            f"is_{redirect.written_for}": True,
            f"is_{redirect.real}": False,
        }

        def read(tensor: Any, tracer: Any, name: str) -> Any:
            if name not in on_gpu or tensor.device is None:
                return read_attribute(tensor, tracer, name)
            real = tensor.device if name == "device" else name == f"is_{tensor.device.type}"
            if name == "device" and redirect.backend.is_host and self.is_on_gpu(tensor):
                real = redirect.names.real  # as in eager code, its identity tells the GPU from the host
            return VariableTracker.build(tracer, on_gpu[name] if self.is_seen_on_gpu(tracer, tensor) else real)

        return read

    def calling_method(self, call_method: Function) -> Function:
        def call(tensor: Any, tracer: Any, name: str, args: Any, kwargs: Any) -> Any:
            build = VariableTracker.build
            wanted: Any = getattr(args[0], "value", None) if name == "type" and len(args) == 1 else None
            is_host_type = type(wanted) is type(torch.FloatTensor) and not (wanted.is_cuda or wanted.is_sparse)
            if isinstance(wanted, TensorType) or is_host_type:
                name, args = "to", [build(tracer, "cpu" if is_host_type else wanted.kind), build(tracer, wanted.dtype)]
            if self.redirect.backend.is_host and (rest := self.without_idle_move(tensor, name, args, kwargs)):
                if not any(rest):
                    return tensor
                has_dtype = bool(rest[0]) or "dtype" in rest[1]
                name, args, kwargs = "to", list(rest[0]) if has_dtype else [build(tracer, tensor.dtype)], rest[1]
            result = call_method(tensor, tracer, name, args, kwargs)
            if name not in ("get_device", "type") or args or kwargs or not self.is_seen_on_gpu(tracer, tensor):
                return result
            if name == "get_device":
                return build(tracer, self.redirect.locations.index)
            return build(tracer, written_for_type_name(self.redirect, result.as_python_constant()))

        return call
