"""Whether a program needs a package that it guards: it does if some line would fail only when the package is absent."""

from __future__ import annotations

import ast
from types import FrameType
from typing import NamedTuple

from torchport.core.optional_imports import IMPORT_ERRORS, enclosing, tree_of
from torchport.standins.guards.project import files_that_mention
from torchport.standins.guards.trace import Scope, Trace, World
from torchport.standins.guards.values import UNKNOWN, Names

# FlashAttention 3 has changed what it returns since Wan2.1 and others were written for it, and 2 has not.
_PREFERRED = {"flash_attn_interface": "flash_attn", "flash_attn_3": "flash_attn"}
_ROUNDS = 3  # a function may return an attribute that was set from a flag


class Assessment(NamedTuple):
    wanted: bool = False
    names: frozenset[str] = frozenset()  # the dotted names that the program takes from the package once it finds it


class _Pair(NamedTuple):
    present: Trace
    absent: Trace


def assess(package: str, guard: FrameType, importer: FrameType, requested: bool, last_resort: bool) -> Assessment:
    """`guard` is the frame that probes for the package, or that would catch the error of `importer`.

    A package that the project has `requested` is wanted even if the program can do without it. A `last_resort`
    is not wanted if the program has a fallback, even though some other line would fail.
    """
    try:
        return _assess(package, guard, importer, requested, last_resort)
    except RecursionError:  # generated code
        return Assessment()


def mentions(text: str, package: str) -> bool:
    """Whether a message names the package, as "Flash Attention" names flash_attn."""
    plain = "".join(filter(str.isalnum, text.lower()))
    name = package.lower().replace("_", "")
    return name in plain or name.replace("attn", "attention") in plain


def _assess(package: str, guard: FrameType, importer: FrameType, requested: bool, last_resort: bool) -> Assessment:
    # A library's helper, whose callers cannot be followed, is not worth parsing.
    if not requested and "find_spec" in guard.f_code.co_names and not _spells(guard, package):
        return Assessment()
    tree = tree_of(guard)
    world = _world(package, tree, guard.f_lineno) if tree else None
    if tree is None or world is None:
        return Assessment(requested)
    if (world.guard is None and not requested) or (package in _PREFERRED and _imports(tree, _PREFERRED[package])):
        return Assessment()
    home = _both(tree, world, world._replace(present=False))
    flags = _differences(home.present.variables, home.absent.variables)
    members = _differences(home.present.members, home.absent.members)
    words = {name.removesuffix("()") for name in flags | members} | (_unused([home]) & home.present.variables.keys())
    name = tuple(str(guard.f_globals.get("__name__")).split("."))
    worlds = [
        World(package, present, None, None, name, {flag: trace.variables.get(flag, UNKNOWN) for flag in flags})
        for present, trace in zip((True, False), home, strict=True)
    ]
    seeds = [{member: trace.members.get(member, UNKNOWN) for member in members} for trace in home]
    others = files_that_mention(words if world.guard else {package}, guard)
    pairs = [home, *(_both(other, worlds[0], worlds[1], *seeds) for other in others)]
    if last_resort and any(pair.absent.reached.results - pair.present.reached.results for pair in pairs):
        return Assessment()
    names = {name for pair in pairs for name in _gained(pair, world)}
    if importer.f_globals is not guard.f_globals and (inner := tree_of(importer)):
        names |= {name for name, _ in Trace(inner, World(package, True, None), {}).reached.names}
    unused = _unused(pairs)
    return Assessment(requested or any(_fails(pair, package, unused) for pair in pairs), frozenset(names))


def _spells(frame: FrameType, package: str) -> bool:
    return any(isinstance(each, str) and each.partition(".")[0] == package for each in frame.f_code.co_consts)


def _world(package: str, tree: ast.Module, line: int) -> World:
    around = enclosing(tree, line)
    for node in ast.walk(around[-1]) if around else ():
        if isinstance(node, ast.Call) and node.lineno == line and _probed_by(node) == package:
            return World(package, True, node)
    for node, inner in reversed(list(zip(around, around[1:], strict=False))):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            break
        if not isinstance(node, ast.Try | ast.With) or inner not in node.body:
            continue
        if node.handlers if isinstance(node, ast.Try) else "suppress" in ast.unparse(node.items[0]):
            # Each import of the block must get the same answer, so the first one counts as the one that fails.
            failing = next(each for each in node.body if each is inner or _imports(each, package))
            return World(package, True, node, failing)
    return World(package, True, None)


def _probed_by(call: ast.Call) -> str:
    """The package that a call of `find_spec` spells out."""
    is_probe = call.args and ast.unparse(call.func).endswith("find_spec")
    return str(getattr(call.args[0], "value", "")).partition(".")[0] if is_probe else ""


def _imports(code: ast.AST, package: str) -> bool:
    nodes = [node for node in ast.walk(code) if isinstance(node, ast.Import | ast.ImportFrom)]
    modules = (getattr(node, "module", None) or alias.name for node in nodes for alias in node.names)
    return any(module.partition(".")[0] == package for module in modules)


def _both(tree: ast.Module, present: World, absent: World, *seeds: Names) -> _Pair:
    """Trace the file both ways, and again while that shows more attributes and results to depend on the package."""
    seeds = known = seeds or ({}, {})
    for _ in range(_ROUNDS):
        pair = _Pair(Trace(tree, present, known[0]), Trace(tree, absent, known[1]))
        found = _differences(pair.present.members, pair.absent.members)
        if found <= known[0].keys():
            break
        known = tuple(
            {**seed, **{name: trace.members.get(name, UNKNOWN) for name in found}}
            for seed, trace in zip(seeds, pair, strict=True)
        )
    return pair


def _differences(first: Names, second: Names) -> set[str]:
    return {name for name in first.keys() | second.keys() if first.get(name, UNKNOWN) != second.get(name, UNKNOWN)}


def _gained(pair: _Pair, world: World) -> set[str]:
    """The names that are taken because the package is found, except on lines that would fail without it too."""
    present, absent = pair.present.reached, pair.absent.reached
    lost = {node.lineno for node in absent.misuses}
    anyway = absent.names if world.guard else set()  # if the guard cannot be followed, none is known to be
    return {name for name, line in present.names - anyway if line not in lost}


def _unused(pairs: list[_Pair]) -> set[str]:
    """The functions and classes that are used only when the package is present."""
    with_it = {name for pair in pairs for name, _ in pair.present.reached.mentions}
    without: set[tuple[str, Scope]] = set().union(*(pair.absent.reached.mentions for pair in pairs))
    unused: set[str] = set()
    while (more := with_it - {name for name, scope in without if unused.isdisjoint(scope)}) != unused:
        unused = more
    return unused


def _fails(pair: _Pair, package: str, unused: set[str]) -> bool:
    present, absent = pair.present.reached, pair.absent.reached
    if any(node not in present.misuses and unused.isdisjoint(scope) for node, scope in absent.misuses.items()):
        return True
    # A fallback's own check of its arguments is no sign, unless it says that the package would do better.
    return any(
        present.conditions.issuperset(conditions) or _blames(node, package)
        for node, conditions in absent.stops.items()
        # With the package, a flag may still depend on its version: then a certain failure becomes a possible one.
        if node not in present.stops or (present.stops[node] and not conditions)
    )


def _blames(stop: ast.stmt, package: str) -> bool:
    text = ast.unparse(stop)
    return mentions(text, package) or any(error in text for error in IMPORT_ERRORS)
