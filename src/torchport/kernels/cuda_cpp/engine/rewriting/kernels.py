"""Kernels' bodies and launches; kernel.h says what they become."""

from __future__ import annotations

from torchport.kernels.cuda_cpp.engine.tokens import Code

_WORDS_BEFORE_A_STATEMENT = frozenset({"else", "return", "do"})
_CONDITIONS = frozenset({"if", "for", "while", "constexpr"})


def rewrite_bodies(codes: list[Code]) -> None:
    markers = ["__global__"]
    for macro in codes:
        if macro.is_macro and macro.find(*markers) and not macro.find("{", ";"):
            markers.append(macro.text(0))  # such as `#define KERNEL extern "C" __global__ void`
    for code in codes:
        for start in {code.next_of(marker, "{", ";") for marker in code.find(*markers)}:
            if start is not None and code.text(start) == "{" and (end := code.partner(start)):
                scopes = "_WITH_SCOPES" if _has_inner_scopes(code, start, end) else ""
                captures = "".join(f", &{name}" for name in _references(code, start - 1))
                code.tokens[start].before = f" TORCHPORT_CUDA_KERNEL{scopes}(={captures}) "
                code.tokens[end].after = " TORCHPORT_CUDA_KERNEL_END "


def _references(code: Code, closer: int) -> list[str]:
    """The parameters that are references, and must not be copied for each thread."""
    names = []
    for index in range(code.partner(closer) or closer, closer) if code.text(closer) == ")" else ():
        if code.text(index) != "&" or code.text(index - 1) == "=":
            continue
        name = index + 1 + (code.text(index + 1) in ("__restrict__", "__restrict"))
        is_array = code.text(index - 1) == "(" and code.text(name + 2) == "["
        is_declared = code.is_name(name) and code.text(name + 1) in (",", ")")
        if is_declared and (is_array or code.next_of(index, ")") == closer):
            names.append(code.text(name))
    return names


def _has_inner_scopes(code: Code, start: int, end: int) -> bool:
    """Whether the body may use the indices where local variables are out of reach, or declare their names itself."""
    for index in range(start, end):
        text, following = code.text(index), code.text(index + 1)
        if text in ("struct", "class") or (text == "]" and following in ("(", "{", "<", "__device__", "__host__")):
            if text != "]" or not code.is_name((code.partner(index) or 0) - 1):
                return True
        elif following in ("threadIdx", "blockIdx", "blockDim", "gridDim") and code.text(index + 2) != ".":
            return True
    return False


def rewrite_launches(code: Code) -> bool:
    """Returns whether there are any."""
    found = False
    for opening in code.find("<"):
        if code.texts(opening, opening + 3) != ["<"] * 3 or code.text(opening - 1) == "operator":
            continue
        closing, start = _closing_chevrons(code, opening + 3), _start_of_callee(code, opening - 1)
        if closing is None or start is None:
            continue  # the compiler names the line
        # The callee moves behind the configuration, so that the arguments need not be found.
        callee = code.tokens[start:opening]
        moved = "".join(" " * bool(token.space) + token.text for token in callee)
        for token in (*callee, *code.tokens[opening : opening + 3], *code.tokens[closing : closing + 3]):
            token.replacement = ""
        code.tokens[opening].replacement = " (void)::torchport_cuda::Configuration("
        code.tokens[closing + 2].replacement = f"), {moved}"
        found = True
    return found


def _closing_chevrons(code: Code, start: int) -> int | None:
    index: int | None = start
    while (index := code.next_of(index or start, ">", ";")) is not None and code.text(index) == ">":
        if code.texts(index, index + 3) == [">"] * 3 and code.text(index + 3) != ">":
            return index
        index += 1
    return None


def _start_of_callee(code: Code, last: int) -> int | None:
    """Walks back over such as `a::b<c, d>`, `table[i]`, `(*pointer)`, `pick(n)` and `name##suffix`."""
    first_allowed = _start_of_replacement(code)
    index: int | None = last
    while index is not None and index >= first_allowed:
        text = code.text(index)
        if text == ">":
            index = _before_template_arguments(code, index)
        elif text in (")", "]"):
            opener = code.partner(index)
            if opener is None or opener == first_allowed or not _ends_an_operand(code, opener - 1):
                return opener
            index = opener - 1
        elif code.text(index - 1) in ("::", ".", "->", "##"):
            if index - 1 == first_allowed or not _ends_an_operand(code, index - 2):
                return index - 1
            index -= 2
        else:
            return index if code.is_name(index) else None
    return None


def _start_of_replacement(code: Code) -> int:
    if not code.is_macro:
        return 0
    has_parameters = code.text(1) == "(" and not code.tokens[1].space
    return (code.partner(1) or 0) + 1 if has_parameters else 1


def _ends_an_operand(code: Code, index: int) -> bool:
    if code.text(index) == ")":
        return code.text((code.partner(index) or 0) - 1) not in _CONDITIONS
    return code.text(index) in ("]", ">") or (code.is_name(index) and code.text(index) not in _WORDS_BEFORE_A_STATEMENT)


def _before_template_arguments(code: Code, closing: int) -> int | None:
    depth, index = 0, closing
    while index > 0 and code.text(index) != ";":
        text = code.text(index)
        is_operator = text == "<" and "<" in (code.text(index - 1), code.text(index + 1)) or code.text(index + 1) == "="
        if not is_operator:
            depth += (text == ">") - (text == "<")
        if depth == 0:
            return index - 1
        index = min(index, code.partner(index) or index) - 1
    return None
