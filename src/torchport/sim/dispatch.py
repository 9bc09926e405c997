"""Keeping the dispatcher's registrations for mps equal to a profile's."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING

import torch

from torchport.core.internals.mps_bindings import private
from torchport.sim.kernels.detours import install_detours
from torchport.sim.library import EVERY_DTYPE, PYTHON_KERNELS, Policy, dtype_mask
from torchport.sim.profile import Profile
from torchport.sim.rules import Chain, Rule

if TYPE_CHECKING:
    from torchport.sim.simulator import Simulator

# A Mac handles these inside code that other builds leave out, so its list of ops does not show them.
_UNLISTED = {"copy_", "_slow_conv2d_forward"}
_COPIES = {"copy_", "_copy_from"}
_SPARSE_METADATA = {"_indices", "_values", "indices", "values", "_nnz", "sparse_dim", "dense_dim", "is_coalesced"}


def registered_for(key: str) -> set[str]:
    return {name[6:] for name in private.registered_for(key) if name.startswith("aten::")}


class Dispatch:
    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator
        self.python = torch.library.Library("aten", "IMPL")
        install_detours(simulator, self.python)
        self._taken = registered_for("MPS")  # by the native essentials, the detours, and torch's own Python code
        table = simulator.table
        self._existing = {*table.native, *table.missing, *_UNLISTED, "linalg_svd", "linalg_svd.U"}
        self._policies: dict[tuple[str, bool], Policy] = {}
        self._registrations: dict[tuple[str, bool], ctypes.c_void_p] = {}
        self._chains: dict[str, Chain] = {}

    def apply(self, profile: Profile, rules: list[Rule]) -> None:
        """Register what the profile has and no more. A kernel that stays is not touched, nor any override of it."""
        dense = ((profile.native | profile.cpu_fallback | _UNLISTED) & self._existing) - self._taken
        wanted = {(name, False) for name in dense} | {(name, True) for name in profile.sparse_native}
        for key in self._registrations.keys() - wanted:
            self.simulator.native.sim_unregister(self._registrations.pop(key))
        metadata_only = set(self.simulator.table.metadata_only)
        for name, is_sparse in sorted(wanted):
            if (name, is_sparse) not in self._registrations:
                self.register(name, is_sparse)
            policy = self._policies[name, is_sparse]
            policy.in_python_for_dtypes = 0
            policy.copies = name in _COPIES
            policy.warns = not is_sparse and name in profile.cpu_fallback
            policy.in_place_of_host = name in (_SPARSE_METADATA if is_sparse else metadata_only)
        self._attach([rule for rule in rules if rule.applies(profile)], dense - profile.cpu_fallback)

    def register(self, name: str, is_sparse: bool = False) -> None:
        policy = self._policies.setdefault((name, is_sparse), Policy())
        registration = ctypes.c_void_p()
        self.simulator.native.sim_register(f"aten::{name}".encode(), is_sparse, policy, registration)
        self._registrations[name, is_sparse] = registration

    def _attach(self, rules: list[Rule], native: set[str]) -> None:
        for chain in self._chains.values():
            chain.rules = []
        for rule in rules:
            for name in native.intersection(rule.ops):
                if name not in self._chains:
                    self._chains[name] = Chain(self.simulator, name)
                    self.python.impl(name, self._chains[name], PYTHON_KERNELS)
                self._chains[name].rules.append(rule)
                self._policies[name, False].in_python_for_dtypes |= dtype_mask(*rule.dtypes) or EVERY_DTYPE
