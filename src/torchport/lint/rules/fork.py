"""Linux forks workers. macOS spawns them: each imports the script again, and gets its work by pickle."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchport.lint.module import Function, Module, last_name, parameters
from torchport.lint.names import option_default, reads_of
from torchport.lint.pickling import definition_obstacle, is_in_a_cell, is_under_main_guard, obstacle
from torchport.lint.rule import Site, rule
from torchport.lint.values import argument, latest_binding, method, targets

_WORKERS = re.compile(
    r"torch\.utils\.data\.(?:dataloader\.)?(DataLoader)|(?:torch\.)?multiprocessing\.(?:pool\.)?(Process|Pool)"
    r"|concurrent\.futures\.Process(Pool)Executor"
)
# The arguments that reach a worker without being pickled on Linux, with their positions.
_INHERITED: dict[str, dict[str, int | None]] = {
    "DataLoader": {"dataset": 0, "collate_fn": 6, "worker_init_fn": 10},
    "Process": {"target": 1, "args": 3},
    "Pool": {"initializer": None, "initargs": None},
}
_CHOOSES_A_METHOD = re.compile(r"set_start_method\(|multiprocessing_context *=")
_WORDS = ("DataLoader(", "Process(", "Pool(", "ProcessPoolExecutor(")


@rule("TP021", "needs-fork", _WORDS, ast.Call, may_apply=lambda text: "torch" in text)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """Worker processes work only if they are forked."""
    if not (match := _WORKERS.fullmatch(module.callee(call))) or module.mentions(_CHOOSES_A_METHOD):
        return
    kind = next(filter(None, match.groups()))
    if kind == "DataLoader" and not _may_be_positive(module, argument(call, 5, "num_workers")):
        return
    given = (obstacle(module, argument(call, position, name)) for name, position in _INHERITED[kind].items())
    if found := next(filter(None, given), "") or (kind == "Pool" and _task_obstacle(module, call)):
        message = f"macOS spawns workers, and a spawned worker cannot get {found}."
        yield Site(call, f"{message} Give it what it needs from the top level of a module, or use no workers.")
    elif _starts_at_import(module, call, kind):
        message = "macOS spawns workers, and each runs this script again up to here, which raises."
        yield Site(call, f'{message} Put the work under `if __name__ == "__main__":`.')


def _may_be_positive(module: Module, count: Any, steps: int = 3) -> bool:
    if count is None or isinstance(count, ast.IfExp):  # a choice is usually by the platform or by CUDA
        return False
    if isinstance(count, ast.Constant):
        return bool(count.value)
    values = [option_default(module, count)] if isinstance(count, ast.Attribute) else []
    for binding in module.definitions(count):
        is_parameter = isinstance(binding, ast.arg)
        function = module.parent(module.parent(binding)) if is_parameter else None
        values.append(dict(parameters(function)).get(binding) if function else module.assigned(binding))
    return not steps or all(_may_be_positive(module, value, steps - 1) for value in values if value)


def _variable_reads(module: Module, call: ast.Call) -> list[Any] | None:
    """Of the variable that the call's result is bound to; None if it is not."""
    parent = module.parent(call)
    name = last_name(parent.optional_vars) if isinstance(parent, ast.withitem) else next(iter(targets(parent)), "")
    return reads_of(module, module.statement(call), name) if name.isidentifier() else None


def _task_obstacle(module: Module, pool: ast.Call) -> str:
    """A pool pickles its tasks by name on Linux too, so only what the name leads to can differ."""
    for read in _variable_reads(module, pool) or ():
        call = module.parent(module.parent(read))
        if re.fullmatch(r"\w*map\w*|apply\w*|submit", method(call)) and isinstance(
            task := argument(call, 0, "func"), ast.Name
        ):
            function = latest_binding(module, task)
            is_global = isinstance(function, Function) and module.scope(function) is module.tree
            if is_global and (found := definition_obstacle(module, function)):
                return found
    return ""


def _starts_at_import(module: Module, call: ast.Call, kind: str) -> bool:
    if is_in_a_cell(module, call) or not _runs_at_import(module, call):
        return False
    reads = _variable_reads(module, call)
    if last_name(call.func) == "ProcessPoolExecutor" and reads is not None:  # it starts workers with its first task
        uses = (read for read in reads if last_name(module.parent(read)) not in ("__enter__", "shutdown"))
        return any(_runs_at_import(module, use) for use in uses)
    if kind != "DataLoader":
        return True
    # A loader starts its workers when it is iterated, and a module may only define one for a guarded script.
    return any(
        _is_iterated(module, use) and _runs_at_import(module, use) for use in ([call] if reads is None else reads)
    )


def _is_iterated(module: Module, loader: ast.expr) -> bool:
    user = module.parent(loader)
    if isinstance(user, ast.For | ast.comprehension | ast.keyword):
        return True
    if isinstance(user, ast.Return):
        return module.scope(user) is not module.tree and _results_are_iterated(module, module.scope(user))
    return isinstance(user, ast.Call) and last_name(user.func) not in ("len", "print", "type")


def _results_are_iterated(module: Module, function: Any) -> bool:
    calls = (module.parent(read) for read in reads_of(module, function, function.name))
    uses = (use for call in calls if isinstance(call, ast.Call) for use in _variable_reads(module, call) or [call])
    return any(not isinstance(module.parent(use), ast.Return) and _is_iterated(module, use) for use in uses)


def _runs_at_import(module: Module, node: ast.AST, steps: int = 4) -> bool:
    if not steps or is_under_main_guard(module, node) or module.enclosing(node, ast.Lambda):
        return False
    if (function := module.scope(node)) is module.tree:
        return True
    calls = (
        read for read in reads_of(module, function, function.name) if getattr(module.parent(read), "func", 0) is read
    )
    return any(_runs_at_import(module, call, steps - 1) for call in calls)
