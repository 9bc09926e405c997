"""What would go wrong on mps, mostly without an error, in a program whose findings were all fixed."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchport.lint.checks import Kind, checks_in
from torchport.lint.engine import Hit
from torchport.lint.fixing.draft import MPS_GAPS, Draft
from torchport.lint.fixing.program import Program
from torchport.lint.guards import knows_mps, leaves, stops_the_program
from torchport.lint.module import Module, last_name
from torchport.lint.values import cuda_name, keyword, method, string, targets

_CUDA_STATE = re.compile(r"torch\.cuda\.(random\.)?set_rng_state(_all)?")
_HOST_STATE = re.compile(r"torch\.(random\.)?set_rng_state")
_COLLECTIVE = re.compile(
    r"torch\.(distributed\.(all_\w+|barrier|broadcast|reduce\w*|gather|scatter|i?send|i?recv|fsdp\.\w+)"
    r"|nn\.parallel\.(distributed\.)?DistributedDataParallel)"
)


def against_moving(program: Program, *, leaves_the_cpu: bool) -> Iterator[str]:
    """Reasons to send nothing to mps. A test that passes does not refute them."""
    yield from (f"{draft.unread}, so it cannot change with the rest" for draft in program.drafts if draft.unread)
    for draft, call in program.nodes_with(["rng"]):
        name = draft.module.callee(call)
        forks = name == "torch.random.fork_rng" and not keyword(call, "device_type")
        restores = _CUDA_STATE.fullmatch(name) or (leaves_the_cpu and _HOST_STATE.fullmatch(name))
        if (forks or restores) and not knows_mps(draft.module, call):
            yield f"{draft.where(call)} restores the random state, and would not restore that of mps"
    for draft, node in program.nodes_with(['"cuda"', "'cuda'"]):
        if _admits_no_mps(program, draft.module, node):
            yield f"{draft.where(node)} expects the name of the device to be CUDA's or the CPU's"
    for draft, call in program.nodes_with([".type()"] if leaves_the_cpu else []):
        user = draft.module.parent(call)
        if method(call) == "type" and not call.args and method(user) == "type":
            yield f"{draft.where(call)} casts by the name of a tensor type, and mps has none"


def _admits_no_mps(program: Program, module: Module, node: Any) -> bool:
    if isinstance(node, ast.Dict):
        keys = set(map(string, node.keys))
        return "cuda" in keys and "mps" not in keys and _is_indexed_by_a_device(program, module.parent(node))
    if not isinstance(node, ast.Compare) or "dev" not in module.code(node.left).lower():
        return False
    names, branch = {string(part) for part in ast.walk(node)}, module.statement(node)
    refuses = isinstance(branch, ast.If) and isinstance(node.ops[0], ast.NotIn) and leaves(branch.body)
    return {"cuda", "cpu"} <= names and "mps" not in names and (refuses or isinstance(branch, ast.Assert))


def _is_indexed_by_a_device(program: Program, user: Any) -> bool:
    if isinstance(user, ast.Subscript):
        return True
    names = [path.rpartition(".")[2] for path in targets(user) if path]
    lookups = ((draft, node) for draft, node in program.nodes_with(names) if isinstance(node, ast.Subscript))
    return any(last_name(node.value) in names and not string(node.slice) for _, node in lookups)


def gaps(program: Program) -> Iterator[tuple[Draft, Any]]:
    """The findings that would stop a program on mps although it runs on the CPU."""
    cured = {hit.site for _, hit in program.findings(*MPS_GAPS) if hit.site.fix}
    for draft, hit in program.all_findings():
        if hit.site in cured:
            continue
        branches = (
            parent for _, parent in draft.module.lineage(hit.site.node) if isinstance(parent, ast.If | ast.IfExp)
        )
        is_cuda_only = hit.code in ("TP009", "TP018", "TP020") and hit.site.fix is None
        # `torch.cuda.device(-1)` does nothing, and a program may pass that for the CPU alone.
        may_be_idle = draft.module.callee(hit.site.node) == "torch.cuda.device"
        may_be_idle = may_be_idle or any("cpu" in draft.module.code(branch.test) for branch in branches)
        if hit.code in MPS_GAPS or (is_cuda_only and may_be_idle):
            yield draft, hit.site.node


def collectives(program: Program, *, unconditional: bool = False) -> Iterator[str]:
    for draft, call in program.nodes_with(["dist", "DDP", "Distributed", "FSDP", "fully_shard"]):
        is_optional = unconditional and draft.module.enclosing(call, ast.If)
        if _COLLECTIVE.fullmatch(draft.module.callee(call)) and not is_optional and not knows_mps(draft.module, call):
            yield f"{draft.where(call)} needs collectives, which mps lacks; `torchport run` supplies them"


def serves_the_group(program: Program, draft: Draft, hit: Hit) -> bool:
    """Whether a finding matters only when the program runs as several processes."""
    node = hit.site.node
    if not isinstance(getattr(cuda_name(node), "ordinal", None), ast.expr):
        return hit.code in ("TP012", "TP018")
    branch = draft.module.enclosing(node, ast.If)
    is_under_a_switch = branch is not None and re.search("ddp|dist", draft.module.code(branch.test))
    return bool(is_under_a_switch) or any(collectives(program, unconditional=True))


def follows_nccl(program: Program, draft: Draft, node: Any) -> bool:
    """Whether a Mac never gets to `node`, because the start of NCCL before it is left to fail."""
    module = draft.module
    statements = (child for child, _ in module.lineage(node) if isinstance(child, ast.stmt))
    places = (module.position(child) for child in statements if module.scope(child) is module.scope(node))
    earlier = {statement for block, index in places for statement in block[:index]}
    calls = (module.statement(hit.site.node) for hit in draft.findings("TP012"))
    starts = (call for call in calls if isinstance(call, ast.Expr) and "init_process_group" in module.code(call))
    return not earlier.isdisjoint(starts) and any(collectives(program))


def work_for_cuda_only(program: Program) -> Iterator[str]:
    """The program's own functions that are called only with CUDA, which it could count on while it demanded CUDA."""
    for draft, branch in program.nodes_with(["cuda", "gpu"]):
        module = draft.module
        if (
            not isinstance(branch, ast.If)
            or branch.orelse
            or knows_mps(module, branch)
            or stops_the_program(module, branch)
        ):
            continue
        with_cuda, without = (
            any(check.kind is Kind.AVAILABLE for check in checks_in(module, branch.test, truth))
            for truth in (True, False)
        )
        if with_cuda and any(program.calls_itself(draft, node) for node in module.walk(branch)):
            yield f"the code under {draft.where(branch)} would then be skipped without a word"
        elif without and isinstance(branch.body[-1], ast.Return) and not branch.body[-1].value:
            yield f"the code after {draft.where(branch)} would then be skipped without a word"
