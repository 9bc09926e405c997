"""Which findings a machine without CUDA never gets to, judging by all the files of the given folders.

Any doubt keeps the finding. A name that is published or registered counts as reached, as does a library's unused one.
"""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from torchport.lint.checks import CUDA_WORD
from torchport.lint.guards import is_called_only_with_cuda
from torchport.lint.in_tests import is_test_file
from torchport.lint.module import Function, Module, last_name
from torchport.lint.names import reads_of
from torchport.lint.off_mps import is_off_mps, names_around
from torchport.lint.project import Project, Use
from torchport.lint.source import Unreadable
from torchport.lint.uses import defaulted_parameter, is_passed
from torchport.lint.values import cuda_name, method, targets

_MAX_DEPTH = 5  # from a function to its callers
# These leave the calling of a function to those who name it.
_PLAIN_DECORATOR = re.compile(
    r"(torch|functools|contextlib|typing)\.|(static|class)method|(cached_)?property|contextmanager|(lru_)?cache\b"
    r"|dataclass|(pytest\.)?fixture(?!.*autouse)",
    re.DOTALL,
)
_CALLS_BY_NAME = re.compile(r"globals\(\)|locals\(\)|vars\(\)|eval\((?!\))|exec\(|Fire\(\)|sys\.modules")
_CATCHES_A_FAILED_IMPORT = re.compile(r"ImportError|ModuleNotFoundError|Exception")


class Reach:
    def __init__(self, project: Project, sites: list[tuple[Module, str, ast.AST]]) -> None:
        self._project = project
        self._unimportable = {  # without CUDA
            module for module, code, node in sites if code in ("TP016", "TP022") and module.scope(node) is module.tree
        }
        self._choose_a_device = {module for module, code, _ in sites if code in ("TP001", "TP002")}
        self._known: dict[object, bool] = {}
        self._depth = 0

    def misses(self, module: Module, code: str, node: ast.AST) -> bool:
        if not self._project.surrounds(module):
            return False
        try:
            is_a_gap_in_a_test = code in ("TP013", "TP014") and is_test_file(module)
            if is_a_gap_in_a_test and (not self._may_test_on_mps(module) or self._is_skipped_on_mps(module, node)):
                return True
            return (
                self._is_unused_default(module, node)
                or self._is_unused_name(module, node)
                or self._lies_in_cuda_code(module, node)
            )
        except (Unreadable, RecursionError):  # a file that may hold a use cannot be read
            return False

    def _may_test_on_mps(self, module: Module) -> bool:
        """It does now, or will once its choice of a device is ported."""
        return module in self._choose_a_device or self._project.has_tests_for_mps

    def _is_skipped_on_mps(self, module: Module, node: ast.AST) -> bool:
        words = self._project.skipped_on_mps(module)
        if is_off_mps(module, node) or any(
            word in name.lower() for name in names_around(module, node) for word in words
        ):
            return True
        helper = module.scope(node)
        if helper is module.tree or not _has_named_uses_only(module, helper):
            return False
        return self._remember(("skipped", helper), self._is_used_only_where_skipped, module, helper)

    def _is_used_only_where_skipped(self, module: Module, helper: Function) -> bool:
        uses = self._uses_outside(module, helper)
        return self._holds_for_all(module, uses, lambda use: self._is_skipped_on_mps(*use))

    def _is_unused_default(self, module: Module, node: ast.AST) -> bool:
        """Every call passes its own value."""
        if (found := defaulted_parameter(module, node)) is None:
            return False
        function, parameter = found
        owner = module.parent(function)
        called = owner if function.name == "__init__" and isinstance(owner, ast.ClassDef) else function
        if not all(_has_named_uses_only(module, each) for each in {called, function} if each.name != "__init__"):
            return False

        def passes(use: Use) -> bool:
            call = _call_of(use)
            return call is not None and is_passed(module, function, parameter, call)

        return self._holds_for_all(module, self._project.uses(module, called, called.name), passes)

    def _is_unused_name(self, module: Module, node: ast.AST) -> bool:
        """Naming CUDA raises nothing, and the variable that holds the name is read only with CUDA."""
        statement = module.statement(node)
        if not cuda_name(node) or len(names := targets(statement)) != 1 or not names[0].isidentifier():
            return False
        calls = (part for part in ast.walk(statement) if isinstance(part, ast.Call))
        if any(module.callee(call) != "torch.device" for call in calls):
            return False
        if module.parent(statement) is module.tree:
            return self._holds_for_all(module, self._project.uses(module, statement, names[0]))
        is_local = isinstance(module.enclosing(statement, Function | ast.ClassDef), Function)
        reads = reads_of(module, statement, names[0]) if is_local else []
        return self._holds_for_all(module, (Use(module, read) for read in reads))

    def _needs_cuda(self, use: Use) -> bool:
        return is_called_only_with_cuda(*use) or self._lies_in_cuda_code(*use)

    def _lies_in_cuda_code(self, module: Module, node: ast.AST) -> bool:
        waits_for_a_call = False  # a class's body and a computed default run at import
        for child, parent in module.lineage(node):
            if isinstance(parent, Function):
                is_computed_default = isinstance(child, ast.arguments) and method(node) == "cuda"
                waits_for_a_call = waits_for_a_call or not is_computed_default
            is_definition = waits_for_a_call and isinstance(parent, Function | ast.ClassDef)
            if is_definition and self._remember(parent, self._is_used_only_with_cuda, module, parent):
                return True
        return self._remember(module.tree, self._is_imported_only_with_cuda, module)

    def _remember(self, key: object, question: Callable[..., bool], *arguments: Any) -> bool:
        if key not in self._known and self._depth < _MAX_DEPTH:
            self._known[key] = False  # functions may call each other
            self._depth += 1
            try:
                self._known[key] = question(*arguments)
            finally:
                self._depth -= 1
        return self._known.get(key, False)

    def _is_used_only_with_cuda(self, module: Module, definition: Any) -> bool:
        if not _has_named_uses_only(module, definition):
            return False
        outside = self._uses_outside(module, definition)
        if _has_no_other_users(module, definition) and self._project.is_whole(module):
            return all(map(self._needs_cuda, outside))
        if _is_named_for_cuda(definition):  # its users know what it needs, so only a call can show otherwise
            calls = (use for use in outside if isinstance(use.node, ast.Name | ast.Attribute))
            return all(map(self._needs_cuda, calls))
        return self._holds_for_all(module, outside)

    def _uses_outside(self, module: Module, definition: Any) -> Iterable[Use]:
        if isinstance(module.enclosing(definition, Function | ast.ClassDef), Function):
            uses: Iterable[Use] = (Use(module, read) for read in reads_of(module, definition, definition.name))
        else:
            uses = self._project.uses(module, definition, definition.name)
        return (use for use in uses if all(parent is not definition for _, parent in use.module.lineage(use.node)))

    def _is_imported_only_with_cuda(self, module: Module) -> bool:
        """Only a file that cannot be imported without CUDA is looked into. Others rarely are guarded."""
        if module not in self._unimportable or "__main__" in module.text:
            return False
        return self._holds_for_all(module, self._project.imports(module), _survives_a_failed_import)

    def _holds_for_all(self, home: Module, uses: Iterable[Use], excuse: Callable[[Use], bool] | None = None) -> bool:
        """There are uses, and each has the `excuse` or needs CUDA."""
        is_used = False
        for use in uses:
            is_excused = excuse is not None and excuse(use)
            if not (is_excused or self._needs_cuda(use)):
                return False
            # What only tests use is there for the users of a library.
            is_used = is_used or is_test_file(home) or not is_test_file(use.module)
        return is_used


def _has_named_uses_only(module: Module, definition: Any) -> bool:
    """Not if Python, a test runner, a registry or a base class may call it."""
    name, owner = definition.name, module.enclosing(definition, Function | ast.ClassDef)
    if re.match(r"__.*__$|(?i:test|set_?up|tear_?down)" if is_test_file(module) else r"__.*__$", name):
        return False
    if not all(_PLAIN_DECORATOR.match(module.code(mark)) for mark in definition.decorator_list):
        return False
    if isinstance(definition, ast.ClassDef):
        return not (is_test_file(module) and "def test" in module.code(definition))
    may_override = isinstance(owner, ast.ClassDef) and any(last_name(base) != "object" for base in owner.bases)
    return not may_override or (name != "forward" and is_test_file(module)) or _is_called_here(module, name)


def _has_no_other_users(module: Module, definition: Any) -> bool:
    """A helper of the tests, or a function of a script outside any package, never runs if nothing names it."""
    if not isinstance(definition, Function) or module.enclosing(definition, Function | ast.ClassDef):
        return False
    if module.mentions(_CALLS_BY_NAME) or definition.name.startswith(("test_", "pytest_")):
        return False
    folder = os.path.dirname(os.path.abspath(module.source.path))
    if os.path.basename(folder) == "tests":
        return True
    return "__main__" in module.text and not os.path.exists(os.path.join(folder, "__init__.py"))


def _is_named_for_cuda(definition: Any) -> bool:
    """`to_cuda(batch)` is plain placement."""
    return bool(CUDA_WORD.search(definition.name)) and not re.search(
        r"(?i)to_?cuda|(no|non|without)_?cuda", definition.name
    )


def _is_called_here(module: Module, name: str) -> bool:
    """A private method that its own class calls is no hook of a base class."""
    return name.startswith("_") and f"self.{name}(" in module.text


def _call_of(use: Use) -> ast.Call | None:
    """The call that a use makes; for a base class, the subclass's `super().__init__(...)`."""
    module, user = use.module, use.module.parent(use.node)
    if isinstance(user, ast.ClassDef) and user.bases == [use.node]:
        calls = (node for node in module.walk(user) if method(node) == "__init__")
        return next((call for call in calls if module.code(call).startswith("super(")), None)
    is_unbound = isinstance(use.node, ast.Attribute) and last_name(use.node.value)[:1].isupper()
    return user if isinstance(user, ast.Call) and user.func is use.node and not is_unbound else None


def _survives_a_failed_import(use: Use) -> bool:
    module = use.module
    for child, parent in module.lineage(use.node):
        if isinstance(parent, ast.Try) and child in parent.body:
            return any(
                (handler.type is None or _CATCHES_A_FAILED_IMPORT.search(module.code(handler.type)))
                and not isinstance(handler.body[-1], ast.Raise)
                for handler in parent.handlers
            )
    return False
