"""A Mac compiles a graph for each op and shape, and keeps it. From torch 2.13 on, `empty_cache` drops them.

The graphs are in the process's heap, which none of torch's counters shows (pytorch/pytorch#181213).
"""

from __future__ import annotations

from typing import Any

import torch

from torchport.compat.patching import Function, wrap
from torchport.core.ledger import Ledger
from torchport.sim.machine import Machine
from torchport.sim.profile import Profile
from torchport.sim.rules import Call, rule

GRAPH_BYTES = 55 << 10  # as measured in https://github.com/pyg-team/pytorch_geometric/pull/10689
_MOST_GRAPHS = 4096  # a Mac has no such limit; it protects this machine


def _keep_a_graph(call: Call) -> Any:
    graphs = call.chain.machine.graphs
    key = call.chain.name, *((each.dtype, each.shape) for each in call.arguments.values() if torch.is_tensor(each))
    if key not in graphs and len(graphs) < _MOST_GRAPHS:
        graphs[key] = b"\1" * GRAPH_BYTES
    return call.proceed()


def _is_on(profile: Profile) -> bool:
    return "shape-memory" in profile.hazards


# A sample of the ops that call `runMPSGraph` in the wheels.
graphs_in_every_release = rule("_mps_convolution bmm bmm.out", when=_is_on)(_keep_a_graph)
graphs_of_extremes = rule("max min", when=lambda profile: _is_on(profile) and profile.torch <= (2, 13))(_keep_a_graph)
graphs_of_linear = rule(
    "linear", when=lambda profile: _is_on(profile) and (profile.macos < (15, 0) or profile.torch < (2, 8))
)(_keep_a_graph)


def install(machine: Machine) -> None:
    def dropping_graphs(original: Function) -> Function:
        def empty_cache() -> None:
            original()
            if machine.profile.torch >= (2, 13):
                machine.graphs.clear()

        return empty_cache

    wrap(Ledger(), torch.mps, "empty_cache", dropping_graphs)
