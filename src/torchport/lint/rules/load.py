"""A checkpoint remembers its devices, and one saved on CUDA does not load without CUDA."""

import ast
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from torchport.lint.checkpoints import harmless_name, looks_like_data
from torchport.lint.guards import leaves
from torchport.lint.module import Module
from torchport.lint.nearby_device import Nearby, nearby_device
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.values import argument, keyword, method, string, targets, unpacks

_A_DEVICE = re.compile(r"(?i)cuda|gpu|\bmps|device|accelerat|\.to\(")
_OWN_LOADER = re.compile(r"def load_state_dict\(")  # it may keep the tensors that it is given
_OTHER_GPUS = re.compile(r"accelerator|\bmps")
_PLACES_ON_CUDA = re.compile(r"cuda|_pick_device")
_NUMBERS = re.compile(
    r"(?i)(?!.*time).*(epoch|step|iter(ation)?)s?(_num)?|.*(args|config|options?)"
    r"|(\w+_)?(acc(uracy)?|loss|score|prec(ision)?)\d*"
)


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
    module, uses = rewrite.module, _uses(rewrite.module, call)
    mentions = rewrite.surroundings.mentions
    is_indifferent = uses and all(_is_indifferent(module, use) for use in uses) and not mentions(_OWN_LOADER)
    variable = getattr(module.parent(call), "targets", [None])[0]
    if is_indifferent and isinstance(variable, ast.Name):
        is_indifferent = not rewrite.surroundings.use_elsewhere(variable)
    if is_indifferent or not mentions(_A_DEVICE):
        rewrite.append_argument(call, f"map_location={rewrite.quoted('cpu')}")
        return
    # The call may be working now, so a parameter that might be None or "auto" will not do.
    nearby = nearby_device(module, call)
    if nearby is None or not (nearby.is_object or nearby.is_name):
        if not module.mentions(_PLACES_ON_CUDA) and module.mentions(_OTHER_GPUS):
            raise CannotFix("it does not show where the tensors should go")
        nearby = Nearby(rewrite.machine(), True)
    # A plain device would also move what was saved from the CPU, such as a generator's state.
    name = nearby.code if nearby.is_name else f"str({nearby.code})"
    tags = ", ".join(map(rewrite.quoted, ("cuda:0", "mps")))
    rewrite.append_argument(call, f"map_location=dict.fromkeys([{tags}], {name})")


def _uses(module: Module, call: ast.Call) -> list[ast.expr]:
    """The expressions that hold what was loaded, or an item of it."""
    statement, found = module.parent(call), [call]
    if len(names := targets(statement)) == 1 and names[0].isidentifier():
        mentions = (name for name in module.nodes_with(names) if isinstance(name, ast.Name) and name.id == names[0])
        found = [name for name in mentions if isinstance(name.ctx, ast.Load) and statement in module.definitions(name)]  # type: ignore[misc]
    return [_whole_item(module, node) for node in found]


def _whole_item(module: Module, node: ast.expr) -> ast.expr:
    while isinstance(user := module.parent(node), ast.Subscript) and user.value is node:
        node = user
    return node


def _is_indifferent(module: Module, use: ast.expr) -> bool:
    """`load_state_dict` copies to wherever the model is, unless `assign=True`."""
    user = module.parent(use)
    if method(user) == "load_state_dict":
        return user.args[:1] == [use] and keyword(user, "assign") is None and len(user.args) < 3
    if getattr(user, "attr", "") in ("keys", "cpu", "cuda") or isinstance(user, ast.Delete):
        return True
    is_searched = isinstance(user, ast.Compare) and isinstance(user.ops[0], ast.In | ast.NotIn) and use is not user.left
    return is_searched or bool(_NUMBERS.fullmatch(string(getattr(use, "slice", None)) or ""))
