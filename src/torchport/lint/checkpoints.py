"""Whether the file that a `torch.load` reads may hold tensors from a GPU."""

from __future__ import annotations

import ast
import re

from torchport.lint.in_tests import is_test_file
from torchport.lint.module import Module
from torchport.lint.values import argument, string

# Bytes that this process has just made, input data, and the files beside a checkpoint that hold host tensors or none.
_NO_DEVICE_TENSORS = re.compile(
    r"BytesIO|(?<![a-z])(rng|random_states?|scheduler|scaler|sampler|metadata|vocab|training_args|corpus|dataset"
    r"|cached?_features|pixel_values|input_ids|inputs|labels|bbox|attention_mask)(?![a-z])",
    re.IGNORECASE,
)
# Prepared data is nearly always saved from the host. These words count only where none suggests weights.
_DATA = re.compile(r"data|stats|cache|feat|embed|(?<![a-z])(spec|mel|index|indices|tokens?|samples?)(?![a-z])", re.I)
_WEIGHTS = re.compile(r"model|ckpt|checkpoint|weight|state|net(?![a-z])|pretrain|resume|param|snapshot|\.pth", re.I)
_FROM_ELSEWHERE = re.compile(r"pretrain|download|url|hub|__file__", re.IGNORECASE)
_TRAINING = (".fit(", ".backward(", "torch.save(")
_NEARBY = 1000  # characters


def harmless_name(module: Module, call: ast.Call) -> str:
    """The word which shows that the file holds no weights."""
    return match[0] if (match := _NO_DEVICE_TENSORS.search(_names(module, call))) else ""


def looks_like_data(module: Module, call: ast.Call) -> bool:
    """Weaker evidence: enough to report nothing, but not for `fix` to rely on."""
    names, bases = _names(module, call), getattr(module.enclosing(call, ast.ClassDef), "bases", ())
    if _is_made_by_this_run(module, call, names):
        return True
    if _WEIGHTS.search(names) or not (_DATA.search(names) or any("Dataset" in module.code(base) for base in bases)):
        return False
    start = module.span(module.statement(call))[0]
    return "load_state_dict" not in module.text[start : start + _NEARBY]


def _is_made_by_this_run(module: Module, call: ast.Call, names: str) -> bool:
    file = argument(call, 0, "f")
    bindings = module.definitions(file) if isinstance(file, ast.Name) else []
    openers = (binding for binding in bindings if isinstance(binding, ast.With))
    if re.search(r"\btmp_?(path|dir)\b", names) or any(
        "TemporaryFile(" in module.source.line(s.lineno) for s in openers
    ):
        return True
    if re.search(r"best|last_model_path", names) and _follows_training(module, call):
        return True
    in_a_test = module.scope(call) is not module.tree and is_test_file(module)
    return in_a_test and string(file) is None and not _FROM_ELSEWHERE.search(names)


def _follows_training(module: Module, call: ast.Call) -> bool:
    earlier = (s for s in module.scope(call).body if s.end_lineno < call.lineno and not hasattr(s, "decorator_list"))
    return any(word in module.code(statement) for statement in earlier for word in _TRAINING)


def _names(module: Module, call: ast.Call) -> str:
    """The code of the file's name, and of the variable that gets its content."""
    file = argument(call, 0, "f")
    values = [file, *(module.values(file) if isinstance(file, ast.Name) else [])]
    return " ".join(module.code(value) for value in (*values, *getattr(module.statement(call), "targets", ())) if value)
