"""Finding, in any library, the lines that ask for CUDA only in order to choose a Triton or CuPy kernel.

Those lines see the real device, so the portable branch beside them runs. The rest of the module still sees CUDA: its
`assert x.is_cuda` holds, and a branch that picks a device is never changed.
This serves whisper's timing helpers (20230306 on) and every function shaped like them.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torchport.core.events import Events
from torchport.kernels.references import NOT_READ, Import, Source, Sources

_CUDA_DEVICE = re.compile(r"cuda(:\d*)?")
_PLACING_CALLS = ("cuda", "current_device", "device", "set_default_device", "set_default_tensor_type", "set_device")
_DEVICE_GUARD = "torch.cuda.device"  # Triton's launches are often inside one
_MAX_NAME_PARTS = 32  # `from a.b import a` in a itself makes a name longer each time that it is followed
Code = Sequence[ast.AST]


class _Branch(NamedTuple):
    test: ast.expr
    if_true: Code
    if_false: Code


def real_device_lines(events: Events, module_globals: dict[str, Any]) -> frozenset[int]:
    name, file = str(module_globals.get("__name__")), module_globals.get("__file__")
    lines = kernel_questions(file) if isinstance(file, str) and name.partition(".")[0] not in NOT_READ else frozenset()
    if lines:
        what = f"the Triton or CuPy branches of {name}"
        events.substitution(what, "the portable branches beside them", "slower", "kernel-branch").hit()
    return lines


def kernel_questions(file: str) -> frozenset[int]:
    """The numbers of the lines on which the answer "CUDA" leads to a kernel, and another answer to other code."""
    sources = Sources()
    questions = _Module(sources, source).questions() if (source := sources[file]) else ()
    return frozenset(line for node in questions for line in range(node.lineno, (node.end_lineno or 0) + 1))


class _Module:
    def __init__(self, sources: Sources, source: Source) -> None:
        self._sources, self._source = sources, source
        self._branches = list(_branches(source.tree))
        placing = (branch for branch in self._branches if _names_a_device([*branch.if_true, *branch.if_false]))
        self._device_flags = {_name(operand) for branch in placing for operand, _ in _operands(branch.test)} - {""}

    def questions(self) -> Iterator[ast.expr]:
        flags, deciding = _tensor_flags(self._source.tree), Counter[str]()
        for branch in self._branches:
            for operand, sense in _operands(branch.test):
                if (true_on_cuda := _true_on_cuda(operand)) is not None:
                    if self._chooses_a_kernel(branch, sense == true_on_cuda, _asks_the_machine(operand)):
                        yield operand
                elif (name := _name(operand)) in flags:
                    senses = {sense == true_on_cuda for _, true_on_cuda in flags[name]}
                    deciding[name] += all(self._chooses_a_kernel(branch, each, False) for each in senses)
        reads = Counter(map(_name, _walk([self._source.tree], ast.Load))) - _reads_of_parameters(self._source.tree)
        for name, count in deciding.items():
            if count == reads[name]:  # the flag has no other use
                yield from (question for question, _ in flags[name])

    def _chooses_a_kernel(self, branch: _Branch, true_on_cuda: bool, asks_the_machine: bool) -> bool:
        on_cuda, elsewhere = (branch.if_true, branch.if_false) if true_on_cuda else (branch.if_false, branch.if_true)
        if (elsewhere and isinstance(elsewhere[-1], ast.Raise)) or self._picks_a_device(
            on_cuda, elsewhere, asks_the_machine
        ):
            return False
        # A helper that is handed a CUDA tensor may allocate beside it. Without such a tensor, it picks the device.
        if asks_the_machine and _names_a_device([each for each in self._reached(on_cuda) if isinstance(each, ast.AST)]):
            return False
        return self._uses_a_kernel([branch.test, *on_cuda]) and not self._uses_a_kernel(elsewhere)

    def _picks_a_device(self, on_cuda: Code, elsewhere: Code, asks_the_machine: bool) -> bool:
        assigned = set(map(_name, _walk([*on_cuda, *elsewhere], ast.Store)))
        values = [
            node.value if isinstance(node, ast.Assign | ast.AnnAssign | ast.Return) else node for node in elsewhere
        ]
        picks_cpu = any(ast.unparse(value) in ("'cpu'", "torch.device('cpu')") for value in values if value)
        names_a_device = _names_a_device(on_cuda, may_allocate=not asks_the_machine)
        return picks_cpu or names_a_device or bool(assigned & self._device_flags)

    def _uses_a_kernel(self, code: Code) -> bool:
        return any(isinstance(each, Import) and each.is_a_kernel() for each in self._reached(code))

    def _reached(self, code: Code) -> Iterator[ast.AST | Import]:
        """The definitions and imports that `code` leads to. A definition that asks for CUDA itself is left out."""
        waiting, seen = [(self._source, each) for each in self._source.references(code)], set()
        while waiting:
            source, reference = item = waiting.pop()
            if item in seen or (isinstance(reference, Import) and len(reference.names) > _MAX_NAME_PARTS):
                continue
            seen.add(item)
            if isinstance(reference, Import):
                yield reference
                for home, names in self._sources.follow(reference):
                    waiting += [(home, each) for each in home.meanings(names)]
            else:
                definitions = [node for node in source.definitions[reference] if not _asks_for_cuda(node)]
                yield from definitions
                waiting += [(source, each) for each in source.references(definitions)]


def _branches(tree: ast.AST) -> Iterator[_Branch]:
    for node in ast.walk(tree):
        if isinstance(node, ast.IfExp):
            yield _Branch(node.test, [node.body], [node.orelse])
        fields = (getattr(node, field, None) for field in ("body", "orelse", "finalbody"))
        for block in (field for field in fields if isinstance(field, list)):
            for index, each in enumerate(block):
                if isinstance(each, ast.If):
                    returns = isinstance(each.body[-1], ast.Return | ast.Continue)
                    yield _Branch(each.test, each.body, each.orelse or (block[index + 1 :] if returns else []))


def _tensor_flags(tree: ast.AST) -> dict[str, list[tuple[ast.expr, bool]]]:
    """The variables and functions whose value asks if a tensor is on CUDA, each with those questions.

    A flag that asks the machine is left out, because another module may pick the device with it.
    """
    values: list[tuple[str, ast.expr | None]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            values.append((_name(node.targets[0] if isinstance(node, ast.Assign) else node.target), node.value))
        elif isinstance(node, ast.FunctionDef):
            values += [(node.name, each.value) for each in ast.walk(node) if isinstance(each, ast.Return)]
    flags: dict[str, list[tuple[ast.expr, bool]]] = {}
    for name, value in values:
        for operand, sense in _operands(value) if name and value else ():
            if (true_on_cuda := _true_on_cuda(operand)) is not None and not _asks_the_machine(operand):
                flags.setdefault(name, []).append((operand, sense == true_on_cuda))
    return flags


def _reads_of_parameters(tree: ast.AST) -> Counter[str]:
    """A function's own parameter is another variable than a flag of the same name."""
    reads: set[ast.AST] = set()
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        given = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
        given -= set(map(_name, _walk(function.body, ast.Store)))
        reads |= {each for each in _walk(function.body, ast.Load) if isinstance(each, ast.Name) and each.id in given}
    return Counter(map(_name, reads))


def _asks_for_cuda(definition: ast.AST) -> bool:
    """Other than to raise an error without it."""
    tests = (branch.test for branch in _branches(definition) if not isinstance(branch.if_true[-1], ast.Raise))
    return any(_true_on_cuda(operand) is not None for test in tests for operand, _ in _operands(test))


def _names_a_device(code: Code, may_allocate: bool = False) -> bool:
    """Whether it puts something on CUDA by name. A comparison with "cuda" only asks.

    With `may_allocate`, a `device=` argument does not count: it makes room for a kernel's output beside its input.
    """
    nodes = [node for root in code for node in ast.walk(root)]
    harmless = (ast.Compare, ast.keyword) if may_allocate else ast.Compare
    ignored = {each for node in nodes if isinstance(node, harmless) for each in ast.walk(node)}
    return any(
        (isinstance(node, ast.Constant) and _CUDA_DEVICE.fullmatch(str(node.value)))
        or (isinstance(node, ast.Call) and _name(node) in _PLACING_CALLS and ast.unparse(node.func) != _DEVICE_GUARD)
        or (isinstance(node, ast.Attribute) and node.attr.endswith("Tensor") and _name(node.value) == "cuda")
        for node in nodes
        if node not in ignored
    )


def _operands(test: ast.expr, sense: bool = True) -> Iterator[tuple[ast.expr, bool]]:
    """The parts of a condition, each with whether its being true favours the condition's being true."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _operands(test.operand, not sense)
    elif isinstance(test, ast.BoolOp):
        for value in test.values:
            yield from _operands(value, sense)
    elif isinstance(test, ast.Call) and _name(test) in ("all", "any") and test.args:
        yield from _operands(getattr(test.args[0], "elt", test.args[0]), sense)
    else:
        yield test, sense


def _true_on_cuda(operand: ast.expr) -> bool | None:
    """Its value on CUDA, or None if it is no question about CUDA."""
    if isinstance(operand, ast.Compare):
        if any(isinstance(each, ast.Constant) and each.value == "cuda" for each in ast.walk(operand)):
            return not isinstance(operand.ops[0], ast.NotEq | ast.NotIn)
    elif (isinstance(operand, ast.Attribute) and operand.attr == "is_cuda") or _asks_the_machine(operand):
        return True
    return None


def _asks_the_machine(operand: ast.expr) -> bool:
    return isinstance(operand, ast.Call) and ast.unparse(operand.func).endswith("cuda.is_available")


def _walk(code: Code, context: type[ast.expr_context]) -> Iterator[ast.AST]:
    return (node for root in code for node in ast.walk(root) if isinstance(getattr(node, "ctx", None), context))


def _name(node: ast.AST) -> str:
    """The last name of a variable, an attribute or the function that is called."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
