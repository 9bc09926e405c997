"""What the ops of a graph's eager run say about it: whether it may be run twice, and which results may differ."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import Tensor

from torchport.compat.private_attributes import schema_of
from torchport.compat.private_names import OpOverload, _DisableTorchDispatch
from torchport.compat.schemas import tensors_in
from torchport.verification.checking import families
from torchport.verification.checking.calls import Call, accelerator_of, op_of
from torchport.verification.checking.reference import UncheckableError
from torchport.verification.compiled.captured import Graph
from torchport.verification.watching.inside import Inside
from torchport.verification.watching.mode import Mode

RANDOM = "it draws other random numbers than eager code"
_WITH_EFFECTS = ("print", "with_effects", "call_torchbind", "invoke_leaf_function")
_LAST_WRITER_WINS = ("index_put", "_index_put_impl", "scatter", "index_copy", "put")


class Draws:
    """Lists the random ops. It watches the program's own call too, so it refuses nothing and reads no value."""

    def __init__(self) -> None:
        self.mode = Mode(self._dispatch)
        self._inside = Inside(self.mode)
        self.draws: list[tuple[Any, ...]] = []  # each random op, with the layout that it filled

    def _dispatch(self, overload: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not isinstance(overload, OpOverload):
            return self._inside.of_higher_order(overload, accelerator_of(args, kwargs), args, kwargs)
        result = overload(*args, **kwargs)
        self._note_if_random(Call.bind(op_of(overload), args, kwargs), result)
        return result

    def _note_if_random(self, call: Call, result: Any) -> bool:
        op = call.op
        if not (call.is_random or call.dropout or (op.is_composite and op.is_seeded and call.get("p"))):
            return False
        written = tensors_in([result, *map(call.get, op.writes)])
        self.draws.append((op.full_name, *((each.shape, each.stride()) for each in written)))
        return True


class Observer(Draws):
    """A doubt about a tensor passes to all that is computed from it."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._graph = graph
        self._doubts: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._doubt_of_all: str | None = None

    def doubt_of(self, tensor: Tensor) -> str | None:
        own = self._doubts.get(tensor.untyped_storage()) if tensor.layout == torch.strided else None
        return own or self._doubt_of_all

    def _dispatch(self, overload: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        doubt = next(filter(None, map(self.doubt_of, tensors_in((args, kwargs)))), None)
        if not isinstance(overload, OpOverload):
            if overload.name() in _WITH_EFFECTS:
                raise UncheckableError("it has side effects")
            self._graph.may_draw = True
            result = self._inside.of_higher_order(overload, accelerator_of(args, kwargs), args, kwargs)
            return self._mark(result, doubt)
        call = Call.bind(op := op_of(overload), args, kwargs)
        if op.namespace in families.COLLECTIVE_NAMESPACES:
            raise UncheckableError("it involves other processes")
        if op.namespace not in ("aten", *families.SILENT_NAMESPACES) and not (schema_of(overload).returns or op.writes):
            raise UncheckableError("it has side effects")
        self._graph.may_draw |= op.is_seeded or op.is_composite or op.namespace != "aten"
        result = overload(*args, **kwargs)
        written = [result, *(call.get(name) for name in op.writes)]
        if self._note_if_random(call, result):
            doubt = RANDOM
        elif op.family in _LAST_WRITER_WINS and not doubt and _repeats_an_index(call):
            doubt = "it writes one element several times, in no fixed order"
        elif op.family in families.NO_VALUES and "empty" in op.family:
            return result
        if doubt and isinstance(result, int | float):
            self._doubt_of_all = doubt
        self._mark(written, doubt)
        return result

    def _mark(self, value: Any, doubt: str | None) -> Any:
        for tensor in tensors_in(value) if doubt else ():
            if tensor.layout == torch.strided:
                self._doubts[tensor.untyped_storage()] = doubt or ""
        return value


def _repeats_an_index(call: Call) -> bool:
    if call.get("accumulate") or call.get("reduce") or "value" in call.arguments:
        return False
    with _DisableTorchDispatch():
        if "indices" in call.arguments:
            indices = [each.cpu() for each in call.get("indices") if each is not None and each.dtype != torch.bool]
            rows = torch.stack(torch.broadcast_tensors(*indices), -1).view(-1, len(indices)) if indices else None
            return rows is not None and len(rows.unique(dim=0)) < len(rows)
        index = call.get("index").cpu()
        index, dim = (index, call.get("dim")) if call.op.family == "scatter" and index.dim() else (index.flatten(), 0)
        return not bool(index.sort(dim)[0].diff(dim=dim).all())
