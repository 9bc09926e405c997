"""On the CPU target: which side each value of a compiled graph is on.

A backend sees one device, so it drops the difference. Dynamo's graph still has the calls that name a side.
"""

from __future__ import annotations

import contextlib
import functools
import re
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from torchport.compat.patching import Function
from torchport.compat.private_attributes import torch_default_device
from torchport.compat.schemas import tensors_in
from torchport.gpus.locations import ON_HOST, Location, storage_of
from torchport.redirect.context import Redirect

_DRAWS = re.compile(r"rand|dropout|^(log_)?normal|uniform|bernoulli|multinomial|poisson|exponential|gumbel|rrelu")

# Their results are where their first argument is, wherever the others are.
_FOLLOWS_FIRST = re.compile(r"[^_]_$|_as$|_like$|^new_")


class Origin(NamedTuple):
    """A value is on a GPU if any of its sources is, and on the host if all are."""

    named: frozenset[Location]  # by factories and moves; None stands for a source that cannot be followed
    inputs: frozenset[Node]

    def location(self, of_input: Callable[[Node], Location]) -> Location:
        return _joined([*self.named, *map(of_input, self.inputs)])


def _joined(locations: Iterable[Location]) -> Location:
    found = set(locations)
    highest = max((each for each in found if each is not None), default=None)
    return None if highest == ON_HOST and None in found else highest


def _at(location: Location) -> Origin:
    return Origin(frozenset((location,)), frozenset())


def _holds_tensors(node: Node) -> bool:
    return "example_value" not in node.meta or any(True for _ in tensors_in(node.meta["example_value"]))


def _name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _is_among(result: torch.Tensor, inputs: Iterable[object]) -> bool:
    """Marking a view of an input would move the input."""
    storage = storage_of(result)
    return storage is not None and any(storage is storage_of(each) for each in tensors_in(tuple(inputs)))


class _Plan(NamedTuple):
    runs_on: Location
    outputs: list[Location]
    draws_elsewhere: bool
    host_inputs: list[int]


class Sides:
    def __init__(self, redirect: Redirect) -> None:
        self._redirect, self._locations = redirect, redirect.locations
        self._origins: weakref.WeakKeyDictionary[Node, Origin] = weakref.WeakKeyDictionary()

    def location_named(self, spec: object) -> Location:
        if (index := self._redirect.names.gpu_named(spec)) is not None:
            return index
        if self._redirect.names.is_real(spec):
            return self._locations.index
        return ON_HOST if str(spec).partition(":")[0] == "cpu" else None

    def origin_of(self, node: Node) -> Origin:
        waiting = [node]
        while waiting:
            if unknown := [each for each in waiting[-1].all_input_nodes if each not in self._origins]:
                waiting += unknown
            elif (ready := waiting.pop()) not in self._origins:
                self._origins[ready] = self._derive(ready)
        return self._origins[node]

    def _derive(self, node: Node) -> Origin:
        if node.op == "placeholder":
            return Origin(frozenset(), frozenset((node,)))
        method, device = node.target if node.op == "call_method" else None, node.kwargs.get("device")
        if method in ("cpu", "cuda"):
            device = method if method == "cpu" or len(node.args) < 2 else node.args[1]
        elif method in ("to", "type_as") and len(node.args) > 1 and not isinstance(node.args[1], torch.dtype):
            device = node.args[1]
        if isinstance(device, Node):
            return self._origins[device] if _holds_tensors(device) else _at(None)
        if device is not None:
            return _at(self.location_named(device))
        sources = [self._origins[each] for each in node.all_input_nodes if _holds_tensors(each)]
        if _FOLLOWS_FIRST.search(_name_of(node)):
            sources = sources[:1]
        if not sources:
            return _at(ON_HOST if node.op == "call_function" and torch_default_device() is None else None)
        named, inputs = zip(*sources, strict=True)
        return sources[0] if len(sources) == 1 else Origin(frozenset().union(*named), frozenset().union(*inputs))

    def compiling(self, call_backend: Function) -> Function:
        def compile_with_sides(output_graph: Any, module: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
            plan = self._planner(module.graph)  # first, because a backend may edit the graph
            self._origins.clear()
            return self._marking(call_backend(output_graph, module, *args, **kwargs), module, plan)

        return compile_with_sides

    def _planner(self, graph: torch.fx.Graph) -> Callable[[tuple[Location, ...]], _Plan]:
        """No guard tells the inputs' sides apart, so there is a plan for each way in which they come."""
        places = {node: place for place, node in enumerate(graph.find_nodes(op="placeholder", sort=True))}
        tensors = [place for node, place in places.items() if _holds_tensors(node)]
        results = graph.output_node().args[0]
        outputs = [self.origin_of(each) if isinstance(each, Node) else _at(None) for each in results]  # type: ignore[union-attr]
        calls = (node for node in graph.nodes if node.op.startswith("call_"))
        draws = {self.origin_of(node) for node in calls if _DRAWS.search(_name_of(node))}
        inputs = len(places)

        @functools.cache
        def plan(given: tuple[Location, ...]) -> _Plan:
            if len(given) != inputs:
                return _Plan(None, [], False, [])
            ends, drawn = (
                [each.location(lambda node: given[places[node]]) for each in kind] for kind in (outputs, draws)
            )
            runs_on = _joined([given[place] for place in tensors] or drawn)
            uses_gpu = _joined([runs_on, *ends]) not in (None, ON_HOST)
            host_inputs = [place for place in tensors if uses_gpu and given[place] == ON_HOST]
            return _Plan(runs_on, ends, runs_on is not None and bool(set(drawn) - {runs_on, None}), host_inputs)

        return plan

    def _marking(self, compiled: Function, module: torch.fx.GraphModule, planner: Function) -> Function:
        locations, tracker = self._locations, self._locations.tracker
        if tracker is None:
            return compiled
        row = self._redirect.events.substitution(
            "a compiled graph that draws or differentiates on both sides", "op by op", "slower", "inductor-fallback"
        )

        def run(*inputs: Any) -> Any:
            plan = planner(tuple(map(tracker.location_of, inputs)))
            if plan.draws_elsewhere or any(inputs[place].requires_grad for place in plan.host_inputs):
                row.hit()
                return torch.fx.Interpreter(module).run(*inputs)  # generated code would lose the devices' identities
            # A factory has no input to tell its random stream.
            with contextlib.nullcontext() if plan.runs_on is None else tracker.assuming(plan.runs_on):
                results = compiled(*inputs)
            for result, location in zip(results or (), plan.outputs, strict=False):
                if location not in (None, found := tracker.location_of(result)) and (
                    found is None or not _is_among(result, inputs)
                ):
                    locations.mark(result, location)
            return results

        return run
