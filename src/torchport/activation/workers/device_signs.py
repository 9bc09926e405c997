"""What in a function's instructions shows that it uses the device, besides a device's name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dis import Instruction
from types import CodeType

_CUDA_MODULE_OWNERS = ("torch", "th", "backends", "version")  # after any other name, `.cuda` is a tensor's method
_CUDA_FUNCTIONS = re.compile(r"(set|current)_device|device|synchronize|Stream|\w+Tensor")
_DEVICE_NUMBER = re.compile(r"rank|gpu|dev(ice)?_?(id|index)", re.IGNORECASE)
# These take the GPU, if there is one, without being told to.
_PICKERS = ("current_accelerator", "Accelerator", "CrossEncoder", "Fabric", "SentenceTransformer", "Trainer", "YOLO")
_PICKERS_BY_PACKAGE = (("transformers", "pipeline"), ("whisper", "load_model"), ("easyocr", "Reader"))


def shows_device(code: CodeType, steps: Sequence[Instruction]) -> bool:
    before = None
    for step in steps:
        name = step.argval if isinstance(step.argval, str) else None
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "IMPORT_FROM") and (
            name in _PICKERS
            or (before, name) in _PICKERS_BY_PACKAGE
            or (name == "cuda" and step.opname in ("LOAD_ATTR", "LOAD_METHOD") and before not in _CUDA_MODULE_OWNERS)
            or (before == "cuda" and _CUDA_FUNCTIONS.fullmatch(name or ""))
        ):
            return True
        if before == "to" and step.opname.startswith("LOAD_") and _DEVICE_NUMBER.search(str(step.argval)):
            return True
        loads_two = "LOAD_FAST" in step.opname and isinstance(step.argval, tuple)  # from Python 3.13 on
        before = step.argval[-1] if loads_two else name
    keywords = {name for names in code.co_consts if type(names) is tuple for name in names if type(name) is str}
    has_number = any(map(_DEVICE_NUMBER.search, code.co_varnames[: code.co_argcount]))
    return "device_map" in keywords or ("device" in keywords and has_number)


def picks_device(package: str, name: str) -> bool:
    """For a library's function, which the program may have imported by name."""
    return (package, name) in _PICKERS_BY_PACKAGE
