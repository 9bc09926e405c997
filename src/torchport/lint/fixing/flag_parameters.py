"""`--unsafe`: a `with_cuda` parameter becomes `device`, in the function and in every call of it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from torchport.lint.checks import NEGATIVE_FLAG_NAME
from torchport.lint.fixing.draft import Change, Draft
from torchport.lint.fixing.flag_uses import FlagUses, device_choice, pass_as_device
from torchport.lint.fixing.program import Program, real_name
from torchport.lint.layout import own_line_indent
from torchport.lint.module import Function, first_line, last_name, parameters, path_of
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.values import keyword, method, receiver, string, targets, unpacks

_DESCRIPTION = "a device such as mps or cpu; None picks the accelerator, if there is one"


class ParameterConversion:
    def __init__(self, program: Program, draft: Draft, flag: ast.arg) -> None:
        self.program, self.draft, self.module, self.flag = program, draft, draft.module, flag
        self.function = self.module.enclosing(flag, Function)
        owner = self.module.parent(self.function)
        self.owner = owner if isinstance(owner, ast.ClassDef) else None
        self.negative = bool(NEGATIVE_FLAG_NAME.fullmatch(flag.arg))
        self.nodes = list(self.module.walk(self.function))
        self._stores: set[ast.stmt] = set()  # `self.use_cuda = ...`, where the device must be kept too

    def changes(self) -> list[Change]:
        module, flag = self.module, self.flag
        reads = [n for n in self.nodes if path_of(n) == flag.arg and module.definitions(n)[:1] == [flag]]
        reads = self._until_reassigned(reads)
        self._refuse_the_untraceable(reads)
        attribute_reads = self._attribute_reads(reads)
        uses = FlagUses(self.program, self.draft, reads + attribute_reads, negative=self.negative)
        self._refuse_another_device(uses)
        changes = list(uses.changes(self._device_at, attribute_reads.__contains__))
        changes.append(self.program.rewrite(self.draft, self.function.body[0], partial(self._signature, uses)))
        changes += [
            self.program.rewrite(self.draft, store, partial(self._keep_device, store)) for store in self._stores
        ]
        for draft, call in self._calls():
            changes.append(self.program.rewrite(draft, call, partial(self._caller, draft, call)))
        return changes

    def _until_reassigned(self, reads: list[Any]) -> list[Any]:
        """After `use_cuda = use_cuda and ...`, the name is a local variable, which stays."""
        _, *assignments = self.module.bindings(self.flag.arg, self.function.body[0])
        if not assignments:
            return reads
        value = self.module.assigned(first := assignments[0])
        narrows = isinstance(value, ast.BoolOp) and any(part in reads for part in value.values)
        if len(assignments) > 1 or first not in self.function.body or not narrows:
            raise CannotFix("the function assigns to it")
        return [read for read in reads if isinstance(read.ctx, ast.Load) and read.lineno <= first.end_lineno]

    def _refuse_the_untraceable(self, reads: list[Any]) -> None:
        name = self.flag.arg
        if not reads:
            raise CannotFix("the function never reads it")
        decorators = map(self.module.code, self.function.decorator_list)
        if not all(code.startswith(("staticmethod", "classmethod", "torch.")) for code in decorators):
            raise CannotFix("a decorator may pass it by name")
        if any(last_name(node) in ("locals", "save_hyperparameters") for node in self.nodes):
            raise CannotFix("the function records its arguments by name")
        if self.function.name in ("forward", "__call__"):
            raise CannotFix("its calls cannot be found by name")
        for draft, node in self.program.nodes_with([f'"{name}"', f"'{name}'"] if name != "cuda" else []):
            if string(node) == name:
                raise CannotFix(f"a string names it at {draft.where(node)}")

    def _refuse_another_device(self, uses: FlagUses) -> None:
        """A local `device` is allowed only where it is the result of the flag."""
        if all((node.arg if isinstance(node, ast.arg) else path_of(node)) != "device" for node in self.nodes):
            return
        bindings = self.module.bindings("device", self.function.body[0])
        placed = {self.module.statement(call) for call in uses.placements}
        if not any(binding in placed and self.module.scope(binding) is self.function for binding in bindings):
            raise CannotFix("the function has another `device`")
        if any(isinstance(binding, ast.arg) for binding in bindings):
            raise CannotFix("the function has a `device` parameter already")

    # The flag as an attribute

    def _attribute_reads(self, reads: list[Any]) -> list[Any]:
        names = {name for read in reads for name in targets(self.module.statement(read)) if name.startswith("self.")}
        if self.owner is None:
            return []
        nodes = (node for node in self.module.walk(self.owner) if isinstance(node, ast.Attribute))
        return [
            node
            for node in nodes
            if path_of(node) in names and isinstance(node.ctx, ast.Load) and re.search("(?i)cuda|gpu", node.attr)
        ]

    @property
    def _device_attribute(self) -> str:
        assert self.owner is not None
        is_plain = all(last_name(base) in ("object", "Module") for base in self.owner.bases)
        is_taken = re.search(r"self\.device\b|def device\b", self.module.code(self.owner))
        return "self.device" if is_plain and not is_taken else "self.chosen_device"

    def _device_at(self, node: Any, read: Any, _rewrite: Rewrite) -> str:
        if any(parent is self.function for _, parent in self.module.lineage(node)):
            return "device"
        if not isinstance(read, ast.Attribute):
            raise CannotFix(f"it reaches {self.draft.where(node)} by a way that cannot be followed")
        (store, *others) = self.module.definitions(read)
        for draft, other in self.program.nodes_with([read.attr]):
            is_store = isinstance(other, ast.Attribute) and other.attr == read.attr and isinstance(other.ctx, ast.Store)
            if is_store and (not path_of(other).startswith("self.") or (others and draft is self.draft)):
                raise CannotFix(f"`{path_of(read)}` is set in more than one place")
        self._stores.add(store)
        return self._device_attribute

    def _keep_device(self, store: ast.stmt, rewrite: Rewrite) -> None:
        if (indent := own_line_indent(self.module, store)) is None:
            raise CannotFix("its attribute is not set on a line of its own")
        source = self.module.source
        end = source.line_starts[store.end_lineno - 1] + len(source.line(store.end_lineno))  # type: ignore[operator, arg-type]
        rewrite.replace_span(end, end, f"\n{indent}{self._device_attribute} = device")

    # The function

    def _signature(self, uses: FlagUses, rewrite: Rewrite) -> None:
        module, function = self.module, self.function
        default = dict(parameters(function))[self.flag]
        annotation = f'"{rewrite.torch}.device | str | None"' if self.flag.annotation else ""
        rewrite.replace(self.flag, f"device: {annotation}" if annotation else "device")
        if default is not None:
            if isinstance(default, ast.Constant) and default.value is None:
                raise CannotFix("its default, None, may mean something of its own")
            pass_as_device(default, rewrite, negative=self.negative)
        has_docstring = ast.get_docstring(function) is not None
        if has_docstring:
            self._docstring(function.body[0], rewrite)
        first = function.body[has_docstring]
        indent = own_line_indent(module, first)
        if indent is None:
            raise CannotFix("the function's body does not start on a line of its own")
        line = first_line(first)
        while module.source.line(line - 1).lstrip().startswith("#") and not module.source.line(line - 1).endswith(":"):
            line -= 1
        start = module.source.line_starts[line - 1]
        rewrite.replace_span(start, start, f"{indent}device = {device_choice([uses], rewrite.helper, 'device')}\n")

    def _docstring(self, docstring: ast.stmt, rewrite: Rewrite) -> None:
        """Rewrite the parameter's entry, in the Sphinx or Google style."""
        start, end = self.module.span(docstring)
        entry = re.compile(rf"(?m)^[ \t]*(?::param (?:bool )?)?({self.flag.arg}(?: ?\([^)\r\n]*\))?:[^\r\n\"']*)\r?$")
        if match := entry.search(self.module.text, start, end):
            rewrite.replace_span(*match.span(1), f"device: {_DESCRIPTION}")

    # Its callers

    def _names(self) -> set[str]:
        """What the function is called by: for a constructor, its class and the subclasses that inherit it."""
        if self.function.name != "__init__" or self.owner is None:
            return {self.function.name}
        names = [self.owner.name]
        for name in names:
            for draft, node in self.program.nodes_with([name]):
                inherits = isinstance(node, ast.ClassDef) and name in (real_name(draft, base) for base in node.bases)
                if inherits and node.name not in names and all(getattr(m, "name", "") != "__init__" for m in node.body):
                    names.append(node.name)
        return set(names)

    def _calls(self) -> Iterator[tuple[Draft, ast.Call]]:
        names = self._names()
        for name in names:
            if len(found := self.program.definitions(name)) > 1:
                raise CannotFix(f"`{name}` is defined more than once, also at {found[-1][0].where(found[-1][1])}")
        words = {*names, "super", "cls("}
        for draft in self.program.drafts:
            if any(name in draft.source.text for name in names):
                words.update(
                    alias for alias, target in draft.module.aliases.items() if target.rpartition(".")[2] in names
                )
        for draft, node in self.program.nodes_with(words):
            if isinstance(node, ast.Call) and self._reaches_constructor(draft, node, names):
                yield draft, node
            elif isinstance(node, ast.Name | ast.Attribute) and real_name(draft, node) in names:
                if self._is_someone_elses(draft, node):
                    continue
                user = draft.module.parent(node)
                if isinstance(user, ast.Call) and user.func is node:
                    yield draft, user
                elif not _is_mere_mention(draft, node, user):
                    raise CannotFix(f"the function is used without being called, at {draft.where(node)}")

    def _is_someone_elses(self, draft: Draft, node: Any) -> bool:
        is_method = self.owner is not None and self.function.name != "__init__"
        if draft.module.dotted(node).startswith("torch.") or not isinstance(node.ctx, ast.Load):
            return True
        if isinstance(node, ast.Name):
            bindings = draft.module.definitions(node)
            return is_method or any(not isinstance(binding, Function | ast.ClassDef) for binding in bindings)
        return not is_method and not draft.module.dotted(node)  # `model.train()` is not the function `train`

    def _reaches_constructor(self, draft: Draft, call: ast.Call, names: set[str]) -> bool:
        owner = draft.module.enclosing(call, ast.ClassDef)
        if self.function.name != "__init__":
            return False
        if path_of(call.func) == "cls":
            return owner is not None and owner.name in names
        if method(call) != "__init__":
            return False
        if isinstance(receiver(call), ast.Call):  # super()
            return owner is not None and any(real_name(draft, base) in names for base in owner.bases)
        return real_name(draft, receiver(call)) in names

    def _caller(self, draft: Draft, call: ast.Call, rewrite: Rewrite) -> None:
        if entry := keyword(call, self.flag.arg):
            start = draft.module.span(entry)[0]
            rewrite.replace_span(start, start + len(self.flag.arg), "device")
            pass_as_device(entry.value, rewrite, negative=self.negative)
            return
        if unpacks(call):
            raise CannotFix(f"it may be among the unpacked arguments at {draft.where(call)}")
        positional = self.function.args.posonlyargs + self.function.args.args
        if self.flag in positional:
            is_static = any(path_of(decorator) == "staticmethod" for decorator in self.function.decorator_list)
            passes_self = method(call) == "__init__" and not isinstance(receiver(call), ast.Call)
            position = positional.index(self.flag) - (self.owner is not None and not is_static and not passes_self)
            if position < len(call.args):
                pass_as_device(call.args[position], rewrite, negative=self.negative)


def _is_mere_mention(draft: Draft, node: ast.AST, user: Any) -> bool:
    """A base class, an annotation, `Class.attribute`, `isinstance` or `super`."""
    if isinstance(user, ast.ClassDef | ast.Attribute | ast.arg | Function) or node is getattr(user, "annotation", None):
        return True
    call = draft.module.enclosing(node, ast.Call)
    return call is not None and path_of(call.func) in ("isinstance", "issubclass", "super")
