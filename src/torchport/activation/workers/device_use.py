"""Reading a worker's code and data, without running any of it, for a sign that it uses the device."""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import itertools
import os
import re
import sys
from collections import deque
from collections.abc import Iterable
from multiprocessing.process import BaseProcess
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from torchport.activation.workers import device_signs, main_module
from torchport.core.callers import PACKAGE_FOLDER

MOST_OBJECTS = 5000
MOST_ITEMS = 16  # of each list or dictionary: a dataset's millions of samples are alike
_DEVICE_NAME = re.compile(r"(cuda|mps)(:\d*)?")
# Methods that Python or torch calls, so that the program's code need not mention them.
_SPECIAL = "call contains enter exit getattr getitem getitems iter len next post_init setitem"
_ENTRY_POINTS = ("run", "forward", *(f"__{name}__" for name in _SPECIAL.split()))
_POOLS = ("multiprocessing.pool", "concurrent.futures.process")
_LIBRARIES = (
    os.path.dirname(os.__file__) + os.sep,
    os.path.dirname(torch.__file__) + os.sep,
    PACKAGE_FOLDER,
    "<frozen",
)


class Reach:
    """What a worker can reach by the names that the program's own code mentions. Libraries' code is not read.

    A device's name counts only where that code asks for it: a dataset often holds all of the program's options.
    """

    def __init__(self, process: BaseProcess, real_device: str) -> None:
        self.uses_device = False
        self.needs_main = False
        # The values of the modules' and the classes' variables, by the module's name or the class, and their own name.
        self.variables: dict[tuple[str | type, str], Any] = {}
        self._real_device = real_device
        self._names = set(_ENTRY_POINTS)
        self._unasked: dict[str, list[tuple[Any, Any]]] = {}  # (owner, value) by a name that no code has mentioned yet
        self._seen: dict[tuple[int, bool], object] = {}
        self._waiting: deque[tuple[Any, bool]] = deque([(process, False)])
        target, args, kwargs = (vars(process).get(name) for name in ("_target", "_args", "_kwargs"))
        self._add([target, *(args or ()), *(kwargs or {}).values()], is_asked_for=True)
        if getattr(target, "__module__", None) in _POOLS:  # its tasks come after its workers
            for frame in main_module.frames():
                if _is_own(frame.f_code.co_filename):
                    self._read_tasks(frame)
        while self._waiting and len(self._seen) < MOST_OBJECTS:
            value, is_asked_for = self._waiting.popleft()
            if (id(value), is_asked_for) not in self._seen:
                self._seen[id(value), is_asked_for] = value
                with contextlib.suppress(Exception):  # an odd object, or one that a thread changes, shows nothing
                    self._visit(value, is_asked_for)

    def _add(self, values: Iterable[Any], is_asked_for: bool) -> None:
        self._waiting.extend((value, is_asked_for) for value in values)

    def _visit(self, value: Any, is_asked_for: bool) -> None:
        kind = type(value)  # `isinstance` would wake a lazy object
        if issubclass(kind, torch.Tensor):
            self.uses_device |= value.device.type == self._real_device != "cpu"
        elif kind in (str, torch.device):
            self.uses_device |= is_asked_for and _DEVICE_NAME.fullmatch(str(value)) is not None
        elif kind in (list, tuple, set, frozenset):
            self._add(itertools.islice(value, MOST_ITEMS), is_asked_for)
        elif kind is FunctionType:
            self._read_function(value)
        elif kind is MethodType:
            self._add([value.__func__, value.__self__], False)
        elif kind is functools.partial:
            self._add([value.func, *value.args, *value.keywords.values()], True)
        elif issubclass(kind, ModuleType):
            if _is_own_module(value):
                self._offer(value.__name__, vars(value))
        elif issubclass(kind, type):
            self._read_class(value, is_asked_for)
        else:
            self._read_object(value)

    def _read_class(self, cls: type, may_be_called: bool) -> None:
        for base in cls.__mro__:
            if _is_own_module(sys.modules.get(base.__module__)):
                self.needs_main |= base.__module__ == "__main__"
                members = dict(vars(base))
                initialize = members.pop("__init__", None)  # an instance has run it already, in the parent
                self._add([initialize] if may_be_called else [], False)
                self._offer(base, members)

    def _read_object(self, value: Any) -> None:
        kind = type(value)
        self._add([kind], False)
        if issubclass(kind, staticmethod | classmethod | property):
            self._add([value.fget if isinstance(value, property) else value.__func__], False)
        if issubclass(kind, dict):
            self._add(itertools.islice(dict.values(value), MOST_ITEMS), False)
            self._offer(None, dict(itertools.islice(dict.items(value), MOST_OBJECTS)))
        try:
            attributes = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return
        self._offer(None, attributes)
        # A library's code may use any attribute of its own classes, but only some of a subclass's.
        is_own = _is_own_module(sys.modules.get(kind.__module__))
        if not kind.__module__.startswith(("multiprocessing", "logging", "threading")):
            self._add([each for name, each in list(attributes.items()) if not is_own or name[:1] == "_"], False)

    def _read_function(self, function: FunctionType) -> None:
        self._add([vars(function).get("__wrapped__")], False)
        if not _is_own(function.__code__.co_filename):
            self.uses_device |= device_signs.picks_device(function.__module__.partition(".")[0], function.__name__)
            return
        self.needs_main |= function.__module__ == "__main__"
        self._add([*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()], True)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                self._add([cell.cell_contents], name != "__class__")  # which `super()` needs
        self._read_code(function.__code__, function.__globals__)

    def _read_code(self, code: CodeType, module: dict[str, Any]) -> None:
        steps = list(dis.get_instructions(code))
        self.uses_device |= device_signs.shows_device(code, steps)
        for step in steps:
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in module:
                self._take(module.get("__name__"), step.argval, module[step.argval])
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
                self._mention([step.argval])
            elif step.opname == "IMPORT_NAME":
                names = (step.argval, step.argval.partition(".")[0], f"{module.get('__package__')}.{step.argval}")
                self._add(map(sys.modules.get, names), False)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._read_code(constant, module)
            else:
                self._add([constant], True)
                self._mention([constant] if isinstance(constant, str) else [])

    def _read_tasks(self, frame: FrameType) -> None:
        scope = {**frame.f_globals, **frame.f_locals}
        for node in itertools.chain.from_iterable(map(ast.walk, main_module.submitted(frame))):
            if isinstance(node, ast.Name):
                self._add([scope.get(node.id)], True)
            elif isinstance(node, ast.Attribute):
                self._mention([node.attr])
            elif isinstance(node, ast.Constant):
                self._add([node.value], True)

    def _offer(self, owner: Any, members: dict[Any, Any]) -> None:
        for name, value in list(members.items()):
            if name in self._names:
                self._take(owner, name, value)
            elif isinstance(name, str):
                self._unasked.setdefault(name, []).append((owner, value))

    def _mention(self, names: Iterable[str]) -> None:
        for name in names:
            self._names.add(name)
            for owner, value in self._unasked.pop(name, ()):
                self._take(owner, name, value)

    def _take(self, owner: Any, name: str, value: Any) -> None:
        self._add([value], True)
        if owner is not None and not _is_definition(name, value) and not name.startswith("__"):
            self.variables[owner, name] = value


def _is_definition(name: str, value: Any) -> bool:
    """Whether importing gives `name` this value. A function under another name may have been chosen since."""
    kind = type(value)
    if issubclass(kind, FunctionType | type):
        return bool(value.__name__ == name)
    return issubclass(kind, ModuleType) or (hasattr(kind, "__get__") and kind not in (functools.partial, MethodType))


def _is_own(file: str) -> bool:
    return not file.startswith(_LIBRARIES) and f"{os.sep}site-packages{os.sep}" not in file


def _is_own_module(module: Any) -> bool:
    names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
    return names.get("__name__") == "__main__" or _is_own(names.get("__file__") or "<frozen")
