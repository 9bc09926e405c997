"""How Python takes part in a kernel: as a limit, a bug, or the whole of an op that only mps has.

A rule gets host tensors that share the device tensors' memory, strides and offsets. Nothing that it calls is seen by
modes, autograd, autocast or the profiler. It should use `torch.ops` and plain methods, which nobody wraps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from torchport.compat import mps_bindings
from torchport.compat.private_attributes import schema_of
from torchport.sim.machine import Machine
from torchport.sim.profile import Profile


def find_op(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)


class Call:
    """One call of an op. Its arguments are attributes, by their names in the schema, with the defaults filled in."""

    def __init__(self, chain: Chain, depth: int, arguments: dict[str, Any], /) -> None:
        self.chain, self.depth, self.arguments = chain, depth, arguments

    def __getattr__(self, name: str) -> Any:
        try:
            return self.arguments[name]
        except KeyError:
            raise AttributeError(name) from None

    @property
    def profile(self) -> Profile:
        return self.chain.machine.profile

    @property
    def history(self) -> dict[Any, Any]:
        """What bugs remember between calls. It is emptied when the options change."""
        return self.chain.machine.history

    def is_on_device(self, tensor: torch.Tensor) -> bool:
        return self.chain.machine.native.sim_is_on_device(mps_bindings.address(tensor))

    def proceed(self, /, **changes: Any) -> Any:
        """The result of the remaining rules and then the CPU's kernel, with some arguments changed."""
        return self.chain.run(self.depth + 1, {**self.arguments, **changes})


class Rule(NamedTuple):
    function: Callable[[Call], Any]
    ops: Sequence[str]
    dtypes: Sequence[torch.dtype]  # if any, calls without one of these may skip Python
    applies: Callable[[Profile], bool]


def rule(
    ops: str, *, dtypes: Sequence[torch.dtype] = (), when: Callable[[Profile], bool] = lambda profile: True
) -> Callable[[Callable[[Call], Any]], Rule]:
    """Make a function a rule for some overloads, separated by spaces."""
    return lambda function: Rule(function, ops.split(), dtypes, when)


def rules_in(*modules: Any) -> list[Rule]:
    return [value for module in modules for value in vars(module).values() if isinstance(value, Rule)]


class Chain:
    """The Python kernel of one op: its current rules, outermost first."""

    def __init__(self, machine: Machine, name: str) -> None:
        self.machine, self.name = machine, name
        self.rules: list[Rule] = []
        self._op: Any = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._op is None:
            op = find_op(self.name)
            parameters = schema_of(op).arguments
            self._defaults = {parameter.name: parameter.default_value for parameter in parameters}
            self._positional = [parameter.name for parameter in parameters if not parameter.kwarg_only]
            self._op = op
        return self.run(0, {**self._defaults, **dict(zip(self._positional, args, strict=False)), **kwargs})

    def run(self, depth: int, arguments: dict[str, Any]) -> Any:
        if depth < len(self.rules):
            return self.rules[depth].function(Call(self, depth, arguments))
        keywords = dict(arguments)
        return self._op(*[keywords.pop(name) for name in self._positional], **keywords)
