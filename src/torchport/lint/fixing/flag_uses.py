"""`--unsafe`: rewriting the code that reads a flag, once a device has taken the flag's place."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torchport.lint.availability import asks_for_any_gpu
from torchport.lint.checks import Kind, checks_in
from torchport.lint.fixing.device_checks import consumer
from torchport.lint.fixing.draft import Change, Draft
from torchport.lint.fixing.groups import with_imports
from torchport.lint.fixing.program import Program
from torchport.lint.guards import guards_of, sets_cpu
from torchport.lint.module import last_name, path_of
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.values import is_constant, is_cpu, string, targets


class FlagUses:
    """The uses of one flag in one file."""

    def __init__(self, program: Program, draft: Draft, reads: list[Any], *, negative: bool) -> None:
        self.program, self.draft, self.module = program, draft, draft.module
        self.reads, self.negative = reads, negative
        self._replaced: set[ast.AST] = set()
        for hit in draft.hits:
            checks = [check for guard in hit.guards for check in guard.checks]
            if self._deciding(hit.site.node) and all(check.kind in (Kind.FLAG, Kind.VARIABLE) for check in checks):
                raise CannotFix(f"it guards {draft.where(hit.site.node)}, which needs CUDA")
        helper = draft.helper
        self.placements = [
            node
            for node in self.module.nodes_with([helper, "None"])
            if (path_of(getattr(node, "func", None)) == helper or self._is_passed_on(node))
            and self._deciding(node)
            and not isinstance(self.module.parent(self.module.parent(node)), ast.Compare)
        ]

    def _is_passed_on(self, node: ast.AST) -> bool:
        """The `None` that `pass_as_device` wrote into a call of a converted function."""
        choice = self.module.parent(node)
        if not is_constant(node, None) or not isinstance(choice, ast.IfExp):
            return False
        call = self.module.enclosing(choice, ast.Call)
        return "cpu" in (string(choice.body), string(choice.orelse)) and self.program.calls_itself(self.draft, call)

    def _deciding(self, node: ast.AST) -> list[Any]:
        """The reads of the flag that guard `node`."""
        checks = (check for guard in guards_of(self.module, node) for check in guard.checks)
        return [check.node for check in checks if check.node in self.reads]

    def indexes(self) -> set[str]:
        calls = (node for node in self.placements if isinstance(node, ast.Call))
        return {self.module.code(call.args[0]) if call.args else "" for call in calls}

    def changes(self, device_at: Callable[[Any, Any, Rewrite], str], keep: Callable[[Any], bool]) -> Iterator[Change]:
        """`device_at(node, read, rewrite)` spells the device; reads that `keep` accepts stay flags."""
        for call in self.placements:
            yield self.program.rewrite(
                self.draft, call, partial(self._place, call, partial(device_at, call, self._deciding(call)[0]))
            )
        for read in self.reads:
            if not any(child in self._replaced for child, _ in self.module.lineage(read)):
                yield self.program.rewrite(
                    self.draft, read, partial(self._read, read, partial(device_at, read, read), keep(read))
                )

    def _place(self, call: ast.expr, device_at: Callable[[Rewrite], str], rewrite: Rewrite) -> None:
        module, node, text = self.module, call, device_at(rewrite)
        user = module.parent(call)
        names_a_type = module.callee(module.enclosing(call, ast.Call)).startswith(("torch.amp", "torch.autocast"))
        if (last_name(user) == "type" and not names_a_type) or last_name(getattr(user, "func", None)) == "str":
            node, text = user, f"str({text})"
        choice, statement = module.parent(node), module.statement(node)
        if isinstance(choice, ast.IfExp):
            other = choice.orelse if choice.body is node else choice.body
            if is_cpu(module, other) and self._asks_only_the_flag(choice.test, choice.body is node):
                wrapper = module.parent(choice)
                node = wrapper if module.callee(wrapper) == "torch.device" and len(wrapper.args) == 1 else choice
                self._drop_if_unused(choice.test, rewrite)
        is_same = module.parent(node) is statement and targets(statement) == [text]  # `device = device`
        if choice is statement and self._is_plain_if(branch := module.parent(statement), statement):
            node = statement = branch
            text = f"{targets(choice)[0]} = {text}"
        self._replaced.add(node)
        if not (is_same and rewrite.remove(statement)):
            rewrite.replace(node, text)

    def _is_plain_if(self, branch: Any, assignment: ast.stmt) -> bool:
        """`if flag: name = ...`, `else: name = "cpu"`, and nothing else."""
        if not isinstance(branch, ast.If) or branch.body != [assignment] or len(branch.orelse) != 1:
            return False
        code = self.module.code(branch)
        self.module.own_nodes(branch.orelse[0])
        is_plain = len(targets(assignment)) == 1 and code.startswith("if") and "#" not in code
        falls_back = is_plain and sets_cpu(self.module, branch.orelse, targets(assignment))
        return falls_back and self._asks_only_the_flag(branch.test, True)

    def _asks_only_the_flag(self, test: Any, truth: bool, depth: int = 2) -> bool:
        if test in self.reads or asks_for_any_gpu(self.module, test):
            return True
        if isinstance(test, ast.UnaryOp):
            return self._asks_only_the_flag(test.operand, not truth, depth)
        if isinstance(test, ast.BoolOp):
            is_conjunction = isinstance(test.op, ast.And) == truth
            return is_conjunction and all(self._asks_only_the_flag(value, truth, depth) for value in test.values)
        values = self.module.values(test) if depth and (isinstance(test, ast.Name) or self._is_set_once(test)) else []
        return len(values) == 1 and self._asks_only_the_flag(values[0], truth, depth - 1)

    def _is_set_once(self, node: Any) -> bool:
        """An attribute such as `args.cuda`, which no code that runs with this file stores a second time."""
        if not isinstance(node, ast.Attribute) or self.draft.importers:
            return False
        parts = (part for draft in with_imports(self.draft) for part in draft.module.nodes_with([node.attr]))
        return sum(getattr(part, "attr", "") == node.attr and isinstance(part.ctx, ast.Store) for part in parts) == 1

    def _drop_if_unused(self, test: ast.expr, rewrite: Rewrite) -> None:
        """Remove the local variable that only this choice read."""
        module, scope = self.module, self.module.scope(test)
        if isinstance(test, ast.Name) and test not in self.reads and scope is not module.tree:
            (definition,) = module.definitions(test)
            mentions = sum(path_of(node) == test.id for node in module.walk(scope))
            if mentions == 2 and module.parent(definition) is scope and rewrite.remove(definition):
                self._replaced.add(definition)

    def _read(self, read: Any, device_at: Callable[[Rewrite], str], keep: bool, rewrite: Rewrite) -> None:
        module = self.module
        condition, user = consumer(module, read)
        call = module.parent(user) if isinstance(user, ast.keyword) else user
        if self.program.calls_itself(self.draft, call) and _takes_a_flag(self.program, call):
            raise CannotFix(f"it is passed to a function that still takes a flag, at {self.draft.where(read)}")
        if keep:
            return
        others = [check for check in checks_in(module, condition, True) if check.node is not read]
        leaves_program = isinstance(call, ast.Call) and not self.program.calls_itself(self.draft, call)
        means_cuda = leaves_program or any(check.kind in (Kind.AVAILABLE, Kind.SPECIAL) for check in others)
        node, negated = read, self.negative
        if isinstance(module.parent(read), ast.UnaryOp) and isinstance(module.parent(read).op, ast.Not):
            node, negated = module.parent(read), not negated
        both = module.parent(node)
        if isinstance(both, ast.BoolOp) and isinstance(both.op, ast.And) and not (negated or means_cuda):
            # A device other than the CPU is a GPU, so the machine need not be asked as well.
            is_all = all(value is node or asks_for_any_gpu(module, value) for value in both.values)
            node = both if is_all and "#" not in module.code(both) else node
        operator, name = "==" if means_cuda != negated else "!=", rewrite.quoted("cuda" if means_cuda else "cpu")
        rewrite.replace_operand(node, f"{device_at(rewrite)}.type {operator} {name}")


def _takes_a_flag(program: Program, call: ast.Call) -> bool:
    flags = {draft.module.enclosing(hit.site.node, ast.FunctionDef): draft for draft, hit in program.findings("TP003")}
    for _, definition in program.definitions(last_name(call.func)):
        members = definition.body if isinstance(definition, ast.ClassDef) else []
        if definition in flags or any(m in flags and getattr(m, "name", "") == "__init__" for m in members):
            return True
    return False


def pass_as_device(value: ast.expr, rewrite: Rewrite, *, negative: bool) -> None:
    """Turn the value given for a flag into one for `device`."""
    cpu = rewrite.quoted("cpu")
    on, off = (cpu, "None") if negative else ("None", cpu)
    if isinstance(value, ast.Constant):
        rewrite.replace(value, on if value.value else off)
    elif not negative and asks_for_any_gpu(rewrite.module, value):
        rewrite.replace(value, on)
    else:
        loose = isinstance(value, ast.IfExp | ast.Lambda | ast.NamedExpr)
        rewrite.surround(value, f"{on} if {'(' * loose}", f"{')' * loose} else {off}")


def device_choice(uses: list[FlagUses], helper: str, given: str) -> str:
    """An expression for the device that `given` (a name, or None) asks for, with the index that the code had."""
    if not any(use.placements for use in uses):
        raise CannotFix("no code was found that would use the device")
    indexes = {index for use in uses for index in use.indexes()}
    if indexes - {""} and indexes != {"0"}:
        raise CannotFix("the code under it picks among several GPUs")
    return f"{helper}(0 if {given} is None else {given})" if "0" in indexes else f"{helper}({given})"
