"""Writing a wrong call down as a script that needs only torch."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from typing import Any

import torch

from torchport.verification.checking.calls import Call
from torchport.verification.checking.residuals import in_double
from torchport.verification.checking.verdicts import Problem
from torchport.verification.explaining import saved_arguments
from torchport.verification.explaining.assertions import assertion, judging_function
from torchport.verification.explaining.saved_arguments import SavedArgument

MAX_REAL_ELEMENTS = 100_000


def has_room_for_values(sample: Call) -> bool:
    return sum(each.values.numel() for _, each in sample.leaves(SavedArgument)) <= MAX_REAL_ELEMENTS


def write(
    sample: Call, problem: Problem, device: torch.device, notes: list[str], earlier: dict[str, Any] | None
) -> str:
    """`earlier` holds the other scalars of a call to make first, for a bug that depends on history."""
    op = sample.op
    judge = judging_function(sample, problem)
    tensors = [each for _, each in sample.leaves(SavedArgument)]
    helpers: list[Callable[..., Any]] = [saved_arguments.made_up] * any(each.recipe for each in tensors)
    helpers += [saved_arguments.placed] * any(not _is_plain(each) for each in tensors)
    helpers += _with_callees(judge) if judge else []
    helpers += [in_double] * (problem.kind == "residual")
    given = "".join(f"        {name!r}: {_literal(value)},\n" for name, value in sample.arguments.items())
    name, _, overload = op.full_name.replace("::", ".").rpartition(".") if "." in op.full_name else ("", "", "")
    target = f"{name}.{overload}" if name else f"{op.full_name.replace('::', '.')}.default"
    lines = [
        *(f"# {' '.join(note.split())}" for note in notes),
        "from math import inf, nan\n\nimport torch\n",
        f"DEVICE = {device.type!r}\nop = torch.ops.{target}\n\n",
        *(f"{_source(helper)}\n\n" for helper in dict.fromkeys(helpers)),
        f"def arguments(device):\n    return {{\n{given}    }}\n\n",
    ]
    if earlier:
        changes = ", ".join(f"{name!r}: {_literal(value)}" for name, value in earlier.items())
        lines.append(f"op(**{{**arguments(DEVICE), {changes}}})  # an earlier call, on which the bug depends\n\n")
    return "\n".join([*lines, assertion(sample, problem, earlier is not None), 'print("not reproduced")\n'])


def _with_callees(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """It, and the functions of its module that it needs."""
    names = {node.id for node in ast.walk(ast.parse(inspect.getsource(function))) if isinstance(node, ast.Name)}
    names -= set(function.__code__.co_varnames)
    found = [function.__globals__.get(name) for name in sorted(names - {function.__name__})]
    callees = [each for each in found if inspect.isfunction(each)]
    return [*(helper for each in callees for helper in _with_callees(each)), function]


def _source(function: Callable[..., Any]) -> str:
    definition: Any = ast.parse(inspect.getsource(function)).body[0]
    definition.returns = None
    for argument in definition.args.args:
        argument.annotation = None
    return ast.unparse(definition)


def _is_plain(argument: SavedArgument) -> bool:
    return argument.is_contiguous and not argument.offset and not argument.tail


def _literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, torch.device):
        return '"cpu"' if value.type == "cpu" else "device"
    if isinstance(value, complex):
        return f"complex({value.real!r}, {value.imag!r})"
    if not isinstance(value, SavedArgument):
        return repr(value)
    shape, dtype, device = list(value.values.shape), value.values.dtype, _literal(value.device)
    if value.recipe is None:
        values = f"torch.tensor({_literal(value.values.flatten().tolist())}, dtype={dtype}).reshape({shape})"
    else:
        values = f"made_up({shape}, {dtype}, {', '.join(map(repr, value.recipe))})"
    values += ".conj().resolve_conj()" * value.is_conj
    layout = f"stride={list(value.stride)}, offset={value.offset}, tail={value.tail}"
    text = f"{values}.to({device})" if _is_plain(value) else f"placed({values}, {layout}, device={device})"
    return text + ".conj()" * value.is_conj
