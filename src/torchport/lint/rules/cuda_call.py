"""The rest of `torch.cuda` that raises without CUDA. Silent functions such as `empty_cache` are no finding."""

import ast
import re
from collections.abc import Iterator
from functools import partial

from torchport.lint.module import Module
from torchport.lint.rewrite import Rewrite
from torchport.lint.rule import Site, rule
from torchport.lint.rules.synchronize import only_with_cuda
from torchport.lint.uses import use_of

_RAISES = re.compile(
    r"torch\.cuda\.(set_device|current_device|device|init|get_device_(name|properties|capability)|mem_get_info"
    r"|(memory\.)?(reset_(peak_memory_stats|max_memory_\w+)|memory_summary|set_per_process_memory_fraction)"
    r"|get_rng_state|CUDAGraph|graph|graph_pool_handle|make_graphed_callables|ipc_collect|utilization|cudart"
    r"|nvtx\.\w+|profiler\.\w+)"
)


@rule("TP018", "cuda-only-call", ("cuda.",), ast.Call)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """Another `torch.cuda` function that raises without CUDA."""
    name = module.callee(call)
    if _RAISES.fullmatch(name) and not (name == "torch.cuda.current_device" and use_of(module, call)):
        fix = partial(_fix_set_device, call) if name == "torch.cuda.set_device" else None
        yield Site(call, f"`{name}()` fails without CUDA. Check for CUDA first.", fix)


def _fix_set_device(call: ast.Call, rewrite: Rewrite) -> None:
    rewrite.require_moving()  # otherwise the program would only stop later
    only_with_cuda(call, rewrite)
