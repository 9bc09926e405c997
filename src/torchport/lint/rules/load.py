"""A checkpoint remembers its devices, and one saved on CUDA does not load without CUDA."""

import ast
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from torchport.lint.checkpoints import harmless_name, looks_like_data
from torchport.lint.guards import leaves
from torchport.lint.module import Module
from torchport.lint.rewrite import Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.values import argument, keyword, method, string, targets, unpacks

_COUNTERS = re.compile(r"(?i).*(epoch|step|iter(ation)?)s?(_num)?|.*(args|config|options?)")


@rule("TP011", "load-without-map-location", (".load(", ".load ("), ast.Call)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """`torch.load` has no `map_location`."""
    if is_unmapped(module, call) and not harmless_name(module, call) and not looks_like_data(module, call):
        message = "Without `map_location`, a checkpoint that was saved on CUDA fails to load elsewhere. Pass one."
        yield Site(call, message, partial(add_map_location, call))


def is_unmapped(module: Module, call: Any) -> bool:
    """Whether this loads a file that another machine may have saved, and says nothing about devices."""
    if module.callee(call) not in ("torch.load", "torch.serialization.load"):
        return False
    if re.search(r"XLA|TPU|HPU", getattr(module.enclosing(call, ast.ClassDef), "name", "")):
        return False
    return argument(call, 1, "map_location") is None and not unpacks(call) and not _was_just_saved(module, call)


def _was_just_saved(module: Module, call: ast.Call) -> bool:
    """What this run has saved is on this run's devices."""
    if "saves" not in module.memo:
        saves = module.memo.setdefault("saves", {})
        for node in module.nodes_with(["save("]):
            if module.callee(node) == "torch.save" and (file := argument(node, 1, "f")):
                saves.setdefault((module.scope(node), module.code(file)), []).append(node)
    file = argument(call, 0, "f")
    earlier = module.memo["saves"].get((module.scope(call), module.code(file)), []) if file else []
    return any(save.lineno < call.lineno and not _are_alternatives(module, save, call) for save in earlier)


def _are_alternatives(module: Module, save: ast.Call, load: ast.Call) -> bool:
    """`if mode == "save": ...`, and then `else` or `if mode == "load"`."""
    around_save, around_load = (
        {
            id(module.position(child)[0])
            for child, parent in module.lineage(module.statement(call))
            if isinstance(parent, ast.If)
        }
        for call in (save, load)
    )
    returns = leaves(module.position(module.statement(save))[0])
    return bool(around_save - around_load) and (returns or bool(around_load - around_save))


def add_map_location(call: ast.Call, rewrite: Rewrite) -> None:
    if _is_only_copied_from(rewrite.module, call) or not rewrite.surroundings.names_a_device:
        rewrite.append_argument(call, f"map_location={rewrite.quoted('cpu')}")
        return
    # A plain device would also move what was saved from the CPU, such as a generator's state.
    code, is_object, is_name = rewrite.place()
    # The call may be working now, so a parameter that might be None or "auto" will not do.
    name = code if is_name else f"str({code if is_object else rewrite.machine()})"
    tags = ", ".join(map(rewrite.quoted, ("cuda:0", "mps")))
    rewrite.append_argument(call, f"map_location=dict.fromkeys([{tags}], {name})")


def _is_only_copied_from(module: Module, node: ast.expr, *, follow: bool = True) -> bool:
    """`load_state_dict` copies to wherever the model is."""
    key = None
    while isinstance(user := module.parent(node), ast.Subscript) and user.value is node:
        node, key = user, string(user.slice)
    if method(user) == "load_state_dict":
        # `assign=True` keeps the tensors themselves.
        return user.args[:1] == [node] and keyword(user, "assign") is None and len(user.args) < 3
    if not follow:
        reads_keys = (
            getattr(user, "attr", "") == "keys"
            or isinstance(user, ast.Delete)
            or node in getattr(user, "comparators", ())
        )
        return reads_keys or bool(key and _COUNTERS.fullmatch(key))
    if len(names := targets(user)) != 1 or not names[0].isidentifier():
        return False
    mentions = (name for name in module.nodes_with(names) if isinstance(name, ast.Name) and name.id == names[0])
    uses = [name for name in mentions if isinstance(name.ctx, ast.Load) and user in module.definitions(name)]
    return bool(uses) and all(_is_only_copied_from(module, use, follow=False) for use in uses)
