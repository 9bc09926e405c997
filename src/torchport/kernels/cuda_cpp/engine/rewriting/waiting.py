"""Adds waits where code counts on a GPU's threads running side by side."""

from __future__ import annotations

from torchport.kernels.cuda_cpp.engine.rewriting import active_lanes
from torchport.kernels.cuda_cpp.engine.tokens import Code

_BARRIERS = frozenset({"__syncthreads", "__syncthreads_count", "__syncthreads_and", "__syncthreads_or", "sync"})
_ASSIGNMENTS = frozenset({"=", "+=", "-=", "*=", "/=", "|=", "&=", "^="})
_FENCES = frozenset({"__threadfence", "__threadfence_block", "__threadfence_system", "(", ")", ";"})


def rewrite(code: Code, asking: set[str], loop_heads: list[int]) -> None:
    """`asking` are the words that ask for the active lanes."""
    steps: set[int] = set()
    volatile_names = {name for index in code.find("volatile") if (name := _step_together(code, index, steps))}
    active_lanes.rewrite(code, asking, steps, loop_heads)
    for head in loop_heads:
        _keep_rounds_together(code, head + 1)
    for keyword in code.find("while"):
        closer = code.partner(keyword + 1) if code.text(keyword + 1) == "(" else None
        if closer and _may_spin(code, keyword, closer, volatile_names):
            code.tokens[keyword + 1].after += "::torchport_cuda::spin(), "


def _keep_rounds_together(code: Code, start: int) -> None:
    """No thread may start a loop's next round while another is still in the last. PointNet++ lacks that barrier."""
    end = code.partner(start)
    if code.text(start) != "{" or end is None or not _BARRIERS.intersection(code.texts(start, end)):
        return
    if code.text(start - 1) == "do" and code.texts(end + 3, end + 5) in (["0", ")"], ["false", ")"]):
        return
    barrier = ["__syncthreads", "(", ")", ";"]
    ends_with_one = code.texts(end - 4, end) == barrier and code.text(end - 5) in (";", "}")
    if code.texts(start + 1, start + 5) != barrier and not ends_with_one:
        code.tokens[start].after += " ::torchport_cuda::let_others_catch_up();"


def _may_spin(code: Code, keyword: int, closer: int, volatile_names: set[str]) -> bool:
    """Whether the loop does nothing but read what another thread may write."""
    start, end = keyword, closer
    if code.text(keyword - 1) == "}" and code.text((opener := code.partner(keyword - 1) or 0) - 1) == "do":
        start = opener
        if code.texts(start, end).count(";") > 1:
            return False
    elif code.text(closer + 1) == "{":
        if not _FENCES.issuperset(code.texts(closer + 2, code.partner(closer + 1) or 0)):
            return False
    elif code.text(closer + 1) != ";":
        return False
    words = code.texts(start, end)
    is_declaration = code.is_name(keyword + 2) and (code.is_name(keyword + 3) or code.text(keyword + 2) == "auto")
    if is_declaration or "++" in words or "--" in words:
        return False
    return start == keyword or any(word.startswith("atomic") or word in ("volatile", *volatile_names) for word in words)


def _step_together(code: Code, keyword: int, steps: set[int]) -> str | None:
    """Older code shares values within a warp through a volatile pointer, and counts on its lanes moving in step.

    So the lanes meet before each use of the pointer. Volatile arrays are mostly a hint to nvcc, and are treated so
    only in a statement that both writes and reads them. Adds the uses to `steps`, and returns the declared name.
    """
    after_name = code.next_of(keyword, "=", ",", ";", "[", "(", ")", "{")
    if after_name is None or not code.is_name(after_name - 1) or code.text(after_name) in ("(", "{"):
        return None
    name, is_pointer = code.text(after_name - 1), "*" in code.texts(keyword, after_name)
    uses = [
        index
        for index in range(after_name + 1, _end_of_scope(code, after_name))
        if code.texts(index, index + 2) == [name, "["] and code.text(index - 1) not in (".", "->")
    ]
    if not is_pointer:
        uses = [use for written in uses for use in _uses_in_update(code, written)]
    for use in uses:
        if not code.tokens[use + 1].after and (closer := code.partner(use + 1)):
            code.tokens[use + 1].after = "(::torchport_cuda::converge(), "
            code.tokens[closer].before += ")"
            steps.add(use)
    return name


def _uses_in_update(code: Code, written: int) -> list[int]:
    operator = written + 1
    while code.text(operator) == "[":
        operator = (code.partner(operator) or operator) + 1
    end = code.next_of(operator, ";") if code.text(operator) in _ASSIGNMENTS else None
    reads = [index for index in range(operator, end or 0) if code.texts(index, index + 2) == [code.text(written), "["]]
    return [written, *reads] if reads else []


def _end_of_scope(code: Code, after_name: int) -> int:
    closer = code.next_of(after_name, ")", "}")
    if closer is None:
        return len(code.tokens)
    if code.text(closer) == "}":
        return closer
    body = code.next_of(closer + 1, "{", ";")  # of the function whose parameter it is
    return (code.partner(body) or 0) if body is not None else 0
