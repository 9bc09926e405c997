"""Kernels that mishandle strides or storage offsets."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.sim.kernels.attention import ATTENTION
from torchport.sim.kernels.efficient_attention import EFFICIENT_ATTENTION, is_training
from torchport.sim.rules import Call, rule

aten = torch.ops.aten
_ARITHMETIC = " ".join(f"{op}.Tensor {op}_.Tensor {op}.out" for op in ("add", "sub", "mul", "div"))


def _without_offset(tensor: Tensor) -> Tensor:
    return tensor.as_strided(tensor.shape, tensor.stride(), 0)


def _read_as_contiguous(tensor: Tensor) -> Tensor:
    """The memory from the tensor's first element on. It wraps round where a Mac would read past the buffer."""
    length = tensor.untyped_storage().nbytes() // tensor.element_size() - tensor.storage_offset()
    memory = tensor.as_strided([length], [1])
    if length < tensor.numel():
        memory = memory.repeat(tensor.numel() // length + 1)
    return memory[: tensor.numel()].view(tensor.shape)


def _lose_write_unless_contiguous(call: Call) -> Tensor:
    if call.self.is_contiguous():
        return call.proceed()
    call.proceed(self=call.self.contiguous())
    return call.self


addcdiv_noncontiguous = rule("addcdiv_")(_lose_write_unless_contiguous)
random_inplace_noncontiguous = rule(
    "normal_ uniform_ exponential_ bernoulli_.float bernoulli_.Tensor random_ random_.from random_.to"
)(_lose_write_unless_contiguous)


@rule("native_batch_norm_backward batch_norm_backward")
def batchnorm_backward_channels_last(call: Call) -> Any:
    grad_input, grad_weight, grad_bias = call.proceed()
    if call.input.dim() == 4 and not call.input.is_contiguous():
        for grad, reported_factor in ((grad_input, 5), (grad_weight, 1e7)):
            if grad is not None:
                grad.mul_(reported_factor)
    return grad_input, grad_weight, grad_bias


@rule("native_batch_norm _native_batch_norm_legit _native_batch_norm_legit.no_stats _batch_norm_with_update")
def batchnorm_sliced_input(call: Call) -> Any:
    return call.proceed(input=_without_offset(call.input))


@rule("clamp_")
def clamp_inplace_box_columns(call: Call) -> Tensor:
    """A column of one row counts as contiguous, so the kernel takes it for the start of the buffer."""
    column = call.self
    if column.numel() != 1 or column.storage_offset() == 0 or max(column.stride(), default=1) == 1:
        return call.proceed()
    _without_offset(column).copy_(call.proceed(self=column.clone()))
    return column


@rule(f"{_ARITHMETIC} div.Tensor_mode div_.Tensor_mode div.out_mode")
def cpu_scalar_view_offset(call: Call) -> Tensor:
    operands = {name: call.arguments[name] for name in ("self", "other")}
    misread = {
        name: _without_offset(operand)
        for name, operand in operands.items()
        if isinstance(operand, Tensor) and operand.storage_offset() and not call.is_on_device(operand)
    }
    return call.proceed(**misread)


@rule("linear")
def linear_noncontiguous_weight(call: Call) -> Tensor:
    return call.proceed() if call.weight.is_contiguous() else call.proceed(weight=_read_as_contiguous(call.weight))


@rule(f"{ATTENTION} {EFFICIENT_ATTENTION}")
def sdpa_permuted_qkv(call: Call) -> Any:
    if is_training(call) or call.query.dim() != 4 or call.query.size(0) < 2 or call.query.size(3) < 64:
        return call.proceed()
    operands = {name: call.arguments[name] for name in ("query", "key", "value")}
    misread = {
        name: _read_as_contiguous(operand)
        for name, operand in operands.items()
        if operand.dim() == 4 and not operand.is_contiguous() and operand.stride(1) < operand.stride(2)
    }
    return call.proceed(**misread)


@rule("where.self where.self_out", dtypes=[torch.int64])
def where_noncontiguous_condition(call: Call) -> Tensor:
    scalar, tensor = sorted((call.self, call.other), key=Tensor.dim)
    if call.condition.is_contiguous() or scalar.dim() > 0 or tensor.dim() == 0 or tensor.dtype != torch.int64:
        return call.proceed()
    return call.proceed(condition=_read_as_contiguous(call.condition))
