"""Options of other libraries that raise without CUDA."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from torchport.lint.guards import works_round_mps
from torchport.lint.module import Module
from torchport.lint.names import names_of, passed_on
from torchport.lint.rule import Site, rule
from torchport.lint.values import is_constant, method, string

_FLASH = 'FlashAttention needs CUDA. Ask for "sdpa" elsewhere.'
# A pattern for the value, one for the setting's name, and the message.
_SETTINGS = (
    (r"flash_attention_[234]|kernels-community/(vllm-)?flash-attn\d?", r"(attn|attention)_impl(ementation)?$", _FLASH),
    (r"cuda", r"(^|[._])accelerator$", """This accelerator fails without CUDA. Lightning's "auto" also finds mps."""),
)
_FAISS_ON_GPU = re.compile(r"faiss\.(StandardGpuResources|index_cpu_to_(all_)?gpu\w*|GpuIndex\w+(?<!Config))")
_WORDS = ("flash_attention_", "flash-attn", 'cuda"', "cuda'", "enable_xformers", "faiss.")


@rule("TP023", "cuda-library-option", _WORDS, ast.Constant | ast.Call)
def check(module: Module, node: Any, _config: object) -> Iterator[Site]:
    """Another library is told to use CUDA, or something that needs it."""
    message = _call_problem(module, node) if isinstance(node, ast.Call) else _setting_problem(module, node)
    if message and not works_round_mps(module, node):
        yield Site(node, message)


def _setting_problem(module: Module, node: ast.Constant) -> str:
    if is_constant(node, True):
        return _FLASH if getattr(module.parent(node), "arg", "") == "use_flash_attention_2" else ""
    for value, setting, message in _SETTINGS:
        if re.fullmatch(value, string(node) or "") and not _is_opted_into(module, node, "flash"):
            user = module.parent(passed_on(module, node)[0])
            taker = getattr(user, "arg", None) or method(user)
            if any(re.search(setting, name, re.IGNORECASE) for name in (taker, *names_of(module, node))):
                return message
    return ""


def _call_problem(module: Module, call: ast.Call) -> str:
    if method(call) == "enable_xformers_memory_efficient_attention" and not _is_opted_into(module, call, "xformers"):
        return "xformers' attention needs CUDA. Leave it out, and torch's own attention is used."
    if _FAISS_ON_GPU.fullmatch(name := module.callee(call)):
        return f"`{name}` needs a build of faiss for CUDA. Use the CPU's index elsewhere."
    return ""


def _is_opted_into(module: Module, node: ast.AST, word: str) -> bool:
    """A condition or a function that names the feature stands around it."""
    for _, parent in module.lineage(node):
        about = module.code(parent.test) if isinstance(parent, ast.If | ast.IfExp) else getattr(parent, "name", "")
        if word in (about or "").lower():
            return True
    return False
