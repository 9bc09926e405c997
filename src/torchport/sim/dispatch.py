"""Keeping the dispatcher's registrations for mps equal to a profile's."""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any

import torch

from torchport.compat.private_names import (
    _destroy,
    _dispatch_get_registrations_for_dispatch_key,
    _dispatch_has_kernel_for_dispatch_key,
    current,
)
from torchport.core.errors import MissingInternalError
from torchport.core.imports import on_import
from torchport.core.ledger import Ledger
from torchport.sim.kernels.detours import install_detours
from torchport.sim.library import EVERY_DTYPE, PYTHON_KERNELS, Policy, dtype_mask
from torchport.sim.machine import Machine
from torchport.sim.profile import Profile
from torchport.sim.rules import Chain, Rule
from torchport.sim.tables import Table

# A Mac handles these inside code that other builds leave out, so its list of ops does not show them.
_UNLISTED = {"copy_", "_slow_conv2d_forward", "_validate_sparse_coo_tensor_args"}
# Where these are not made of differentiable ops, they look up a kernel in a table that has mps only on a Mac.
_SELF_DISPATCHING = ("ldexp.Tensor", "ldexp_", "ldexp.out")
_COPIES = {"copy_", "copy_sparse_to_sparse_"}
_SPARSE_METADATA = {"_indices", "_values", "indices", "values", "_nnz", "sparse_dim", "dense_dim", "is_coalesced"}
_ROI = ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")
_TORCHVISION = ("nms", "deform_conv2d", *_ROI, *(f"_{name}_backward" for name in _ROI))  # in its macOS wheel


def registered_for(key: str) -> set[str]:
    return {name[6:] for name in _dispatch_get_registrations_for_dispatch_key(key) if name.startswith("aten::")}


class _PythonLuSolve:
    """torch 2.10 to 2.13 register this kernel for mps from Python, on every system. Earlier releases lack the op."""

    def __init__(self) -> None:
        self._library: Any = None
        self._kernel: Any = None
        with contextlib.suppress(MissingInternalError):
            self._library, self._kernel = current("mps_lib"), current("linalg_lu_solve_out_mps")

    def keep_if(self, is_wanted: bool) -> None:
        if not is_wanted and self._library is not None:
            _destroy(self._library)
            self._library = None
        elif is_wanted and self._library is None and self._kernel is not None:
            self._library = torch.library.Library("aten", "IMPL", "MPS")
            self._library.impl("linalg_lu_solve.out", self._kernel)


class Dispatch:
    def __init__(self, machine: Machine, table: Table) -> None:
        self.machine, self._table = machine, table
        self.python = torch.library.Library("aten", "IMPL")
        install_detours(machine, self.python)
        self._taken = registered_for("MPS")  # by the native essentials, the detours, and torch's own Python code
        self._lu_solve = _PythonLuSolve()
        self._existing = {*table.native, *table.missing}
        self._unlisted = _UNLISTED.union(
            name
            for name in _SELF_DISPATCHING
            if _dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "CompositeExplicitAutograd")
        )
        self._policies: dict[tuple[str, bool], Policy] = {}
        self._registrations: dict[tuple[str, bool], ctypes.c_void_p] = {}
        self._chains: dict[str, Chain] = {}
        on_import(Ledger(), "torchvision", self._add_torchvision)

    def apply(self, profile: Profile, rules: list[Rule]) -> None:
        """Register what the profile has and no more. A kernel that stays is not touched, nor any override of it."""
        dense = (profile.native & self._existing | profile.cpu_fallback | self._unlisted) - self._taken
        wanted = {(name, False) for name in dense} | {(name, True) for name in profile.sparse_native}
        for key in self._registrations.keys() - wanted:
            self.machine.native.sim_unregister(self._registrations.pop(key))
        self._lu_solve.keep_if(profile.torch >= (2, 10))
        metadata_only = set(self._table.metadata_only)
        for name, is_sparse in sorted(wanted):
            if (name, is_sparse) not in self._registrations:
                self._register(name, is_sparse)
            policy = self._policies[name, is_sparse]
            policy.in_python_for_dtypes = 0
            policy.copies = name in _COPIES
            policy.warns = not is_sparse and name in profile.cpu_fallback
            policy.in_place_of_host = name in (_SPARSE_METADATA if is_sparse else metadata_only)
        self._attach([rule for rule in rules if rule.applies(profile)], dense - profile.cpu_fallback)

    def _add_torchvision(self, _: object) -> None:
        for name in _TORCHVISION:
            if hasattr(torch.ops.torchvision, name) and (f"torchvision::{name}", False) not in self._policies:
                policy = self._policies[f"torchvision::{name}", False] = Policy()
                self.machine.native.sim_register(f"torchvision::{name}".encode(), False, policy, ctypes.c_void_p())

    def _register(self, name: str, is_sparse: bool) -> None:
        policy = self._policies.setdefault((name, is_sparse), Policy())
        registration = ctypes.c_void_p()
        self.machine.native.sim_register(f"aten::{name}".encode(), is_sparse, policy, registration)
        self._registrations[name, is_sparse] = registration

    def _attach(self, rules: list[Rule], native: set[str]) -> None:
        for chain in self._chains.values():
            chain.rules = []
        for rule in rules:
            for name in native.intersection(rule.ops):
                if name not in self._chains:
                    self._chains[name] = Chain(self.machine, name)
                    self.python.impl(name, self._chains[name], PYTHON_KERNELS)
                self._chains[name].rules.append(rule)
                self._policies[name, False].in_python_for_dtypes |= dtype_mask(*rule.dtypes) or EVERY_DTYPE
