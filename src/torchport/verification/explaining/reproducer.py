"""Writing a wrong call down as a script that needs only torch."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from typing import Any

import torch

from torchport.verification.checking import canonical_results, reference
from torchport.verification.checking.calls import Call, flatten
from torchport.verification.checking.comparison import Outcome
from torchport.verification.checking.cpu_versions import cpu_version_of
from torchport.verification.checking.verdicts import Problem
from torchport.verification.explaining import saved_arguments
from torchport.verification.explaining.saved_arguments import SavedArgument

MAX_REAL_ELEMENTS = 100_000


def has_room_for_values(sample: Call) -> bool:
    return sum(each.values.numel() for _, each in sample.leaves(SavedArgument)) <= MAX_REAL_ELEMENTS


def write(
    sample: Call, problem: Problem, device: torch.device, notes: list[str], earlier: dict[str, Any] | None
) -> str:
    """`earlier` holds the other scalars of a call to make first, for a bug that depends on history."""
    op = sample.op
    form = canonical_results.FORMS.get(op.family) if problem.kind in ("values", "non-finite") else None
    tensors = [each for _, each in sample.leaves(SavedArgument)]
    helpers: list[Callable[..., Any]] = [saved_arguments.made_up] * any(each.recipe for each in tensors)
    helpers += [saved_arguments.placed] * any(not _is_plain(each) for each in tensors)
    if form is not None:
        helpers += [*[canonical_results.picked] * ("picked" in form.__code__.co_names), form]
    given = "".join(f"        {name!r}: {_literal(value)},\n" for name, value in sample.arguments.items())
    name, _, overload = op.full_name.replace("::", ".").rpartition(".") if "." in op.full_name else ("", "", "")
    target = f"{name}.{overload}" if name else f"{op.full_name.replace('::', '.')}.default"
    lines = [
        *(f"# {' '.join(note.split())}" for note in notes),
        "from math import inf, nan\n\nimport torch\n",
        f"DEVICE = {device.type!r}\nop = torch.ops.{target}\n\n",
        *(f"{_source(helper)}\n\n" for helper in helpers),
        f"def arguments(device):\n    return {{\n{given}    }}\n\n",
    ]
    if earlier:
        changes = ", ".join(f"{name!r}: {_literal(value)}" for name, value in earlier.items())
        lines.append(f"op(**{{**arguments(DEVICE), {changes}}})  # an earlier call, on which the bug depends\n\n")
    return "\n".join([*lines, _assertion(sample, problem, form, earlier is not None), 'print("not reproduced")\n'])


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


def _assertion(sample: Call, problem: Problem, form: canonical_results.Form | None, needs_history: bool) -> str:
    if problem.kind == "missing-error":
        return _MUST_RAISE
    if sample.op.family == "multinomial" and "probability is zero" in problem.message:
        return _ONLY_POSSIBLE_CHOICES
    if sample.is_random and problem.kind in ("random", "unwritten"):
        return _observer(_result(sample, 0, None)) + _SAME_DISTRIBUTION
    if problem.kind in ("stray-write", "changed-argument"):
        name, index = _argument_at(sample, problem.place)
        steps = [f"given = arguments(DEVICE)\ntensor = given[{name!r}]{index}"]
        if needs_history and problem.kind == "stray-write" and not index:
            steps.append(_WRITE_BESIDE.format(name=name))
        steps.append(_WHOLE_STORAGE)
        view = "after.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())"
        if problem.kind == "stray-write":
            steps.append(f"{view}.copy_({view.replace('after', 'before')})  # the view itself may change")
        return "\n".join([*steps, "torch.testing.assert_close(after, before, rtol=0, atol=0, equal_nan=True)"])
    observer = _observer(_result(sample, problem.place, form))
    tolerance = f"rtol=0, atol={problem.allowance:.3g}, equal_nan=True"
    if cpu_version_of(sample.op) is None or sample.op.family in ("convolution", "native_batch_norm_backward"):
        where = "" if problem.element is None else f"[{tuple(problem.element)}]"
        return f'{observer}torch.testing.assert_close(observe(DEVICE){where}, observe("cpu"){where}, {tolerance})'
    if problem.element is None:
        attribute = "str(observe(DEVICE).dtype)" if problem.kind == "dtype" else "list(observe(DEVICE).shape)"
        return f"{observer}assert {attribute} == {problem.expected!r}"
    actual = f"complex(observe(DEVICE)[{tuple(problem.element)}])"
    expected = f"expected = complex({str(problem.expected[0])!r})  # from the CPU's equivalent of this op"
    return f"{observer}{expected}\ntorch.testing.assert_close({actual}, expected, {tolerance})"


def _argument_at(sample: Call, place: int, names: Any = None) -> tuple[str, str]:
    """The name of the n-th tensor argument, and the subscript that picks it out of a list."""
    found = []
    for name, value in sample.arguments.items():
        for index, leaf in enumerate(flatten(value)):
            if isinstance(leaf, SavedArgument) and (names is None or name in names):
                found.append((name, f"[{index}]" if isinstance(value, list | tuple) else ""))
    return found[place]


def _result(sample: Call, place: int, form: canonical_results.Form | None) -> list[str]:
    """Statements that make the call and return the thing that was wrong."""
    op = sample.op
    call = reference.for_host(sample.map(lambda _, argument: argument.values, SavedArgument))
    try:
        outcome = Outcome.on_host(call)
    except Exception:  # the CPU lacks this dtype
        outcome = Outcome.on_host(reference.in_float64(call))
    count = len(outcome.items(call, len(outcome.results), form is not None)) - len(outcome.written)
    if place >= count:
        name, index = _argument_at(sample, place - count, set(op.writes) - set(op.returned))
        return ["given = arguments(device)", "op(**given)", f"return given[{name!r}]{index}.cpu()"]
    steps = ["result = op(**arguments(device))"]
    if op.returns_one_tensor and form is None:
        return ["return op(**arguments(device)).cpu()"]
    steps += [
        "groups = result if isinstance(result, (tuple, list)) else [result]",
        "results = [each for group in groups for each in (group if isinstance(group, list) else [group])]",
    ]
    if form is None:
        return [*steps, f"return torch.as_tensor(results[{place}]).cpu()"]
    defaults = {name: value for name, value in op.defaults.items() if name not in sample.arguments}
    given = f'{{**{defaults!r}, **arguments("cpu")}}'
    return [*steps, f"return {form.__name__}({given}, [each.cpu() for each in results])[{place}]"]


def _observer(statements: list[str]) -> str:
    return "def observe(device):\n" + "".join(f"    {statement}\n" for statement in statements) + "\n\n"


_MUST_RAISE = """try:
    result = op(**arguments(DEVICE))
    torch.accelerator.synchronize()
except (IndexError, RuntimeError, ValueError):
    pass
else:
    raise AssertionError(f"the CPU rejects these arguments, but {DEVICE} gave {result}")"""

_WRITE_BESIDE = """# An earlier call, on which the bug may depend: other values, just before the view.
earlier = {{name: each + 1 if torch.is_tensor(each) or name == "value" else each for name, each in given.items()}}
earlier[{name!r}] = tensor.as_strided(tensor.shape, tensor.stride(), max(tensor.storage_offset() - tensor.numel(), 0))
op(**earlier)"""

_WHOLE_STORAGE = """storage = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)
before = storage.cpu().clone()
op(**given)
after = storage.cpu().clone()"""

_ONLY_POSSIBLE_CHOICES = """given = arguments(DEVICE)
count = given["num_samples"]
given["self"][..., :count], given["self"][..., count:] = 1, 0
for _ in range(min(1000, 1 + 2**26 // given["self"].numel())):  # the bug may be rare
    assert op(**given).max() < count, "it chose a category whose probability is zero\""""

_SAME_DISTRIBUTION = """repeats = 1 + 5000 // observe("cpu").numel()
drawn, expected = (torch.cat([observe(on).flatten().double() for _ in range(repeats)]) for on in (DEVICE, "cpu"))
for level in torch.linspace(0.05, 0.95, 19):
    edge = expected[:1_000_000].quantile(level.item())
    shares = (drawn <= edge).double().mean(), (expected <= edge).double().mean()
    assert abs(shares[0] - shares[1]) < 5 / len(drawn) ** 0.5, f"shares of draws up to {edge}: {shares}"
"""
