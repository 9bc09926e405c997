"""The LSTM ops that only mps has. As on a Mac, the backward pass needs the forward pass's three extra results."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchport.sim.kernels.others import keep_mask
from torchport.sim.rules import Call, rule

aten = torch.ops.aten


def _sequence_first(call: Call, tensor: Tensor) -> Tensor:
    return tensor.transpose(0, 1) if call.batch_first else tensor


def _parameters(call: Call, cell: int) -> list[Tensor]:
    """A cell is one direction of one layer."""
    count = 4 if call.has_biases else 2
    return [parameter.float() for parameter in call.params[cell * count : (cell + 1) * count]]


def _in_own_order(sequence: Tensor, direction: int) -> Tensor:
    return sequence.flip(0) if direction else sequence


def _drops(call: Call) -> bool:
    return call.train and call.dropout > 0


def _dropout_scale(call: Call) -> float:
    return 1 / (1 - call.dropout) if call.dropout < 1 else 0.0


def _run_cell(steps: Tensor, hidden: Tensor, state: Tensor, parameters: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The outputs, the gates after their activations, and the cell states, for each step."""
    input_weight, hidden_weight, *biases = parameters
    gates = aten.linear(steps, input_weight, biases[0] + biases[1] if biases else None).contiguous()
    outputs, states = [], []
    for step in gates.unbind():
        enter, forget, candidate, leave = step.addmm_(hidden, hidden_weight.t()).chunk(4, 1)
        state = forget.sigmoid_() * state + enter.sigmoid_() * candidate.tanh_()
        hidden = leave.sigmoid_() * state.tanh()
        outputs.append(hidden)
        states.append(state)
    return aten.stack(outputs), gates, aten.stack(states)


@rule("_lstm_mps")
def lstm(call: Call) -> tuple[Tensor, ...]:
    directions = 1 + call.bidirectional
    sequence = _sequence_first(call, call.input).float()
    if sequence.size(0) == 0:
        raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
    cells, between_layers = [], []
    for layer in range(call.num_layers):
        if layer and _drops(call):
            sequence = sequence * keep_mask(sequence, call.dropout) * _dropout_scale(call)
        if layer:
            between_layers.append(sequence)
        outputs = []
        for direction in range(directions):
            cell = layer * directions + direction
            hidden, state = (start[cell].float() for start in call.hx)
            cells.append(_run_cell(_in_own_order(sequence, direction), hidden, state, _parameters(call, cell)))
            outputs.append(_in_own_order(cells[-1][0], direction))
        sequence = aten.cat(outputs, 2)
    hiddens, gates, states = (aten.stack(part) for part in zip(*cells, strict=True))
    layer_outputs = aten.stack(between_layers) if between_layers else sequence.new_zeros(1)
    results = _sequence_first(call, sequence), hiddens[:, -1], states[:, -1], gates, states, layer_outputs
    return tuple(result.to(call.input.dtype, copy=True, memory_format=torch.contiguous_format) for result in results)


def _cell_backward(call: Call, cell: int, steps: Tensor, grad_outputs: Tensor) -> tuple[Any, ...]:
    """The gradients of the steps, the first hidden state, the first cell state and the parameters."""
    input_weight, hidden_weight, *biases = _parameters(call, cell)
    first_hidden, first_state = (start[cell].float() for start in call.hx)
    enter, forget, candidate, leave = call.z_state[cell].float().chunk(4, 2)
    states = call.cell_state_fwd[cell].float()
    squashed = states.tanh()
    earlier_hiddens = aten.cat([first_hidden[None], (leave * squashed)[:-1]])
    earlier_states = aten.cat([first_state[None], states[:-1]])
    grad_hidden, grad_state = (
        aten.zeros_like(first_state) if grad is None else grad[cell].float() for grad in (call.grad_hy, call.grad_cy)
    )
    slopes = [
        candidate * enter * (1 - enter),
        earlier_states * forget * (1 - forget),
        enter * (1 - candidate * candidate),
        squashed * leave * (1 - leave),
    ]
    grad_gates, state_slope = aten.cat(slopes, 2), leave * (1 - squashed * squashed)
    for step in reversed(range(steps.size(0))):
        grad_hidden = grad_hidden + grad_outputs[step]
        grad_state = grad_state + grad_hidden * state_slope[step]
        grad_hidden = grad_gates[step].mul_(aten.cat([grad_state] * 3 + [grad_hidden], 1)) @ hidden_weight
        grad_state = grad_state * forget[step]
    flat = grad_gates.flatten(0, 1)
    grad_weights = [flat.t() @ steps.flatten(0, 1), flat.t() @ earlier_hiddens.flatten(0, 1)]
    return grad_gates @ input_weight, grad_hidden, grad_state, grad_weights + [flat.sum(0) for _ in biases]


@rule("lstm_mps_backward")
def lstm_backward(call: Call) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    directions, dtype = 1 + call.bidirectional, call.input.dtype
    sequence = _sequence_first(call, call.input).float()
    if call.grad_y is None:
        grad = sequence.new_zeros(*sequence.shape[:2], directions * call.hx[0].size(2))
    else:
        grad = _sequence_first(call, call.grad_y).float()
    cells: list[Any] = []
    for layer in reversed(range(call.num_layers)):
        steps = call.layersOutputs[layer - 1].float() if layer else sequence
        layer_cells = [
            _cell_backward(call, layer * directions + side, _in_own_order(steps, side), _in_own_order(part, side))
            for side, part in enumerate(grad.chunk(directions, 2))
        ]
        grad = aten.stack([_in_own_order(cell[0], side) for side, cell in enumerate(layer_cells)]).sum(0)
        if layer and _drops(call):
            grad = grad * (steps != 0) * _dropout_scale(call)
        cells = layer_cells + cells
    _, hiddens, states, parameters = zip(*cells, strict=True)
    return (
        _sequence_first(call, grad).to(dtype).contiguous(),
        [aten.stack(hiddens).to(dtype), aten.stack(states).to(dtype)],
        [grad.to(dtype) for group in parameters for grad in group],
    )
