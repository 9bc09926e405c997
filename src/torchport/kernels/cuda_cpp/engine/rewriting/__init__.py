"""Turns CUDA C++ into C++ that the engine's headers can compile. Every token stays on its line."""

from __future__ import annotations

from torchport.kernels.cuda_cpp.engine.rewriting import (
    active_lanes,
    casts,
    includes,
    kernels,
    keywords,
    loops,
    reductions,
    waiting,
)
from torchport.kernels.cuda_cpp.engine.tokens import join, split, tokenize

_DEVICE_WORDS = frozenset({"__device__", "__global__", "__shared__", "threadIdx"})
_SUPPORT = "#include <torchport_cuda/support.h>\n#line 1\n"


def rewrite(text: str, is_cuda: bool = False) -> str:
    """`is_cuda` says that the file's name is CUDA's. Any other file is device code only if it shows it."""
    tokens = tokenize(text)
    codes, directives = split(tokens)
    includes.redirect(directives)
    keywords.rename_compiler_macros(tokens)
    keywords.drop_unroll_operators(codes)
    has_launch = [kernels.rewrite_launches(code) for code in codes]
    if not (is_cuda or any(has_launch) or any(token.text in _DEVICE_WORDS for token in tokens)):
        return join(tokens)
    keywords.drop_unroll_pragmas(directives)
    kernels.rewrite_bodies(codes)
    asking, loop_macros = active_lanes.asking_words(codes), loops.loop_macros(codes)
    for code in codes:
        keywords.rewrite(code)
        casts.rewrite(code)
        waiting.rewrite(code, asking, list(loops.heads_of_loops(code, loop_macros)))
        reductions.rewrite(code)
    return _SUPPORT + join(tokens)
