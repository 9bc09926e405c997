"""Whether a script is sure to raise for want of CUDA. No fix can then make it worse."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchport.lint.engine import Hit
from torchport.lint.fixing.draft import Draft
from torchport.lint.fixing.groups import imported_by, with_imports
from torchport.lint.module import Function, Module, last_name
from torchport.lint.values import is_tensor, latest_value, method, receiver

_MAX_CALLS = 3  # deep, from the top level
_EXITS = {"exit", "quit", "_exit", "SystemExit"}
_OWN_CUDA = re.compile(r"def cuda\(|(Tensor|Module)\.cuda *=")
_HAS_WEIGHTS = re.compile(r"Linear|Conv|Embedding|Batch|LSTM|GRU|RNN|Transformer|Attention|Sequential|Para")
_NO_WEIGHTS = re.compile(r"(?i)loss|criteri|metric|transforms?$|augment|normali[sz]|pool|sampl")
_MAY_BE_SKIPPED = ast.IfExp | ast.BoolOp | ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def is_sure_to_stop(start: Draft) -> bool:
    loaded = [start]
    for draft in loaded:
        loaded += (other for other in _imported_at_once(draft) if other not in loaded)
    if any(_OWN_CUDA.search(draft.source.text) for draft in with_imports(start)):
        return False
    return any(_stops(draft, is_main=draft is start) for draft in loaded)


def _imported_at_once(draft: Draft) -> list[Draft]:
    if not draft.imports:
        return []
    module = draft.module
    imports = (s for s in _surely_run(module, module.tree.body, 0, False) if isinstance(s, ast.Import | ast.ImportFrom))
    return imported_by(draft, imports)


def _stops(draft: Draft, *, is_main: bool) -> bool:
    stoppers = {draft.module.statement(hit.site.node) for hit in draft.findings() if _raises(draft.module, hit)}
    return bool(stoppers) and not stoppers.isdisjoint(
        _surely_run(draft.module, draft.module.tree.body, _MAX_CALLS, is_main)
    )


def _raises(module: Module, hit: Hit) -> bool:
    node, user = hit.site.node, module.parent(hit.site.node)
    if any(isinstance(parent, _MAY_BE_SKIPPED) for _, parent in module.lineage(node)):
        return False
    if hit.code == "TP001":
        call = module.parent(user) if isinstance(user, ast.keyword) else user
        is_made_there = isinstance(user, ast.keyword) and module.callee(call).count(".") == 1 and user.arg == "device"
        if method(node) == "cuda" or method(call) == "to":
            return not _may_hold_no_tensor(module, receiver(node if method(node) == "cuda" else call))
        return is_made_there and module.callee(call).startswith("torch.")
    if hit.code == "TP017":  # a quiet exit counts as working
        return isinstance(node, ast.Assert) or (
            isinstance(last := node.body[-1], ast.Raise) and "SystemExit" not in module.code(last)
        )
    if hit.code == "TP006":
        return getattr(user, "func", None) is node or method(user) in ("type", "set_default_tensor_type")
    if hit.code == "TP018" and method(node) in ("set_device", "device"):  # these do nothing with -1
        return all(isinstance(index, ast.Constant) for index in [*node.args, *node.keywords])
    return hit.code in ("TP008", "TP009", "TP018")


def _may_hold_no_tensor(module: Module, moved: Any) -> bool:
    """Moving a module without parameters, such as a loss, works on any machine."""
    value: Any = (latest_value(module, moved) if isinstance(moved, ast.Name) else None) or moved
    if is_tensor(module, value):
        return False
    if (name := module.callee(value)).startswith("torch.nn."):
        return not _HAS_WEIGHTS.search(name) or name.endswith("Loss")
    maker = value.func if isinstance(value, ast.Call) else value
    classes = (own for own in module.definitions(maker) if isinstance(own, ast.ClassDef))
    is_bare = any("__init__" not in module.code(own) and "Module" in map(last_name, own.bases) for own in classes)
    return is_bare or any(_NO_WEIGHTS.search(last_name(part)) for part in (moved, maker))


def _surely_run(module: Module, block: list[Any], calls: int, is_main: bool) -> Iterator[ast.stmt]:
    for statement in block:
        if isinstance(statement, Function | ast.ClassDef):
            continue
        yield statement
        if (isinstance(statement, ast.With) and not suppresses(statement)) or (
            is_main and _is_main_block(module, statement)
        ):
            yield from _surely_run(module, statement.body, calls, is_main)
        elif calls and isinstance(statement, ast.Expr | ast.Assign) and isinstance(statement.value, ast.Call):
            module.own_nodes(statement)
            definitions = module.definitions(statement.value.func)
            if len(definitions) == 1 and isinstance(function := definitions[0], ast.FunctionDef):
                is_wrapped = any(not module.code(wrapper).startswith("torch.") for wrapper in function.decorator_list)
                is_generator = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))
                yield from _surely_run(module, [] if is_generator or is_wrapped else function.body, calls - 1, is_main)
        if any(isinstance(node, ast.Return) for node in ast.walk(statement)) or _may_exit(
            module, statement, _MAX_CALLS
        ):
            return


def _may_exit(module: Module, code: ast.AST, calls: int) -> bool:
    names = {last_name(node) for node in ast.walk(code)}
    functions = (node for node in module.tree.body if isinstance(node, Function) and node.name in names)
    return not names.isdisjoint(_EXITS) or any(calls and _may_exit(module, node, calls - 1) for node in functions)


def suppresses(statement: ast.AST) -> bool:
    return isinstance(statement, ast.With) and any("suppress" in ast.unparse(item) for item in statement.items)


def _is_main_block(module: Module, statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and module.code(statement.test).replace("'", '"') == '__name__ == "__main__"'
