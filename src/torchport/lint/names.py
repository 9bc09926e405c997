"""The names under which a program keeps a value: variables, options, fields, keys and environment variables."""

from __future__ import annotations

import ast
import re
from typing import Any

from torchport.lint.module import Function, Module, last_name, parameters, path_of
from torchport.lint.values import argument, method, string

# argparse, optparse and click take an option's spellings first and its `default=` by name.
_DECLARES_AN_OPTION = {"add_argument", "add_option", "addoption", "option", "argument"}
# dataclasses, attrs, pydantic, typer and traitlets: the call stands for its default.
_DECLARES_A_FIELD = {"field", "Field", "ib", "attrib", "Option", "Argument", "Unicode"}
_FACTORIES = ("default_factory", "factory")
# A function that looks a key up -> the position of the key. The default follows it.
_LOOKUPS = {"get": 0, "getenv": 0, "pop": 0, "setdefault": 0, "putenv": 0, "DEFINE_string": 0, "DEFINE_enum": 0}
_LOOKUPS |= {"getattr": 1, "setattr": 1}


def declared_option(call: ast.AST) -> str:
    """The name of the command-line option that a call declares, else ""."""
    if not isinstance(call, ast.Call) or last_name(call.func) not in _DECLARES_AN_OPTION:
        return ""
    spellings = [text for text in map(string, call.args) if text]
    longest = max(spellings, key=lambda text: (text.isidentifier(), text.startswith("--")), default="")
    return string(argument(call, None, "dest")) or longest.partition("/")[0].lstrip("-").replace("-", "_")


def passed_on(module: Module, node: Any) -> tuple[Any, list[str]]:
    """The outermost expression that can evaluate to `node`, and the keys for which `node` is the default on the way."""
    keys: list[str] = []
    while True:
        parent = module.parent(node)
        call = module.parent(parent) if isinstance(parent, ast.keyword) else parent
        called = last_name(call.func) if isinstance(call, ast.Call) else ""
        if isinstance(parent, ast.IfExp | ast.BoolOp) and node is not getattr(parent, "test", None):
            keys += [_key_of(other) for other in getattr(parent, "values", ()) if other is not node]
            node = parent
        elif called in _LOOKUPS and node is argument(call, _LOOKUPS[called] + 1, "default"):
            keys.append(_key_of(call))
            node = call
        elif called in _DECLARES_A_FIELD and node is argument(call, 0, "default"):
            node = call
        elif isinstance(parent, ast.Lambda) and getattr(module.parent(parent), "arg", "") in _FACTORIES:
            node = module.parent(module.parent(parent))
        else:
            return node, keys


def _key_of(node: Any) -> str:
    """What a lookup, or the `x.name` of `x.name or default`, asks for."""
    if isinstance(node, ast.Call) and (called := last_name(node.func)) in _LOOKUPS:
        return string(argument(node, _LOOKUPS[called], "key")) or ""
    return last_name(node)


def names_of(module: Module, node: Any) -> list[str]:
    """Every name that the value of `node` gets, other than as a call's keyword."""
    node, keys = passed_on(module, node)
    return keys + _direct_names(module, node, module.parent(node))


def _direct_names(module: Module, node: Any, parent: Any) -> list[str]:
    if isinstance(parent, ast.keyword):
        return [declared_option(module.parent(parent))] if parent.arg == "default" else []
    if isinstance(parent, ast.arguments):
        return [name.arg for name, default in parameters(module.parent(parent)) if default is node]
    if isinstance(parent, ast.Return):
        return [getattr(module.enclosing(parent, Function), "name", "")]
    if isinstance(parent, ast.Dict):
        return [string(key) or "" for key, value in zip(parent.keys, parent.values, strict=True) if value is node]
    if isinstance(parent, ast.Call) and node in parent.args:
        return [parameter.arg] if (parameter := parameter_for(module, parent, node)) else []
    if isinstance(parent, ast.Tuple) and isinstance(statement := module.parent(parent), ast.Assign):
        stores = getattr(statement.targets[0], "elts", [])
        return [path_of(stores[parent.elts.index(node)])] if len(stores) == len(parent.elts) else []
    if isinstance(parent, ast.Assign | ast.AnnAssign) and node is parent.value:
        stores = parent.targets if isinstance(parent, ast.Assign) else [parent.target]
        return [path_of(store) or string(getattr(store, "slice", None)) or "" for store in stores]
    return []


def parameter_for(module: Module, call: ast.Call, given: ast.expr) -> ast.arg | None:
    """For a positional argument of one of the file's own functions or classes."""
    if not isinstance(call.func, ast.Name) or len(found := module.definitions(call.func)) != 1:
        return None
    function, position = found[0], call.args.index(given)
    if isinstance(function, ast.ClassDef):
        function = next((member for member in function.body if getattr(member, "name", "") == "__init__"), None)
        position += 1
    named = function.args.posonlyargs + function.args.args if isinstance(function, Function) else []
    return named[position] if position < len(named) else None


def reads_of(module: Module, binding: Any, name: str) -> list[ast.Name]:
    """Where the variable that a parameter or a statement binds is read."""
    if ("reads", name) not in module.memo:
        nodes = module.nodes_with([name if len(name) > 3 else re.compile(rf"{name}\b")])  # a short one is in many words
        module.memo["reads", name] = [
            node for node in nodes if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)
        ]
    return [node for node in module.memo["reads", name] if binding in module.definitions(node)]


def all_uses(module: Module, function: Function) -> list[Any]:
    """Of a private function, or one at the top of a script. None of any other, which other files may use."""
    is_private = re.match(r"_[^_]", function.name)
    is_a_program = module.mentions("__main__") or module.mentions("unittest.TestCase")
    if not (is_private or (module.parent(function) is module.tree and is_a_program)):
        return []
    nodes = module.nodes_with([function.name])
    return [node for node in nodes if last_name(node) == function.name and (is_private or isinstance(node, ast.Name))]


def option_default(module: Module, node: ast.AST) -> ast.expr | None:
    """The default of the option that `args.name` reads, if this file declares it."""
    if not isinstance(node, ast.Attribute):
        return None
    word = max(node.attr.split("_"), key=len)  # the option may be spelled with hyphens
    calls = (call for call in module.nodes_with([word]) if method(call) == "add_argument")
    return next((argument(call, None, "default") for call in calls if declared_option(call) == node.attr), None)
