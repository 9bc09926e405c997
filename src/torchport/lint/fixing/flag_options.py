"""`--unsafe`: argparse's `--with_cuda` becomes `--device`."""

from __future__ import annotations

import ast
from functools import partial
from typing import Any

from torchport.lint.availability import asks_for_any_gpu
from torchport.lint.checks import NEGATIVE_FLAG_NAME
from torchport.lint.fixing.draft import Change, Draft
from torchport.lint.fixing.flag_uses import FlagUses, device_choice
from torchport.lint.fixing.program import Program
from torchport.lint.module import last_name, path_of
from torchport.lint.rewrite import CannotFix, Rewrite
from torchport.lint.values import argument, method, option_name, receiver, string, targets

_HELP = "a device such as cuda, mps or cpu"


def option_changes(program: Program, draft: Draft, call: ast.Call) -> list[Change]:
    name = option_name(call)
    negative = bool(NEGATIVE_FLAG_NAME.fullmatch(name))
    parsing = (
        node for _, node in program.nodes_with(["parse_"]) if method(getattr(node, "value", None)) == "parse_args"
    )
    namespaces = {"args", *(path.rpartition(".")[2] for statement in parsing for path in targets(statement))}
    _refuse_the_untraceable(program, call, namespaces)
    reads: dict[Draft, list[Any]] = {}
    for other, node in program.nodes_with([name]):
        if isinstance(node, ast.Attribute) and node.attr == name and not other.module.dotted(node).startswith("torch."):
            if last_name(node.value) in namespaces and path_of(node) and isinstance(node.ctx, ast.Load):
                reads.setdefault(other, []).append(node)
            elif path_of(node.value) != "self" and not other.module.is_called(node):
                raise CannotFix(f"it is set, or read from an unknown object, at {other.where(node)}")
    if not reads:
        raise CannotFix("no code that reads it was found")
    uses = [FlagUses(program, other, nodes, negative=negative) for other, nodes in reads.items()]

    device_choice(uses, "", "")  # refuses what cannot be converted

    def device_at(node: Any, read: Any, rewrite: Rewrite) -> str:
        module, given = rewrite.module, f"{path_of(read.value)}.device"
        if module.scope(read) not in (module.scope(node), module.tree):
            raise CannotFix(f"it reaches line {node.lineno} through a variable")
        return given if isinstance(node, ast.Constant) else device_choice(uses, rewrite.helper, given)

    changes = [change for use in uses for change in use.changes(device_at, lambda _: False)]
    return [*changes, program.rewrite(draft, call, partial(_declare, call, negative))]


def _refuse_the_untraceable(program: Program, call: ast.Call, namespaces: set[str]) -> None:
    name = option_name(call)
    for draft, node in program.nodes_with(["device", name, name.replace("_", "-"), "vars(", "__dict__"]):
        if node is not call and option_name(node) in ("device", name):
            raise CannotFix(f"`--{option_name(node)}` is declared at {draft.where(node)}")
        if isinstance(node, ast.Attribute) and node.attr == "device" and last_name(node.value) in namespaces:
            raise CannotFix(f"`{path_of(node)}` is in use at {draft.where(node)}")
        is_unpacked = isinstance(node, ast.keyword) and node.arg is None
        if is_unpacked and any(last_name(part) in namespaces for part in ast.walk(node.value)):
            raise CannotFix(f"the options are passed on by name at {draft.where(node)}")
        is_named = (string(node) == name and name != "cuda") or (isinstance(node, ast.keyword) and node.arg == name)
        user = draft.module.parent(node)
        if is_named and user is not call and (string(node) or method(user) == "set_defaults"):
            raise CannotFix(f"it is named at {draft.where(node)}")


def _declare(call: ast.Call, negative: bool, rewrite: Rewrite) -> None:
    module = rewrite.module
    default, action = argument(call, None, "default"), string(argument(call, None, "action"))
    if not (string(call.args[0]) or "").startswith("-") or argument(call, None, "required"):
        raise CannotFix("it is a required argument")
    if default is None:
        is_set = action == "store_false"
    elif isinstance(default, ast.Constant) and not isinstance(default.value, str):
        is_set = bool(default.value)
    elif asks_for_any_gpu(module, default):
        is_set = True
    else:
        raise CannotFix("its default is not a plain True or False")
    value, meaning = ("None", "the accelerator") if is_set != negative else (rewrite.quoted("cpu"), "cpu")
    option, help_text = rewrite.quoted("--device"), rewrite.quoted(f"{_HELP} (default: {meaning})")
    rewrite.replace(call, f"{module.code(receiver(call))}.add_argument({option}, default={value}, help={help_text})")
