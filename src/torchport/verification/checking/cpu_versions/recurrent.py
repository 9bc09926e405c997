"""CPU versions of cuDNN's recurrent layers and of CUDA's fused cells."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.host import HOST
from torchport.verification.checking.calls import Call
from torchport.verification.checking.cpu_versions.gradients import gradients

aten = torch.ops.aten
_MODES = ("rnn_relu", "rnn_tanh", "lstm", "gru")


def _layer(call: Call, input: Tensor, hidden: Tensor, cell: Tensor | None, *weights: Tensor) -> Any:
    mode = _MODES[call.get("mode")]
    layer, state = getattr(aten, mode), [hidden, cell] if mode == "lstm" else hidden
    has_biases = call.get("weight_stride0") >= 4
    options = has_biases, call.get("num_layers"), 0.0, call.get("train"), call.get("bidirectional")
    if sizes := call.get("batch_sizes"):
        return layer.data(input, torch.tensor(sizes, device=HOST), state, weights, *options)
    return layer.input(input, state, weights, *options, call.get("batch_first"))


def _inputs(call: Call) -> list[Any]:
    return [call.get("input"), call.get("hx"), call.get("cx"), *call.get("weight")]


def layer_forward(call: Call) -> Any:
    return _layer(call, *_inputs(call))


def layer_backward(call: Call) -> Any:
    seeds = [call.get(name) for name in ("grad_output", "grad_hy", "grad_cy")]
    found = gradients(lambda *leaves: _layer(call, *leaves), _inputs(call), seeds)
    return *found[:3], found[3:] if call.get("output_mask")[3] else []


def _with_bias(call: Call, side: str) -> Tensor:
    gates, bias = call.get(f"{side}_gates"), call.get(f"{side}_bias")
    return gates if bias is None else gates + bias


def lstm_cell(call: Call) -> tuple[Tensor, Tensor]:
    admit, forget, candidate, emit = (_with_bias(call, "input") + _with_bias(call, "hidden")).chunk(4, 1)
    cell = forget.sigmoid() * call.get("cx") + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def lstm_cell_backward(call: Call) -> Any:
    admit, forget, candidate, emit = call.get("workspace").chunk(4, 1)  # the gates, after their activations
    squashed = call.get("cy").tanh()
    for_hidden, for_cell = (0 if call.get(name) is None else call.get(name) for name in ("grad_hy", "grad_cy"))
    for_cell = for_hidden * emit * (1 - squashed**2) + for_cell
    parts = (
        for_cell * candidate * admit * (1 - admit),
        for_cell * call.get("cx") * forget * (1 - forget),
        for_cell * admit * (1 - candidate**2),
        for_hidden * squashed * emit * (1 - emit),
    )
    for_gates = torch.cat(parts, 1)
    return for_gates, for_cell * forget, for_gates.sum(0) if call.get("has_bias") else None


def gru_cell(call: Call) -> tuple[Tensor]:
    given, kept = _with_bias(call, "input").chunk(3, 1), _with_bias(call, "hidden").chunk(3, 1)
    reset, update = (given[0] + kept[0]).sigmoid(), (given[1] + kept[1]).sigmoid()
    candidate = (given[2] + reset * kept[2]).tanh()
    return (candidate + update * (call.get("hx") - candidate),)


CPU_VERSIONS = {
    "aten::_cudnn_rnn": layer_forward,
    "aten::_cudnn_rnn_backward": layer_backward,
    "aten::_thnn_fused_lstm_cell": lstm_cell,
    "aten::_thnn_fused_lstm_cell_backward_impl": lstm_cell_backward,
    "aten::_thnn_fused_gru_cell": gru_cell,
}
