"""CUDA's words that a macro cannot stand for."""

from __future__ import annotations

from torchport.kernels.cuda_cpp.engine.tokens import Code, Token

# Only the project may believe that nvcc compiles it. torch's and the system's headers must not.
COMPILER_MACROS = {
    "__CUDACC__": 1,
    "__NVCC__": 1,
    "__CUDA_ARCH__": 800,
    "__CUDACC_VER_MAJOR__": 12,
    "__CUDACC_VER_MINOR__": 8,
    "__CUDACC_VER_BUILD__": 0,
    "__CUDACC_EXTENDED_LAMBDA__": 1,
    "__CUDACC_RELAXED_CONSTEXPR__": 1,
}
_CALLS = {"assert": "TORCHPORT_CUDA_ASSERT", "printf": "::torchport_cuda::print"}
_ATTRIBUTES = frozenset({"__align__", "alignas", "__attribute__", "__builtin_align__"})


def private_name(macro: str) -> str:
    return f"TORCHPORT_{macro.strip('_')}"


def rename_compiler_macros(tokens: list[Token]) -> None:
    for token in tokens:
        if token.text in COMPILER_MACROS:
            token.replacement = private_name(token.text)


def drop_unroll_pragmas(directives: list[list[Token]]) -> None:
    """They keep a GPU's arrays in registers. clang would obey them, and take many minutes over nested loops."""
    for line in directives:
        if [token.text for token in line[1:3]] == ["pragma", "unroll"]:
            for token in line[1:]:
                token.replacement = ""


def drop_unroll_operators(codes: list[Code]) -> None:
    """The same as `_Pragma("unroll")`, often in a macro of a header that shows no other sign of CUDA."""
    for code in codes:
        for index in code.find("_Pragma"):
            end = (code.partner(index + 1) or index) + 1
            if any(text.strip('" ').startswith("unroll") for text in code.texts(index, end)):
                for token in code.tokens[index:end]:
                    token.replacement = ""


def rewrite(code: Code) -> None:
    for index in code.find("__noinline__"):  # standard headers use it as an attribute's name
        if code.text(index - 1) != "(" and not (code.is_macro and index == 0):
            code.tokens[index].replacement = ""
    for index in code.find("__restrict__", "__restrict"):  # the compiler would move such accesses across barriers
        if not (code.is_macro and index == 0):
            code.tokens[index].replacement = ""
    for index in code.find(*_CALLS):
        is_ours = code.text(index - 1) not in ("::", ".", "->", "int", "void") and not (code.is_macro and index == 0)
        if is_ours and code.text(index + 1) == "(":
            code.tokens[index].replacement = _CALLS[code.text(index)]
    for index in code.find("asm", "__asm__", "__asm"):
        _refuse_ptx(code, index)
    for index in code.find("__shared__"):
        _rewrite_shared(code, index)


def _refuse_ptx(code: Code, index: int) -> None:
    is_volatile = code.text(index + 1) in ("volatile", "__volatile__")
    opener = index + 1 + is_volatile
    if code.text(opener) != "(" or code.text(opener + 1) == '""':  # an empty one only restrains the compiler
        return
    code.tokens[index].replacement = "TORCHPORT_CUDA_PTX"
    if is_volatile:
        code.tokens[index + 1].replacement = ""


def _rewrite_shared(code: Code, index: int) -> None:
    """`extern __shared__ T name[]` becomes `static thread_local T (&name)[] = DynamicShared()`."""
    start = index
    while code.is_name(start - 1) or (code.text(start - 1) == ")" and _is_attribute(code, start - 1)):
        start = start - 1 if code.is_name(start - 1) else code.partner(start - 1) or 0
    end = code.next_of(index, ";") or len(code.tokens)
    words = code.texts(start, end)
    if "extern" not in words or "[" not in words:
        return
    code.tokens[start + words.index("extern")].replacement = "static"
    position: int | None = index
    while (bracket := code.next_of(position or index, "[", ";")) is not None and bracket < end:
        code.tokens[bracket - 1].before += "(&"
        code.tokens[bracket - 1].after += ")"
        position = code.next_of(bracket, ",", ";") or end
        code.tokens[position - 1].after += " = ::torchport_cuda::DynamicShared()"


def _is_attribute(code: Code, closer: int) -> bool:
    return code.text((code.partner(closer) or 0) - 1) in _ATTRIBUTES
