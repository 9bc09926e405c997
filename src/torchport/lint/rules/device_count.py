"""`torch.cuda.device_count()` is 0 on a Mac: a division by it raises, and a job of that many processes does nothing."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchport.lint.guards import guards_of, works_round_mps
from torchport.lint.module import Module, last_name, path_of
from torchport.lint.names import names_of, parameter_for, reads_of
from torchport.lint.rule import Site, rule
from torchport.lint.values import latest_binding, string, targets

_PROCESSES = re.compile(r"nprocs|world_size|nproc_per_node|num_processes|processes|max_workers|devices|num_replicas")
_STARTS_A_WORKER = re.compile(r"(Process|Popen|Thread|\.submit)\(")
_DIVIDES = ("divmod", "chunk", "tensor_split", "array_split")
_ONLY_SHOWS = re.compile(r"print|log|info|debug|warn|format")


@rule("TP019", "cuda-device-count", ("device_count",), ast.Call)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """The number of CUDA devices is used as if it could not be 0."""
    if module.callee(call) != "torch.cuda.device_count" or works_round_mps(module, call):
        return
    choice = module.parent(call)
    is_zero_otherwise = isinstance(choice, ast.IfExp) and choice.body is call and module.code(choice.orelse) == "0"
    carriers = [choice if is_zero_otherwise else call]
    if guards_of(module, carriers[0]):
        return
    for node in carriers:
        if _is_tested(module, node):
            continue
        if effect := _effect(module, node):
            message = f"`torch.cuda.device_count()` is 0 without CUDA, so this {effect}."
            user = module.parent(node)
            site = module.parent(user) if isinstance(user, ast.keyword) else user
            yield Site(site, f"{message} Use `max(1, torch.cuda.device_count())`.")
            if not guards_of(module, site):
                return  # one change mends the later uses too
        else:
            carriers += [later for later in _carriers(module, node) if later not in carriers]


def _effect(module: Module, node: ast.expr) -> str:
    user = module.parent(node)
    if isinstance(user, ast.keyword):
        return "asks for no process at all" if _PROCESSES.fullmatch(user.arg or "") else ""
    if isinstance(user, ast.Call):
        name, loop = last_name(user.func), module.parent(user)
        if name == "range" and isinstance(loop, ast.For | ast.comprehension):
            work = loop if isinstance(loop, ast.For) else module.parent(loop)
            return "loop starts no worker" if _STARTS_A_WORKER.search(module.code(work)) else ""
        if name in ("spawn", "start_processes", "Pool") and node in user.args:
            return "asks for no process at all"
        return "divides by zero" if name in _DIVIDES and user.args[-1:] == [node] else ""
    if not isinstance(user, ast.BinOp | ast.AugAssign):
        return ""
    left, right = (user.left, user.right) if isinstance(user, ast.BinOp) else (user.target, user.value)
    if isinstance(user.op, ast.Div | ast.FloorDiv | ast.Mod):
        return "divides by zero" if node is right and string(left) is None else ""
    if _is_harmless(module, user):
        return ""
    if isinstance(user.op, ast.Sub):
        is_a_bound = last_name(getattr(module.parent(user), "func", None)) == "range"
        return "is negative" if node is left and isinstance(right, ast.Constant) and not is_a_bound else ""
    return "product is 0" if isinstance(user.op, ast.Mult) else ""


def _is_harmless(module: Module, result: Any) -> bool:
    """It is only shown or compared, has a lower bound, or counts a loader's workers, of which there may be none."""
    names = [*names_of(module, result), path_of(getattr(result, "target", None))]
    for _, parent in module.lineage(result):
        called = last_name(getattr(parent, "func", None))
        if isinstance(parent, ast.JoinedStr | ast.Compare | ast.BoolOp) or called == "max" or _ONLY_SHOWS.match(called):
            return True
        names += [parent.arg or ""] if isinstance(parent, ast.keyword) else targets(parent)
    return any("worker" in name for name in names)


def _is_tested(module: Module, node: ast.expr) -> bool:
    """A branch on the count stands around this use of it."""
    spelling = re.compile(rf"(?<![\w.]){re.escape(module.code(node))}(?!\w)")
    branches = (parent for _, parent in module.lineage(node) if isinstance(parent, ast.If | ast.IfExp))
    return any(spelling.search(module.code(branch.test)) for branch in branches)


def _lengths(module: Module, indices: ast.expr) -> list[Any]:
    """`len(ids)`, after `ids = list(range(count))`."""
    if path_of(getattr(module.parent(indices), "func", None)) in ("list", "tuple"):
        indices = module.parent(indices)
    reads = _carriers(module, indices) if targets(module.parent(indices)) else []
    users = (module.parent(read) for read in reads if not _is_tested(module, read))
    return [user for user in users if path_of(getattr(user, "func", None)) == "len"]


def _carriers(module: Module, node: ast.expr) -> list[Any]:
    """The expressions that are 0 because `node` is."""
    user = module.parent(node)
    if isinstance(user, ast.Call):
        if node in user.args and (parameter := parameter_for(module, user, node)):
            reads = reads_of(module, parameter, parameter.arg)
            return [read for read in reads if latest_binding(module, read) is parameter]
        if path_of(user.func) == "range" and user.args == [node]:
            return _lengths(module, user)
        return [user] if path_of(user.func) in ("int", "float", "min") else []
    if isinstance(user, ast.Return):
        function = module.scope(user)
        if user not in function.body or module.parent(function) is not module.tree:
            return []
        reads = reads_of(module, function, function.name)
        return [module.parent(read) for read in reads if module.is_called(read)]
    found: list[Any] = []
    for name in filter(None, targets(user)):
        if name.isidentifier():
            found += [read for read in reads_of(module, user, name) if latest_binding(module, read) is user]
        else:
            uses = (use for use in module.nodes_with([name]) if path_of(use) == name)
            found += [use for use in uses if isinstance(use.ctx, ast.Load) and module.definitions(use) == [user]]
    return sorted(found, key=module.span)
