"""What `torchport run` does about a finding. tests/simulated/lint checks answers against real runs."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from torchport.catalog import BY_IMPORT_NAME
from torchport.lint.checks import MPS_WORD
from torchport.lint.module import Module, last_name
from torchport.lint.names import option_default
from torchport.lint.values import argument, cuda_name, is_constant, method


class UnderRun(NamedTuple):
    verdict: str  # "handled", "partly" or "unhandled"
    note: str


def _handled(how: str = "") -> UnderRun:
    return UnderRun("handled", f"run handles this {how}".strip())


def _partly(condition: str) -> UnderRun:
    return UnderRun("partly", f"run handles this {condition}")


_UNHANDLED = UnderRun("unhandled", "run does not handle this")
# Libraries that take "cuda" for a CUDA runtime of their own, which `run` does not translate.
_OWN_CUDA = {"xgboost", "lightgbm", "catboost", "warp", "taichi", "jax", "tvm", "mmdeploy", "sherpa_onnx", "open3d"}
_TAKES_A_GPU_FIRST = re.compile(
    r"(set_|get_)?device|mem_get|(memory\.)?(reset_|memory_summary)|get_rng|synchronize|Stream|(current|default)_stream"
)


def under_run(module: Module, code: str, node: Any) -> UnderRun:
    answer = _ANSWERS[code]
    return answer if isinstance(answer, UnderRun) else answer(module, node)


def _placement(module: Module, node: Any) -> UnderRun:
    call = node if isinstance(node, ast.Call) and not cuda_name(node) else module.enclosing(node, ast.Call)
    if module.callee(call).partition(".")[0] in _OWN_CUDA:
        return _UNHANDLED
    name = cuda_name(node)
    index: Any = name.ordinal if name else None
    if method(node) == "cuda":
        index = argument(node, 0, "device")
    elif index is None and module.callee(call) == "torch.device":
        index = argument(call, 1, "index")
    return _on_gpu(module, index)


def _on_gpu(module: Module, index: Any) -> UnderRun:
    number = _gpu_number(module, index)
    return _partly(f"with --gpus {number + 1}") if number > 0 else _handled()


def _gpu_number(module: Module, index: Any, steps: int = 4) -> int:
    """0 unless the file shows another."""
    if not steps or not isinstance(index, ast.expr):
        return index if isinstance(index, int) else 0
    if name := cuda_name(index):
        index = name.ordinal
    elif isinstance(index, ast.Constant):
        return int(index.value) if re.fullmatch("[0-9]{1,4}", str(index.value)) else 0  # type: ignore[arg-type]
    elif isinstance(index, ast.Name):
        index = values[0] if len(values := module.values(index)) == 1 else None
    elif isinstance(index, ast.Attribute):
        index = option_default(module, index)
    elif isinstance(index, ast.Call) and last_name(index.func) in ("str", "int", "device") and index.args:
        index = index.args[-1]
    else:
        return 0
    return _gpu_number(module, index, steps - 1)


def _string_device(_module: Module, node: Any) -> UnderRun:
    """Only the pipeline's setter is mended. The others are mistakes on CUDA too."""
    return _handled() if isinstance(node, ast.Assign) else _UNHANDLED


def _import(_module: Module, statement: Any) -> UnderRun:
    names = [statement.module] if isinstance(statement, ast.ImportFrom) else [alias.name for alias in statement.names]
    for name in filter(None, names):
        package = BY_IMPORT_NAME.get(name.partition(".")[0])
        if package and package.needs_cuda:
            is_supplied = name in package.stand_in or package.other_names
            return _partly("for the names that its stand-in has") if is_supplied else _UNHANDLED
    return _partly("once `torchport install` has built the extension")


def _cuda_call(module: Module, call: ast.Call) -> UnderRun:
    name = module.callee(call).removeprefix("torch.cuda.")
    if name == "utilization":
        return _UNHANDLED
    if name == "cudart":
        return _partly("for some of the runtime's functions")
    if is_constant(argument(call, None, "interprocess"), True):
        return _UNHANDLED
    position = 1 if name.endswith("memory_fraction") else 0 if _TAKES_A_GPU_FIRST.match(name) else None
    return _on_gpu(module, argument(call, position, "device"))


def _legacy_type(module: Module, node: Any) -> UnderRun:
    return _on_gpu(module, argument(module.parent(node), None, "device") if module.is_called(node) else None)


def _library_option(module: Module, node: Any) -> UnderRun:
    if isinstance(node, ast.Constant) and node.value is True:  # use_flash_attention_2, which transformers has removed
        return _UNHANDLED
    index = module.callee(node).partition("faiss.GpuIndex")[2]
    return _handled() if index in ("", "Flat", "FlatL2", "FlatIP", "IVFFlat", "IVFPQ") else _UNHANDLED


def _workers(module: Module, _call: ast.Call) -> UnderRun:
    """A script that names mps and never CUDA is taken to be written for a Mac, and its workers are spawned."""
    is_for_mps = module.mentions(MPS_WORD) and "cuda" not in module.text
    return _partly("with --written-for cuda") if is_for_mps else _handled("by forking")


_ANSWERS: dict[str, UnderRun | Callable[[Module, Any], UnderRun]] = {
    "TP001": _placement,
    "TP002": _placement,
    "TP003": _handled("when the flag asks for CUDA"),
    "TP004": _handled(),
    "TP005": _string_device,
    "TP006": _legacy_type,
    "TP007": _handled(),
    "TP008": _cuda_call,
    "TP009": _cuda_call,
    "TP010": _handled(),
    "TP011": _handled("if the first GPU saved it, else with --gpus"),
    "TP012": _handled("with gloo"),
    "TP013": _handled("on the CPU, more slowly"),
    "TP014": _handled("with other ops, or on the CPU"),
    "TP015": _partly("with --written-for cuda, which hides mps"),
    "TP016": _import,
    "TP017": _handled(),
    "TP018": _cuda_call,
    "TP019": _handled(),
    "TP020": _handled("with ordinary memory"),
    "TP021": _workers,
    "TP022": _partly("on the CPU, unless the code needs cuBLAS, CUTLASS or the like"),
    "TP023": _library_option,
    "TP024": _handled(),
}
