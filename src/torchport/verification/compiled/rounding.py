"""Running a graph as another healthy implementation might: each op's result is moved by about its rounding error.

A compiler fuses, reorders and keeps intermediate values in float32. The spread of such runs shows how much that can
matter in this graph for these inputs, through cancellation, thresholds and ties too.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.compat.private_names import OpOverload
from torchport.compat.schemas import map_tensors, tensors_in
from torchport.verification.checking.calls import HALVES, Call, accelerator_of, op_of
from torchport.verification.checking.check import is_subclass
from torchport.verification.checking.tolerance import TF32_STEP, may_use_tf32
from torchport.verification.compiled.side_runs import Noise
from torchport.verification.watching.inside import Inside
from torchport.verification.watching.mode import Mode

SINGLE_STEPS = 128  # in float32 and float64, where a long sum or a fast function errs by many; halves are moved by one
ACCUMULATING_FACTOR = 8
# In half precision, a GPU may round after each term.
_ACCUMULATING = ("index_add", "scatter_add", "scatter_reduce", "index_put", "_index_put_impl", "cumsum", "cumprod")
_BREAKING_TIES = ("sort", "topk", "kthvalue", "median", "mode")
_SUBNORMAL_HALF = 2.0**-24


def _with_valid_indices(call: Call) -> Call:
    """An index that is computed from moved values can leave its range, as 0.99999 * n does when it becomes n."""
    family, source = call.op.family, call.get("self")
    if call.op.namespace != "aten":
        return call
    if family in ("embedding", "embedding_dense_backward"):
        count = call.get("num_weights") or len(call.get("weight"))
        return call.replace(indices=call.get("indices").clamp(0, count - 1))
    if family in ("take", "put"):
        return call.replace(index=call.get("index").clamp(-source.numel(), source.numel() - 1))
    if isinstance(index := call.get("index"), Tensor) and "dim" in call.op.defaults and source is not None:
        count = source.shape[call.get("dim")] if source.dim() else 1
        return call.replace(index=index.clamp(-count if family == "index_fill" else 0, count - 1))
    if family in ("index", "index_put", "_index_put_impl"):
        indices, dim = [], 0
        for each in call.get("indices"):
            is_mask = each is not None and each.dtype in (torch.bool, torch.uint8)
            indices.append(each if each is None or is_mask else each.clamp(-source.shape[dim], source.shape[dim] - 1))
            dim += each.dim() if is_mask else 1
        return call.replace(indices=indices)
    if family.startswith("nll_loss"):
        target, count = call.get("target"), source.shape[min(source.dim() - 1, 1)]
        return call.replace(target=target.where(target == call.get("ignore_index"), target.clamp(0, count - 1)))
    return call


class Rounder:
    """For one run. In some, all elements of a tensor move together, as equal values do when they are rounded."""

    def __init__(self, noise: Noise, number: int) -> None:
        self.mode = Mode(self._dispatch)
        self._inside = Inside(self.mode)
        self._noise, self._moves_together, self._is_other_way = noise, number % 3 == 2, number % 2 == 1
        self.overflows = False  # in float16, where a compiler's float32 would not

    def _dispatch(self, overload: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        device = accelerator_of(args, kwargs)
        if not isinstance(overload, OpOverload):
            result = self._inside.of_higher_order(overload, device, args, kwargs)
            is_tf32 = device is not None and "attention" in overload.name() and may_use_tf32("mm", device)
            return map_tensors(lambda each: self.move(each.clone(), TF32_STEP * is_tf32), result)
        call = Call.bind(op := op_of(overload), args, kwargs)
        if op.is_composite and not types:  # inference mode hands it over whole
            return self.mode.look_inside(op, device.type if device else "cpu", args, kwargs)
        if op.family == "_assert_async":  # like an index out of range, it would end the program on CUDA
            return None
        call = _with_valid_indices(call)
        accumulates = op.family in _ACCUMULATING or ("backward" in op.family and "upsample" in op.family)
        result = self._run(call, accumulates)
        if "empty" in op.family and not op.has_values:  # what is never written may hold anything
            return result.fill_(torch.nan if result.is_floating_point() else self._is_other_way)
        if not op.has_values or call.is_random or (op.is_exact and op.family not in ("_to_copy", "copy")):
            return result
        if op.namespace != "aten" and not op.returned:  # it may hand out a tensor that it keeps
            result = map_tensors(Tensor.clone, result)
        made = [*tensors_in(result)][: op.shared_results] + [call.get(n) for n in op.writes if n not in op.returned]
        least = TF32_STEP if device is not None and may_use_tf32(op.family, device) else 0.0
        for tensor in tensors_in(made):
            if tensor.dtype == torch.float16 and not self.overflows and bool(tensor.isinf().any()):
                self.overflows = all(bool(each.isfinite().all()) for _, each in call.leaves() if each is not tensor)
            self.move(tensor, least, ACCUMULATING_FACTOR if accumulates else 1)
        return result

    def _run(self, call: Call, accumulates: bool) -> Any:
        op, first = call.op, next((tensor for _, tensor in call.leaves()), None)
        if not self._is_other_way or first is None or op.outs:
            return call.run()
        if accumulates and first.dtype in HALVES:
            result = call.map(lambda _, each: each.float() if each.dtype == first.dtype else each).run()
            return first.copy_(result) if op.writes else result.to(call.get("dtype") or first.dtype)
        if op.family in _BREAKING_TIES and "dim" in op.defaults and first.dim() and not call.get("stable"):
            values, indices = call.replace(self=first.flip(call.get("dim"))).run()
            return values, first.shape[call.get("dim")] - 1 - indices
        return call.run()

    def move(self, tensor: Tensor, least_step: float = 0.0, factor: int = 1) -> Tensor:
        is_plain = tensor.layout == torch.strided and not is_subclass(tensor) and 0 not in tensor.stride()
        if tensor.is_complex() and is_plain and not tensor.is_conj():
            self.move(torch.view_as_real(tensor), least_step, factor)
        if not tensor.is_floating_point() or not is_plain or not tensor.numel():
            return tensor
        limits, wide = torch.finfo(tensor.dtype), tensor if tensor.element_size() > 2 else tensor.float()
        step = max(limits.eps * (SINGLE_STEPS if tensor.element_size() > 2 else 1), least_step) * factor
        noise = self._noise.like(tensor.new_empty(()) if self._moves_together else tensor)
        moved = wide * (1 + step * noise.to(wide.dtype))
        if tensor.dtype == torch.float16:
            moved += noise * _SUBNORMAL_HALF * (wide.sign() + (wide == 0) * noise.sign())
        is_ordinary = wide.abs() < limits.max / 2  # a mask stays a mask
        # No value passes the next integer above the largest, so that a probability or an index stays valid.
        bound = torch.where(is_ordinary, wide.abs(), 0).amax().ceil()
        return tensor.copy_(torch.where(is_ordinary, moved.clamp(-bound, bound), wide))
