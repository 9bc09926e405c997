"""Which CUDA checks stand between the start of a file and a node."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from torchport.lint.checks import CUDA_WORD, MPS_WORD, Check, Kind, checks_in
from torchport.lint.in_tests import is_test_file
from torchport.lint.module import Function, Module, imported_names, last_name
from torchport.lint.names import all_uses
from torchport.lint.values import is_cpu, targets

_EXITS = {"exit", "quit", "_exit", "skip", "skipTest", "error"}
_ABOUT_CUDA = re.compile(r"cuda$|(is|has|check)_|_(?!.*to_?cuda)")  # `to_cuda(batch)` is plain placement
_MAX_PROBING_STATEMENTS = 3  # a longer `try` is there for other errors
_NEW_TORCH = re.compile(
    r"torch_greater|is_torch_version\(.>|torch\S{0,3}version\S* *>"
    r"|hasattr\(torch(?!\.cuda|\.backends|\.version)[.\w]*, *[\"'](?!cuda|mps|xpu|npu)",
    re.I,
)
_OLD_TORCH = re.compile(r"torch_less|is_torch_version\(.<|torch\S{0,3}version\S* *<", re.I)
_CATCHES_A_MISSING_NAME = re.compile(r"\b(Attribute|Import|ModuleNotFound|Type)Error|\bException")
_CATCHES_DEVICE_ERRORS = re.compile(r"\b(Base)?Exception|(Runtime|Assertion|NotImplemented|Type)Error")
_MPS_IS_THERE = r"""(?:hasattr\(\w+\.backends, ["']mps["']\) and )?\w+(?:\.backends)?\.mps\.is_available\(\)"""
# These put mps beside CUDA in one step, and say nothing about the other lines.
_TREATS_MPS_AS_CUDA = re.compile(
    r"""\belif [^\r\n]*:\s*\w+\.mps\.synchronize\(\)|\[["']cuda:0["'], ["']mps["']\]"""
    rf"|\.cuda\.is_available\(\) or \(?{_MPS_IS_THERE}"
)
_CHOOSES_MPS = re.compile(
    rf"""["']mps["']\)?\s+if\s+{_MPS_IS_THERE}|if {_MPS_IS_THERE}:\s*(?:[\w.]+ =|return) [\w.(]*["']mps["']"""
    r"""|(?:\.to\(|device ?= ?(?:\w+\.device\()?)["']mps(?::0)?["'](?!\)?\s+if\b)"""
)
# A decorator that is named after CUDA, skips without it, or always skips.
_MARKS_FOR_CUDA = re.compile(
    r"(?!.*(?:amp|nvtx)\.)[^(]*cuda|[^(]*(?:require|skip|only).*(?:cuda|gpu)|[^(]*parametrize.*skip.*(?:cuda|gpu)"
    r"|pytest\.mark\.\w*gpu|(?:pytest\.mark|unittest)\.skip\b",
    re.IGNORECASE | re.DOTALL,
)
_TENSORRT = re.compile(r"t(?:ensorrt|orch2trt)")
_MAIN_WORK = re.compile(r"\b_?(main|train|run)\w*[(,]")
_SETS_A_TEST_UP = re.compile(r"setUp(Class)?|setup(_method|_class)?")


class Guard(NamedTuple):
    owner: Any  # the `if`, conditional expression, assertion, function, ...
    checks: list[Check]
    region: list[Any]  # what runs only on CUDA

    def has(self, *kinds: Kind) -> bool:
        return any(check.kind in kinds for check in self.checks)


def guards_of(module: Module, node: ast.AST) -> list[Guard]:
    """Innermost first."""
    found = []
    for child, parent in module.lineage(node):
        if ("guards", child) not in module.memo:
            module.memo["guards", child] = [guard for guard in _guards_at(module, child, parent) if guard.checks]
        found += module.memo["guards", child]
    return found


def _guards_at(module: Module, child: Any, parent: Any) -> Iterator[Guard]:
    if isinstance(parent, ast.If | ast.IfExp):
        is_else = (module.position(child)[0] if isinstance(child, ast.stmt) else child) is parent.orelse
        is_dead = isinstance(parent.test, ast.Constant) and bool(parent.test.value) == is_else
        yield from _special(
            parent, child is not parent.test and (is_dead or _is_for_old_torch(module, parent, is_else))
        )
    elif isinstance(child, ast.ExceptHandler):
        yield from _special(parent, _catches_old_torch(module, parent, child))
    if isinstance(parent, ast.IfExp) and child is not parent.test:
        yield Guard(parent, checks_in(module, parent.test, child is parent.body), [child])
    elif isinstance(parent, ast.BoolOp):
        for earlier in parent.values[: parent.values.index(child)]:
            yield Guard(parent, checks_in(module, earlier, isinstance(parent.op, ast.And)), [child])
    elif isinstance(parent, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        for loop in () if child in parent.generators else parent.generators:
            yield from (Guard(parent, checks_in(module, test, True), [child]) for test in loop.ifs)
            yield from _loop_over_gpus(module, parent, loop.iter)
    elif isinstance(parent, ast.match_case):
        yield from _special(parent, child in parent.body and CUDA_WORD.search(module.code(parent.pattern)))
    elif isinstance(child, ast.arguments) and isinstance(parent, Function):
        yield from _special(parent, _is_marked_for_cuda(module, parent))
    elif isinstance(parent, Function) and child in parent.decorator_list:
        is_a_skipped_test = is_test_file(module) and _is_marked_for_cuda(module, parent)
        yield from _special(parent, parent.name == "cuda" or is_a_skipped_test)
    elif isinstance(parent, ast.Call) and last_name(parent.func) == "param":  # pytest's, for one case of a test
        marks = (part for entry in parent.keywords if entry.arg == "marks" for part in ast.walk(entry.value))
        yield from _special(
            parent, any(isinstance(mark, ast.expr) and _MARKS_FOR_CUDA.match(module.code(mark)) for mark in marks)
        )
    if not isinstance(child, ast.stmt):
        return
    block, index = module.position(child)
    yield from _earlier_exits(module, block, child)
    yield from _later_fallback(module, child, block[index + 1 : index + 1 + _MAX_PROBING_STATEMENTS])
    if isinstance(parent, ast.If) or (isinstance(parent, ast.While) and block is parent.body):
        module.own_nodes(parent)
        yield Guard(parent, checks_in(module, parent.test, block is parent.body), block)
        is_for_tensorrt = module.mentions(_TENSORRT) and any(map(_imports_tensorrt, block[:index]))
        yield from _special(parent, is_for_tensorrt and not _is_main_block(module, parent))
    elif isinstance(parent, ast.For):
        module.own_nodes(parent)
        yield from _loop_over_gpus(module, parent, parent.iter)
    elif isinstance(parent, ast.Try) and block is parent.body and len(block) <= _MAX_PROBING_STATEMENTS:
        yield from _special(parent, any(_recovers(module, handler) for handler in parent.handlers))
    elif isinstance(parent, Function | ast.ClassDef):
        yield from _special(parent, _is_for_cuda(module, parent))


def _imports_tensorrt(statement: ast.AST) -> bool:
    """A branch that does is for NVIDIA's runtime, and has no port."""
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return False
    return any(_TENSORRT.match(target.removeprefix("torch_")) for _, target in imported_names(statement))


def _special(owner: Any, applies: object) -> Iterator[Guard]:
    if applies:
        yield Guard(owner, [Check(owner, Kind.SPECIAL)], [])


def _is_for_old_torch(module: Module, branch: Any, is_else: bool) -> bool:
    """This side is what torch offered before the portable spelling."""
    tested = branch.test.operand if isinstance(branch.test, ast.UnaryOp) else branch.test
    if isinstance(tested, ast.Name) and tested.id.isupper() and len(values := module.values(tested)) == 1:
        tested = values[0] if isinstance(values[0], ast.Call | ast.Compare) else tested  # a constant holds the answer
    test = module.code(tested)
    if "torch" not in test.lower() or isinstance(branch.test, ast.BoolOp):
        return False
    if isinstance(branch.test, ast.UnaryOp):
        is_else = not is_else
    return bool((_NEW_TORCH if is_else else _OLD_TORCH).search(test))


def _catches_old_torch(module: Module, attempt: ast.Try, handler: ast.ExceptHandler) -> bool:
    """The `try` asks for a newer name of torch, which every supported release has."""
    if handler.type is not None and not _CATCHES_A_MISSING_NAME.search(module.code(handler.type)):
        return False
    tried = (module.dotted(node) for statement in attempt.body for node in module.walk(statement))
    return any(re.match(r"torch\.(amp|accelerator|autocast|GradScaler|get_device_module)", name) for name in tried)


def _loop_over_gpus(module: Module, owner: ast.AST, iterable: ast.expr) -> Iterator[Guard]:
    is_range = isinstance(iterable, ast.Call) and last_name(iterable.func) == "range" and iterable.args
    return _special(owner, is_range and checks_in(module, iterable.args[-1], True))  # type: ignore[attr-defined]


def _recovers(module: Module, handler: ast.ExceptHandler) -> bool:
    catches = handler.type is None or _CATCHES_DEVICE_ERRORS.search(module.code(handler.type))
    return bool(catches) and not isinstance(handler.body[-1], ast.Raise)


def _is_for_cuda(module: Module, definition: Any) -> bool:
    if ("for cuda", definition) not in module.memo:
        module.memo["for cuda", definition] = False  # a function may call itself
        module.memo["for cuda", definition] = _shows_it_is_for_cuda(module, definition)
    return module.memo["for cuda", definition]


def _shows_it_is_for_cuda(module: Module, definition: Any) -> bool:
    """Its name or a decorator says so, or every use of it is guarded."""
    is_class = isinstance(definition, ast.ClassDef)
    if CUDA_WORD.search(definition.name) and (is_class or _ABOUT_CUDA.match(definition.name)):
        return True
    if _is_marked_for_cuda(module, definition):
        return True
    if is_class:
        refuses = any(_refuses_other_machines(module, member) for member in definition.body)
        return refuses or _marks_its_tests_for_cuda(module, definition)
    if module.scope(definition) is module.tree and _marks_its_tests_for_cuda(module, module.tree):
        return True
    is_guarded = _is_guarded_use if definition.name[0] == "_" else _is_set_aside
    return bool(uses := all_uses(module, definition)) and all(is_guarded(module, use) for use in uses)


def _is_guarded_use(module: Module, node: ast.AST) -> bool:
    return any(not _holds_the_program(module, guard) for guard in guards_of(module, node))


def _is_set_aside(module: Module, node: ast.AST) -> bool:
    """By a check that `fix` never opens to mps."""
    around = {parent for _, parent in module.lineage(node)}
    guards = (guard for guard in guards_of(module, node) if guard.owner in around)
    return any(guard.has(Kind.SPECIAL, Kind.OPAQUE) and _leaves_another_way(module, guard) for guard in guards)


def is_called_only_with_cuda(module: Module, use: ast.AST) -> bool:
    return any(_leaves_another_way(module, guard) for guard in guards_of(module, use))


def _leaves_another_way(module: Module, guard: Guard) -> bool:
    """Other machines get on without what the guard holds. If they cannot, all that it calls has yet to be ported."""
    owner = guard.owner
    if is_test_file(module):
        return not isinstance(owner, ast.Try)
    if isinstance(owner, ast.Try | ast.For) or _holds_the_program(module, guard):
        return False
    if isinstance(owner, ast.ClassDef):
        return bool(CUDA_WORD.search(owner.name))
    ends = [block[-1] for block in (owner.body, owner.orelse) if block] if isinstance(owner, ast.If) else []
    refuses = isinstance(owner, ast.Assert) or any(isinstance(end, ast.Raise) for end in ends)
    return not refuses or guard.has(Kind.TENSOR)


def _holds_the_program(module: Module, guard: Guard) -> bool:
    """As in `try: main()`, or a check that all the rest of a script's work hangs on."""
    owner = guard.owner
    if not isinstance(owner, ast.If | ast.Assert | ast.Try | ast.For) or not _is_at_the_start(module, owner):
        return False
    if not isinstance(owner, ast.If) or exit_checks(module, owner) or _is_main_block(module, owner):
        return True
    other_side = owner.body if guard.region is owner.orelse else owner.orelse
    has_other_work = any(_MAIN_WORK.search(module.code(statement)) for statement in other_side)
    return bool(_MAIN_WORK.search(module.code(owner))) and not has_other_work


def _is_at_the_start(module: Module, statement: ast.AST) -> bool:
    """At the top level, under the main guard or directly in `main`."""
    parent = module.parent(statement)
    return parent is module.tree or _is_main_block(module, parent) or getattr(parent, "name", "") == "main"


def _is_main_block(module: Module, statement: ast.AST) -> bool:
    return isinstance(statement, ast.If) and "__main__" in module.code(statement.test)


def _is_marked_for_cuda(module: Module, definition: Any) -> bool:
    return any(_MARKS_FOR_CUDA.match(module.code(decorator)) for decorator in definition.decorator_list)


def _marks_its_tests_for_cuda(module: Module, owner: ast.Module | ast.ClassDef) -> bool:
    """By `pytestmark`."""
    if "pytestmark" not in module.text:
        return False
    values = filter(None, (module.assigned(each) for each in owner.body if targets(each) == ["pytestmark"]))
    return any(_MARKS_FOR_CUDA.match(module.code(mark)) for value in values for mark in getattr(value, "elts", [value]))


def _refuses_other_machines(module: Module, member: Any) -> bool:
    """A constructor or validator that raises without CUDA, or a set-up that skips, stands guard for its whole class."""
    if isinstance(member, Function) and _SETS_A_TEST_UP.fullmatch(member.name) and is_test_file(module):
        return any(exit_checks(module, node) for node in module.walk(member) if _skips(module, node))
    if not (isinstance(member, Function) and re.match(r"__init__|_?validate", member.name)):
        return False
    tests = (node for node in module.walk(member) if node in member.body and isinstance(node, ast.If | ast.Assert))
    raising = (node for node in tests if isinstance(node, ast.Assert) or isinstance(node.body[-1], ast.Raise))
    return any(check.kind is Kind.AVAILABLE for node in raising for check in exit_checks(module, node))


def _skips(module: Module, statement: ast.AST) -> bool:
    return isinstance(statement, ast.If) and "skip" in module.code(statement.body[-1]).lower()


def leaves(block: list[Any]) -> bool:
    """Whether control never falls out of the end of a block."""
    last = block[-1] if block else None
    if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call):
        name = last_name(last.value.func)
        return name in _EXITS and (name != "error" or "parser" in ast.unparse(last.value.func))
    return isinstance(last, ast.Return | ast.Raise | ast.Continue | ast.Break)


def exit_checks(module: Module, statement: ast.AST) -> list[Check]:
    """What the code after `assert CHECK` or `if not CHECK: return` can rely on."""
    if not isinstance(statement, ast.Assert | ast.If):
        return []
    if ("exit", statement) not in module.memo:
        checks: list[Check] = []
        module.memo["exit", statement] = checks
        if isinstance(statement, ast.Assert) or leaves(statement.orelse):
            module.own_nodes(statement)
            checks += checks_in(module, statement.test, True)
        if isinstance(statement, ast.If) and leaves(statement.body):
            module.own_nodes(statement)
            checks += checks_in(module, statement.test, False)
    return module.memo["exit", statement]


def stops_the_program(module: Module, statement: Any) -> bool:
    """A demand for CUDA that the whole program hangs on. That is a finding, not a guard."""
    if not _is_at_the_start(module, statement):
        return False
    if isinstance(statement, ast.If) and (statement.orelse or re.search(r"skip", module.code(statement), re.I)):
        return False
    checks = exit_checks(module, statement)
    return bool(checks) and all(check.kind is Kind.AVAILABLE for check in checks)


def _earlier_exits(module: Module, block: list[Any], child: ast.stmt) -> Iterator[Guard]:
    if ("exits", block[0]) not in module.memo:
        module.memo["exits", block[0]] = [
            Guard(statement, checks, block[index + 1 :])
            for index, statement in enumerate(block)
            if (checks := _exit_for_new_torch(module, statement) or exit_checks(module, statement))
            and not stops_the_program(module, statement)
        ]
    return (guard for guard in reversed(module.memo["exits", block[0]]) if guard.owner.end_lineno < child.lineno)


def _exit_for_new_torch(module: Module, statement: Any) -> list[Check]:
    """Only an older torch gets past this statement."""
    if not (isinstance(statement, ast.If | ast.Try) and isinstance(statement.body[-1], ast.Return)):
        return []
    if isinstance(statement, ast.If):
        is_exit = _is_for_old_torch(module, statement, True)
    else:
        is_exit = any(_catches_old_torch(module, statement, handler) for handler in statement.handlers)
    return [Check(statement, Kind.SPECIAL)] if is_exit else []


def _later_fallback(module: Module, child: ast.stmt, following: list[Any]) -> Iterator[Guard]:
    """`device = "cuda"`, then `if not CHECK: device = "cpu"`."""
    if not (names := targets(child)):
        return
    for statement in following:
        if isinstance(statement, ast.If) and sets_cpu(module, statement.body, names):
            module.own_nodes(statement)
            yield Guard(statement, checks_in(module, statement.test, False), [child])
        elif any(re.search(rf"\b{re.escape(name)}\b", module.code(statement)) for name in names):
            return  # it is used first


def sets_cpu(module: Module, block: list[Any], names: list[str]) -> bool:
    return any(targets(statement) == names and is_cpu(module, statement.value) for statement in block)


def knows_mps(module: Module, node: ast.AST) -> bool:
    """Whether the function (or, outside one, the statement) around `node` has something to say about mps."""
    return bool(MPS_WORD.search(_about_mps(module, node)))


def works_round_mps(module: Module, node: ast.AST) -> bool:
    """`knows_mps`, but merely choosing mps as the device does not count."""
    return bool(MPS_WORD.search(_CHOOSES_MPS.sub("", _about_mps(module, node))))


def _about_mps(module: Module, node: ast.AST) -> str:
    around = module.scope(node)
    if around is module.tree:
        around = next(child for child, parent in module.lineage(node) if parent is module.tree)
        while isinstance(around, ast.ClassDef | ast.If) and "__main__" in module.source.line(around.lineno):
            around = next(child for child, parent in module.lineage(node) if parent is around)
    if ("mps", around) not in module.memo:
        docstring = ast.get_docstring(around, clean=False) if isinstance(around, Function) else None
        code = module.code(around).replace(docstring or "", "")
        module.memo["mps", around] = _TREATS_MPS_AS_CUDA.sub("", code) if MPS_WORD.search(code) else ""
    return module.memo["mps", around]
