"""Finding, in any library, the lines that ask for CUDA only in order to choose a kernel that is slow or cannot run.

That is a Triton or CuPy kernel, or one in an extension that failed to import. Those lines see the real device, so the
portable branch beside them runs. The rest of the module still sees CUDA: its `assert x.is_cuda` holds, and a branch
that picks a device is never changed. This serves whisper's timing helpers (20230306 on), GroundingDINO's deformable
attention, and every function shaped like them.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from torchport.core.runtime import Runtime
from torchport.kernels.missing import MissingExtensions
from torchport.kernels.questions import (
    Branch,
    Code,
    branches_in,
    is_about_the_machine,
    last_name,
    names_a_device,
    nodes_in,
    operands_of,
    value_on_cuda,
)
from torchport.kernels.references import NOT_READ, RUNNABLE, Import, Source, Sources

_MAX_NAME_PARTS = 32  # `from a.b import a` in a itself makes a name longer each time that it is followed
_ONLY_SPEAK = ("print", "debug", "info", "warn", "warning", "error", "critical", "skip", "exit", "quit")


def real_device_lines(runtime: Runtime, module_globals: dict[str, Any]) -> frozenset[int]:
    name, file = str(module_globals.get("__name__")), module_globals.get("__file__")
    if not isinstance(file, str) or name.partition(".")[0] in NOT_READ:
        return frozenset()
    events, lines = runtime.events, kernel_questions(file, runtime.settings.provide)
    if lines:
        what = f"the Triton or CuPy branches of {name}"
        events.substitution(what, "the portable branches beside them", "slower", "kernel-branch").hit()
    if more := extension_questions(file, module_globals) - lines:
        what = f"the branches of {name} that need a missing extension"
        events.substitution(what, "the portable branches beside them", "slower", "kernel-branch").hit()
    return lines | more


def kernel_questions(file: str, wanted: Collection[str] = ()) -> frozenset[int]:
    """The numbers of the lines on which the answer "CUDA" leads to a kernel, and another answer to other code.

    The user has asked to run the kernels of the `wanted` packages.
    """
    sources = Sources()
    return _lines(_Module(sources, source, wanted).questions() if (source := sources[file]) else ())


def extension_questions(file: str, module_globals: dict[str, Any]) -> frozenset[int]:
    """Likewise where that answer is certain to end in the use of something that could not be imported."""
    missing = MissingExtensions(file, module_globals)
    return _lines(_ModuleWithExtension(missing, missing.source).questions() if missing.source else ())


def _lines(questions: Iterable[ast.expr]) -> frozenset[int]:
    return frozenset(line for node in questions for line in range(node.lineno, (node.end_lineno or 0) + 1))


class _Module:
    def __init__(self, sources: Sources, source: Source, wanted: Collection[str] = ()) -> None:
        self._sources, self._source, self._wanted = sources, source, set(wanted) & set(RUNNABLE)
        self._branches = list(branches_in(source.tree))
        placing = (branch for branch in self._branches if names_a_device([*branch.if_true, *branch.if_false]))
        self._device_flags = {last_name(operand) for branch in placing for operand, _ in operands_of(branch.test)} - {
            ""
        }

    def questions(self) -> Iterator[ast.expr]:
        flags, deciding = _tensor_flags(self._source.tree), Counter[str]()
        for branch in self._branches:
            for operand, sense in operands_of(branch.test):
                if (true_on_cuda := value_on_cuda(operand)) is not None:
                    if self._chooses_a_kernel(branch, sense == true_on_cuda, is_about_the_machine(operand)):
                        yield operand
                elif (name := last_name(operand)) in flags:
                    senses = {sense == true_on_cuda for _, true_on_cuda in flags[name]}
                    deciding[name] += all(self._chooses_a_kernel(branch, each, False) for each in senses)
        if not any(deciding.values()):
            return
        reads = Counter(map(last_name, nodes_in([self._source.tree], ast.Load))) - _reads_of_parameters(
            self._source.tree
        )
        for name, count in deciding.items():
            if count == reads[name]:  # the flag has no other use
                yield from (question for question, _ in flags[name])

    def _chooses_a_kernel(self, branch: Branch, true_on_cuda: bool, asks_the_machine: bool) -> bool:
        on_cuda, elsewhere = (branch.if_true, branch.if_false) if true_on_cuda else (branch.if_false, branch.if_true)
        if (elsewhere and isinstance(elsewhere[-1], ast.Raise)) or self._picks_a_device(
            on_cuda, elsewhere, asks_the_machine
        ):
            return False
        # A helper that is handed a CUDA tensor may allocate beside it. Without such a tensor, it picks the device.
        if asks_the_machine and self._leads_to_a_device(on_cuda):
            return False
        packages = self._kernel_packages([branch.test, *on_cuda]) - self._wanted
        if not packages or self._kernel_packages(elsewhere):
            return False
        if "cupy" in packages and not self._compiles_with_cupy(on_cuda):  # so it is for CuPy's arrays
            return True
        # A kernel that can run is never merely skipped.
        if not packages.issubset(RUNNABLE) or _does_work(elsewhere):
            return True
        return self._falls_back(on_cuda, branch.after) or (not elsewhere and _overrides(on_cuda, branch.before))

    def _falls_back(self, on_cuda: Code, after: Code) -> bool:
        """Whether the code after a branch does its job: the branch may return, or leaves a variable None."""
        if not after or isinstance(after[-1], ast.Raise) or self._kernel_packages(after):
            return False
        if any(isinstance(node, ast.Return) for each in on_cuda for node in ast.walk(each)):
            return _does_work(after)
        unset = {f"{name} is None" for name in _results(on_cuda)}
        tests = (each for each in after if isinstance(each, ast.If) and not isinstance(each.body[-1], ast.Raise))
        return any(ast.unparse(each.test) in unset for each in tests)

    def _picks_a_device(self, on_cuda: Code, elsewhere: Code, asks_the_machine: bool) -> bool:
        assigned = set(map(last_name, nodes_in([*on_cuda, *elsewhere], ast.Store)))
        values = [
            node.value if isinstance(node, ast.Assign | ast.AnnAssign | ast.Return) else node for node in elsewhere
        ]
        picks_cpu = any(ast.unparse(value) in ("'cpu'", "torch.device('cpu')") for value in values if value)
        places = names_a_device(on_cuda, may_allocate=not asks_the_machine)
        return picks_cpu or places or bool(assigned & self._device_flags)

    def _leads_to_a_device(self, code: Code) -> bool:
        return names_a_device([each for each in self._reached(code) if isinstance(each, ast.AST)])

    def _compiles_with_cupy(self, code: Code) -> bool:
        return any(isinstance(each, Import) and each.compiles_with_cupy() for each in self._reached(code))

    def _kernel_packages(self, code: Code) -> set[str]:
        return {each.names[0] for each in self._reached(code) if isinstance(each, Import) and each.is_a_kernel()}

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


class _ModuleWithExtension(_Module):
    def __init__(self, missing: MissingExtensions, source: Source) -> None:
        super().__init__(missing.sources, source)
        self._missing = missing

    def _chooses_a_kernel(self, branch: Branch, true_on_cuda: bool, asks_the_machine: bool) -> bool:
        on_cuda, elsewhere = (branch.if_true, branch.if_false) if true_on_cuda else (branch.if_false, branch.if_true)
        if (elsewhere and isinstance(elsewhere[-1], ast.Raise)) or self._picks_a_device(
            on_cuda, elsewhere, asks_the_machine
        ):
            return False
        # `if torch.cuda.is_available(): main()` must fail in `main`, rather than skip it.
        deeply = bool(_results(on_cuda) & _results(elsewhere)) or (not asks_the_machine and _does_work(elsewhere))
        if not self._missing.stop(on_cuda, deeply) or self._missing.stop(elsewhere, True):
            return False
        return not (asks_the_machine and deeply and self._leads_to_a_device(on_cuda))


def _results(code: Code) -> set[str]:
    """The variables that it assigns, and "" if it is a value or returns one. A constant is only a status."""
    values = (node.value if isinstance(node, ast.Return) else node for node in code)
    gives = any(isinstance(value, ast.expr) and not _is_constant(value) for value in values)
    return set(map(last_name, nodes_in(code, ast.Store))) | ({""} if gives else set())


def _is_constant(value: ast.AST) -> bool:
    return not any(isinstance(node, ast.Name) for node in ast.walk(value))


def _does_work(code: Code) -> bool:
    """Whether it is certain to do more than to say that there is no GPU, and leave or hand back a variable."""
    return any(map(_works, code))


def _works(node: ast.AST) -> bool:
    if isinstance(node, ast.If):  # an `elif` that asks for another device still sees CUDA
        return _does_work(node.body) and _does_work(node.orelse)
    if isinstance(node, ast.Raise | ast.Assert):
        return False
    value = node.value if isinstance(node, ast.Return | ast.Expr) else node
    if isinstance(node, ast.Return) and isinstance(value, ast.Name):
        return False
    return value is not None and not _is_constant(value) and last_name(value) not in _ONLY_SPEAK


def _overrides(code: Code, before: Code) -> bool:
    """Whether it only gives new meanings to the names of functions, as in `norm = fused_norm`."""
    bound = [_functions_bound_by(node) for node in code]
    new, old = set().union(*bound), set().union(*map(_functions_bound_by, before))
    passed_on = set(map(last_name, nodes_in(code, ast.Load)))
    return all(bound) and bool(new & old) and new <= old | passed_on


def _functions_bound_by(node: ast.AST) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name} if _does_work(node.body) else set()
    if isinstance(node, ast.ImportFrom):
        return {alias.asname or alias.name for alias in node.names}
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Name | ast.Attribute):
        return set(map(last_name, node.targets))
    return set()


def _tensor_flags(tree: ast.AST) -> dict[str, list[tuple[ast.expr, bool]]]:
    """The variables and functions whose value asks if a tensor is on CUDA, each with those questions.

    A flag that asks the machine is left out, because another module may pick the device with it.
    """
    values: list[tuple[str, ast.expr | None]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            values.append((last_name(node.targets[0] if isinstance(node, ast.Assign) else node.target), node.value))
        elif isinstance(node, ast.FunctionDef):
            values += [(node.name, each.value) for each in ast.walk(node) if isinstance(each, ast.Return)]
    flags: dict[str, list[tuple[ast.expr, bool]]] = {}
    for name, value in values:
        for operand, sense in operands_of(value) if name and value else ():
            if (true_on_cuda := value_on_cuda(operand)) is not None and not is_about_the_machine(operand):
                flags.setdefault(name, []).append((operand, sense == true_on_cuda))
    return flags


def _reads_of_parameters(tree: ast.AST) -> Counter[str]:
    """A function's own parameter is another variable than a flag of the same name."""
    reads: set[ast.AST] = set()
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        given = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
        given -= set(map(last_name, nodes_in(function.body, ast.Store)))
        reads |= {each for each in nodes_in(function.body, ast.Load) if isinstance(each, ast.Name) and each.id in given}
    return Counter(map(last_name, reads))


def _asks_for_cuda(definition: ast.AST) -> bool:
    """Other than to raise an error without it."""
    tests = (branch.test for branch in branches_in(definition) if not isinstance(branch.if_true[-1], ast.Raise))
    return any(value_on_cuda(operand) is not None for test in tests for operand, _ in operands_of(test))
