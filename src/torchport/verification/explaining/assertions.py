"""The end of a reproducer: statements that make the call, and fail if the device is wrong in the way that was found."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchport.verification.checking import canonical_results, reference
from torchport.verification.checking.calls import Call, flatten
from torchport.verification.checking.comparison import Outcome
from torchport.verification.checking.cpu_versions import cpu_version_of
from torchport.verification.checking.residuals import EQUATIONS
from torchport.verification.checking.verdicts import Problem
from torchport.verification.explaining.saved_arguments import SavedArgument


def judging_function(sample: Call, problem: Problem) -> Callable[..., Any] | None:
    """The function that the assertion passes the results through."""
    if problem.kind == "residual":
        return EQUATIONS[sample.op.family].residuals
    has_form = problem.kind in ("values", "non-finite", "tie-order", "bias", "imprecise", "small-values")
    return canonical_results.FORMS.get(sample.op.family) if has_form else None


def assertion(sample: Call, problem: Problem, needs_history: bool) -> str:
    form = judging_function(sample, problem)
    if problem.kind == "residual":
        return _residual(sample, problem)
    if problem.kind == "aliasing":
        return _MUST_STAY.format(name=problem.claim) if problem.claim else _MUST_SHARE if sample.op.is_view else _APART
    if problem.kind == "overwritten":
        return _observer(_result(sample, 0, None, "")) + _MUST_LAST.format(calls=problem.calls)
    if problem.kind == "missing-error":
        return _MUST_RAISE
    if sample.op.family == "multinomial" and "probability is zero" in problem.message:
        return _ONLY_POSSIBLE_CHOICES
    if sample.is_random and problem.kind in ("random", "unwritten"):
        place = int(sample.op.family == "native_dropout" and problem.claim in ("rows", "neighbours"))
        ending = _DRAWS.get(problem.claim, _SAME_DISTRIBUTION).replace("CALLS", str(3 * problem.calls))
        if sample.op.family == "multinomial" and not problem.claim:  # the weights that were chosen tell the most
            return _observer(['return arguments("cpu")["self"].gather(-1, op(**arguments(device)).cpu())']) + ending
        moved = ".cpu().flatten().double().diff().abs()" if problem.claim == "neighbours" else ".cpu()"
        return _observer(_result(sample, place, None, moved)) + ending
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


def _residual(sample: Call, problem: Problem) -> str:
    dtypes = [each.values.dtype for _, each in sample.leaves(SavedArgument)]
    eps = next(torch.finfo(each).eps for each in dtypes if reference.is_inexact(each))
    defaults = {name: value for name, value in sample.op.defaults.items() if name not in sample.arguments}
    function = EQUATIONS[sample.op.family].residuals.__name__
    return f"""result = op(**arguments(DEVICE))
results = [in_double(each.cpu()) for each in (result if isinstance(result, tuple) else [result])]
given = {{name: in_double(value) for name, value in {{**{defaults!r}, **arguments("cpu")}}.items()}}
residuals = {function}(given, results[:{sample.op.shared_results}], {eps!r})
residual = residuals[{problem.claim!r}][{tuple(problem.element or ())}]
assert residual <= {problem.allowance:.3g}, f"the relative residual is {{residual:.2g}}\""""


def _argument_at(sample: Call, place: int, names: Any = None) -> tuple[str, str]:
    """The name of the n-th tensor argument, and the subscript that picks it out of a list."""
    found = []
    for name, value in sample.arguments.items():
        for index, leaf in enumerate(flatten(value)):
            if isinstance(leaf, SavedArgument) and (names is None or name in names):
                found.append((name, f"[{index}]" if isinstance(value, list | tuple) else ""))
    return found[place]


def _result(sample: Call, place: int, form: canonical_results.Form | None, moved: str = ".cpu()") -> list[str]:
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
        return [f"return op(**arguments(device)){moved}"]
    steps += [
        "groups = result if isinstance(result, (tuple, list)) else [result]",
        "results = [each for group in groups for each in (group if isinstance(group, list) else [group])]",
    ]
    if form is None:
        return [*steps, f"return torch.as_tensor(results[{place}]){moved}"]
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

_SAME_DISTRIBUTION = """repeats = max(min(1 + 5000 // observe("cpu").numel(), 400), 4 * CALLS)
drawn, expected = (torch.cat([observe(on).flatten().double() for _ in range(repeats)]) for on in (DEVICE, "cpu"))
for level in torch.tensor([0.001, 0.01, *torch.linspace(0.05, 0.95, 19), 0.99, 0.999]):
    edge = expected[:1_000_000].quantile(level.item())
    shares = (drawn <= edge).double().mean(), (expected <= edge).double().mean()
    middle = sum(shares) / 2
    chance = 5 * (2 * middle * (1 - middle) / len(drawn)) ** 0.5
    assert abs(shares[0] - shares[1]) <= chance, f"shares of draws up to {edge}: {shares}"
"""

_FRESH_NOISE = """def different_draws(device):
    return len(torch.stack([observe(device).flatten().double() for _ in range(max(CALLS, 20))]).unique(dim=0))


assert different_draws(DEVICE) >= 0.9 * different_draws("cpu") - 1, "it draws the same noise again"
"""

_FRESH_ROWS = """def variety(values):
    flat = values.flatten().double()
    stretches = flat[: 2**18].unfold(0, min(64, len(flat) // 2), 1)
    rows = [values.double().unique(dim=dim).shape[dim] for dim in range(values.dim())]
    return torch.tensor([len(stretches.unique(dim=0)), *rows])


assert (variety(observe(DEVICE)) >= 0.9 * variety(observe("cpu"))).all(), "rows or stretches of the draw repeat"
"""

_SAME_SEED = """draws = []
for _ in range(2):
    torch.manual_seed(0)
    draws.append(observe(DEVICE))
assert torch.equal(*draws), "the same seed gave another draw"
"""
_DRAWS = {"calls": _FRESH_NOISE, "rows": _FRESH_ROWS, "seed": _SAME_SEED}

_APART = """given = arguments(DEVICE)
result = op(**given)
results, inputs = (
    [each for group in groups for each in (group if isinstance(group, list) else [group]) if torch.is_tensor(each)]
    for groups in (result if isinstance(result, tuple) else [result], given.values())
)
for tensor in results:
    assert all(step or size < 2 for size, step in zip(tensor.shape, tensor.stride())), "a result's elements overlap"
    others = [each for each in results if each is not tensor] + inputs
    assert len({id(each) for each in results}) == len(results), "two results are one tensor"
    for value in (0, 1):
        before = [each.cpu().clone() for each in others]
        tensor.fill_(value)
        after = [each.cpu() for each in others]
        torch.testing.assert_close(after, before, rtol=0, atol=0, equal_nan=True, msg="a result shares memory")"""

_MUST_SHARE = """given = arguments(DEVICE)
result = op(**given)
for view in result if isinstance(result, list) else [result]:
    assert view.untyped_storage().data_ptr() == next(iter(given.values())).untyped_storage().data_ptr(), "a copy\""""

_MUST_STAY = """given = arguments(DEVICE)
written = given[{name!r}] if isinstance(given[{name!r}], list) else [given[{name!r}]]
storages = [each.untyped_storage() for each in written]
op(**given)
for tensor, storage in zip(written, storages):
    assert tensor.untyped_storage().data_ptr() == storage.data_ptr(), "its views miss the write\""""

_MUST_LAST = """results = [observe(DEVICE).fill_(number + 2) for number in range({calls} + 1)]
for number, result in enumerate(results):
    assert (result.cpu() == torch.tensor(number + 2).to(result.dtype)).all(), "a later call overwrote a result"
"""
