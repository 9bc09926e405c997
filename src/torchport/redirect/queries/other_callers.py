"""Code of torch's own that asks for a device on the program's behalf, and so must get the program's answer."""

from __future__ import annotations

import sys
from typing import Any

import torch

from torchport.compat.patching import Function, per_caller, wrap
from torchport.compat.private_names import FakeTensor, place, tree_leaves
from torchport.core.callers import package_of
from torchport.gpus.locations import ON_HOST
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if not redirect.runtime.translates:
        return
    redirect.runtime.truthful.exclude(tree_leaves.__module__)  # `tree_map` only applies the program's function
    redirect.ledger.set(FakeTensor, "device", _fake_device(redirect))
    owner, name = place("_group_tensors_by_device_and_dtype")
    per_caller(redirect.runtime, [owner], **{name: _grouping(redirect, getattr(owner, name))})
    if redirect.backend.is_host or redirect.several is not None:
        wrap(redirect.ledger, *place("TensorLikePair._compare_attributes"), lambda check: _comparing(redirect, check))


def _shown_device(redirect: Redirect, tensor: torch.Tensor) -> torch.device:
    return redirect.locations.gpu_of(tensor) if redirect.locations.is_on_gpu(tensor) else tensor.device


def _fake_device(redirect: Redirect) -> property:
    original, runtime, locations = vars(FakeTensor)["device"], redirect.runtime, redirect.locations

    def device(self: torch.Tensor) -> torch.device:
        found, caller = original.__get__(self), sys._getframe(1)
        # Sharding sees CUDA on real tensors, but computes only shapes with fake ones.
        is_told_the_truth = runtime.sees_real_device(caller) or package_of(caller) == "torch"
        if is_told_the_truth or found.type != redirect.real or not locations.counts_as_gpu(self):
            return found
        if redirect.backend.is_host or (redirect.several is not None and redirect.several.are_in_use):
            redirect.events.substitution(
                "the device of a fake tensor", "the GPU in use", "differs", "unknown-location"
            ).hit_line()
        return locations.gpu

    return property(device, original.fset, doc=original.__doc__)


def _grouping(redirect: Redirect, group: Function) -> Function:
    def group_by_shown_device(tensorlistlist: Any, with_indices: bool = False) -> dict[Any, Any]:
        groups: dict[Any, Any] = {}
        for (_, dtype), (lists, indices) in group(tensorlistlist, True).items():
            for position, index in enumerate(indices):
                key = _shown_device(redirect, lists[0][position]), dtype
                own_lists, own_indices = groups.setdefault(key, ([[] for _ in lists], []))
                for own, tensors in zip(own_lists, lists, strict=True):
                    own.extend(tensors[position : position + 1])
                own_indices.extend([index] * with_indices)
        return groups

    return group_by_shown_device


def _comparing(redirect: Redirect, check: Function) -> Function:
    """`torch.testing.assert_close` checks the device, and sees the same real one."""

    def compare(pair: Any, actual: torch.Tensor, expected: torch.Tensor) -> None:
        check(pair, actual, expected)
        found = [redirect.locations.location_of(each) for each in (actual, expected)]
        if pair.check_device and None not in found and found[0] != found[1]:
            one, other = ("cpu" if each == ON_HOST else f"{redirect.written_for}:{each}" for each in found)
            fail = getattr(pair, place("Pair._fail")[1])
            fail(AssertionError, f"The values for attribute 'device' do not match: {one} != {other}.")

    return compare
