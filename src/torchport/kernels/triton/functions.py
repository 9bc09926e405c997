"""A `@triton.jit` function, compiled and linked to what its global names stand for."""

from __future__ import annotations

import builtins
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from torchport.kernels.triton import language
from torchport.kernels.triton.engine import dtypes, scheduler, statements
from torchport.kernels.triton.engine.batches import Batch, rebuilt
from torchport.kernels.triton.engine.block import Block
from torchport.kernels.triton.engine.compiler import Stretch, compile_kernel
from torchport.kernels.triton.engine.constants import constexpr
from torchport.kernels.triton.engine.context import now
from torchport.kernels.triton.engine.errors import IN_KERNEL, CompilationError, NotCovered
from torchport.kernels.triton.language import elementwise, hints

_PLAIN = (int, float, bool, str, type(None))


def _extreme(of_constants: Callable[..., Any], of_blocks: Callable[..., Block]) -> Callable[..., Any]:
    def extreme(*values: Any, **options: Any) -> Any:
        if any(type(each) is Block for each in values):
            return functools.reduce(functools.partial(of_blocks, **options), values)
        return of_constants(*values)

    return extreme


def _is_instance(value: Any, kinds: Any) -> bool:
    if constexpr in (kinds if isinstance(kinds, tuple) else (kinds,)) and not isinstance(value, Block | tuple):
        return True
    return isinstance(value, kinds)


_BUILTINS: dict[str, Any] = {
    **vars(builtins),
    **statements.HELPERS,
    "isinstance": _is_instance,
    "list": tuple,
    "max": _extreme(max, elementwise.maximum),
    "min": _extreme(min, elementwise.minimum),
    "print": hints.device_print,
    "range": statements.range,
}


class Scope(dict[str, Any]):
    """A kernel's global names, such as `tl.load`. As in Triton, each is read once."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._constants: dict[str, Any] = {}  # as the module held them
        self._helpers: list[Scope] = []

    def __missing__(self, name: str) -> Any:
        function, (owner, _, attribute) = self._function, name.rpartition(".")
        is_global = name in function.__globals__ and name not in function.__code__.co_freevars
        if owner:
            value = _attribute(self[owner], attribute, name)
        elif name in function.__code__.co_freevars:
            value = function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
        elif is_global:
            value = function.__globals__[name]
        else:
            self[name] = _BUILTINS[name]
            return self[name]
        self[name] = seen = translated(value)
        if isinstance(seen, Function):
            self._helpers = [*self._helpers, seen.scope]
        elif is_global and isinstance(seen, int | float | str | tuple | dtypes.dtype):
            self._constants = {**self._constants, name: value}  # a new one, as another thread may be checking
        return seen

    def check_unchanged(self, checked: set[int]) -> None:
        """Triton refuses a launch after a global constant of the kernel, or of a helper, has got another value."""
        checked.add(id(self))
        for name, old in self._constants.items():
            new = self._function.__globals__.get(name, old)
            if new is not old and repr(new := translated(new)) != repr(self[name]) and new != self[name]:
                raise CompilationError(f"the global `{name}` has changed from {self[name]!r} to {new!r} since a launch")
        for helper in self._helpers:
            if id(helper) not in checked:
                helper.check_unchanged(checked)


def _attribute(owner: Any, attribute: str, name: str) -> Any:
    if any(owner is module for module in language.MODULES.values()) and not hasattr(owner, attribute):
        raise NotCovered(f"`{name}` is not covered")
    return getattr(owner, attribute)


def translated(value: Any) -> Any:
    """A global or a constant as a kernel sees it. Where real Triton is installed, its objects become ours."""
    kind = type(value)
    if kind in _PLAIN or isinstance(value, dtypes.dtype | Function | Block):
        return value
    if isinstance(value, tuple | list):
        return rebuilt(value, map(translated, value))
    if isinstance(value, types.ModuleType):
        return language.MODULES.get(value.__name__, value)
    if kind.__name__ == "constexpr":
        return translated(value.value)
    if kind.__name__ == "ConstexprFunction":
        return _with_our_language(value.fn)
    if kind.__name__ in ("dtype", "pointer_type") and kind.__module__.startswith("triton."):
        return dtypes.pointer_type(translated(value.element_ty)) if value.is_ptr() else dtypes.dtype(value.name)
    if kind.__name__ == "PROPAGATE_NAN":
        return elementwise.PropagateNan[value.name]
    if (module := language.MODULES.get(getattr(value, "__module__", ""))) and hasattr(value, "__name__"):
        return getattr(module, value.__name__, hints.refusing(f"`{value.__name__}` is not covered"))
    inner = value
    while hasattr(inner, "fn") and hasattr(inner, "arg_names"):
        inner = inner.fn
    return value if inner is value else Function.of(inner)


def _with_our_language(function: Any) -> Callable[..., Any]:
    variables = {"__builtins__": Scope(function)}
    copy = types.FunctionType(function.__code__, variables, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class Function:
    def __init__(self, function: Any) -> None:
        self.function, self.scope, self.signature = function, Scope(function), inspect.signature(function)
        parameters = self.signature.parameters
        self._names = tuple(parameters)
        self._is_plain = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters.values())
        self.types = {name: _annotated_type(each.annotation) for name, each in parameters.items()}
        self.histories: dict[object, Any] = {}

    @staticmethod
    def of(function: Any) -> Function:
        known = vars(function).get("torchport_function")
        if known is None or known.function is not function:  # `functools.wraps` copies attributes
            known = function.torchport_function = Function(function)
        return known

    @functools.cached_property
    def stretches(self) -> list[Stretch]:
        return compile_kernel(self.function)

    @functools.cached_property
    def waits(self) -> bool:
        return any(stretch.waits for stretch in self.stretches)

    @functools.cached_property
    def helper_waits(self) -> bool:
        """Whether a function that this one names may wait for another program."""
        seen, pending = {self}, [self]
        while pending:
            caller = pending.pop()
            for name in caller.function.__code__.co_names:
                value = caller.function.__globals__.get(name)
                if hasattr(value, "arg_names") and isinstance(helper := translated(value), Function):
                    pending += {helper} - seen
                    seen.add(helper)
        return any(helper.waits for helper in seen - {self})

    def batch(self, programs: Any, arguments: dict[str, Any]) -> Batch:
        return Batch(programs, {**arguments, "__builtins__": self.scope, IN_KERNEL: True})

    def run(
        self, programs: Any, arguments: dict[str, Any], start_more: Callable[[int], list[Batch]] | None = None
    ) -> scheduler.Results:
        results: scheduler.Results = []
        scheduler.run(self.stretches, self.batch(programs, arguments), results, start_more)
        return results

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A call from another kernel."""
        arguments = dict(zip(self._names, args, strict=False), **kwargs)
        if not (
            self._is_plain and len(args) + len(kwargs) == len(self._names) and arguments.keys() == self.types.keys()
        ):
            try:
                bound = self.signature.bind(*args, **kwargs)
            except TypeError as error:
                raise CompilationError(f"the call of {self.function.__name__} is wrong: {error}") from None
            bound.apply_defaults()
            arguments = {name: translated(each) for name, each in bound.arguments.items()}
        launch = now.launch
        programs = launch.programs
        results = self.run(programs, arguments)
        launch.programs = programs
        return statements.united(results)


def _annotated_type(annotation: Any) -> dtypes.dtype | None:
    """The type that a parameter such as `n: tl.int64` asks for."""
    name = str(annotation).rpartition(".")[2].replace("float", "fp").replace("bfp", "bf")
    name = {"i": "int", "u": "uint"}.get(name[:1], name[:1]) + name[1:] if name[1:].isdigit() else name
    return dtypes.NAMED.get(name)
