"""Running a graph beside the program: on copies of its inputs, forward and backward, leaving no trace."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchport.compat.private_names import _DisableTorchDispatch, _top_saved_tensors_default_hooks, tree_leaves
from torchport.host import HOST
from torchport.verification.checking import memory
from torchport.verification.checking.check import require_dense
from torchport.verification.checking.reference import UncheckableError
from torchport.verification.compiled.open_blocks import closing_on_failure

MAX_INPUT_BYTES = 2**32  # they are copied twice on the device
MAX_COMPARED = 2**22  # elements, for all of a graph's tensors together
BLOCKS = 64  # in which a larger tensor is sampled
_ALIGNMENT = 64  # elements: generated code may rely on the alignment that it was compiled for
_NOISE_LENGTH = 65521  # a prime, so that it lines up with no dimension


class Item(NamedTuple):
    """A result, an argument after the call, or a gradient."""

    values: Tensor  # on the host, flat; a sample if it is large
    shape: tuple[int, ...]
    dtype: torch.dtype
    is_sample: bool
    doubt: str | None = None  # why another right implementation may give other values


Items = dict[str, Item]


class Noise:
    """Numbers in (-1, 1) that come from none of the program's generators."""

    def __init__(self) -> None:
        draw = torch.rand(
            _NOISE_LENGTH, generator=torch.Generator(HOST).manual_seed(0), device=HOST, dtype=torch.float32
        )
        self._tables, self._offset = {HOST: draw * 2 - 1}, 0

    def like(self, tensor: Tensor, offset: int | None = None) -> Tensor:
        if tensor.device not in self._tables:
            self._tables[tensor.device] = memory.to_device(self._tables[HOST], tensor.device)
        self._offset += 7919
        start, count = (self._offset if offset is None else offset) % _NOISE_LENGTH, tensor.numel()
        table = self._tables[tensor.device]
        table = table if start + count <= _NOISE_LENGTH else table.repeat((start + count) // _NOISE_LENGTH + 1)
        return table[start : start + count].view(tensor.shape)


class _Intermediate(torch.autograd.Function):
    """The same memory as a tensor that is no leaf, which a graph may write to."""

    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        return tensor.detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient


class SideRuns:
    def __init__(self, args: tuple[Any, ...], device: torch.device, may_draw: Callable[[], bool]) -> None:
        """Make this before the program's own call. `may_draw` says what the runs so far have shown."""
        if not all(isinstance(each, Tensor | int | float | None) for each in args):
            raise UncheckableError("it takes an object that cannot be copied")
        require_dense(args)
        self._args, self._device, self._may_draw, self.noise = args, device, may_draw, Noise()
        tensors = {number: each for number, each in enumerate(args) if isinstance(each, Tensor)}
        if any(each.is_conj() or each.is_neg() for each in tensors.values()):
            raise UncheckableError("it takes a lazily conjugated or negated tensor")
        self._most = max(MAX_COMPARED // (2 * len(tensors) + 2), BLOCKS * 64)
        self._forms = {n: (t.shape, t.stride(), t.requires_grad, t.is_leaf) for n, t in tensors.items()}
        self._places: dict[int, tuple[int, int]] = {}  # of each tensor: its region, and its offset there
        with _DisableTorchDispatch(), torch.no_grad():
            regions = list(self._regions(tensors))
            if sum(each.nbytes for each in regions) > MAX_INPUT_BYTES:
                raise UncheckableError(f"its inputs are larger than {MAX_INPUT_BYTES >> 30} GiB")
            self._saved = [each.clone() for each in regions]
        self._streams = self._random_state()
        self._settings = _settings(device)
        self.has_backward = torch.is_grad_enabled() and any(each.requires_grad for each in tensors.values())

    def _regions(self, tensors: dict[int, Tensor]) -> Iterator[Tensor]:
        """Tensors that share memory share it in the copy too."""
        groups: dict[Any, dict[int, Tensor]] = {}
        for number, tensor in tensors.items():
            groups.setdefault(tensor.untyped_storage(), {})[number] = tensor
        for index, group in enumerate(groups.values()):
            if len({each.dtype for each in group.values()}) > 1:
                raise UncheckableError("its inputs view one memory in several dtypes")
            offsets = {number: int(each.storage_offset()) for number, each in group.items()}
            start = min(offsets.values()) // _ALIGNMENT * _ALIGNMENT
            stop = max(offsets[number] + memory.span(each.shape, each.stride()) for number, each in group.items())
            self._places.update({number: (index, offset - start) for number, offset in offsets.items()})
            yield next(iter(group.values())).detach().as_strided((stop - start,), (1,), start)

    def run(
        self,
        graph: Callable[..., Any],
        backward: bool,
        prepare: Callable[[Tensor], object] = lambda region: None,
        doubt_of: Callable[[Tensor], str | None] = lambda tensor: None,
    ) -> Items:
        with self._leaving_no_trace():
            leaves, args = self._copies(prepare)
            results = tree_leaves(graph(*args))
            items = self.items(results, args, doubt_of)
            outputs = [each for each in results if isinstance(each, Tensor) and each.requires_grad]
            if backward and outputs and leaves:
                gradients = self._differentiate(outputs, list(leaves.values()), prepare)
                for number, gradient in zip(leaves, gradients, strict=True):
                    items[f"the gradient of argument {number}"] = self._item(gradient, doubt_of)
            return items

    def _copies(self, prepare: Callable[[Tensor], object]) -> tuple[dict[int, Tensor], list[Any]]:
        args, leaves = list(self._args), {}
        with _DisableTorchDispatch(), torch.no_grad():
            regions = [each.clone() for each in self._saved]
            for region in regions:
                prepare(region)
            for number, (index, offset) in self._places.items():
                args[number] = regions[index].as_strided(*self._forms[number][:2], offset)
        for number, (_, _, requires_grad, is_leaf) in self._forms.items():
            if requires_grad:
                leaves[number] = args[number].detach().requires_grad_()
                args[number] = leaves[number] if is_leaf else _Intermediate.apply(leaves[number])
        return leaves, args

    def _differentiate(self, outputs: list[Tensor], leaves: list[Tensor], prepare: Any) -> Sequence[Tensor]:
        with _DisableTorchDispatch(), torch.no_grad():
            upstream = [(self.noise.like(each, n * 101) + 0.25).to(each.dtype) for n, each in enumerate(outputs)]
            for each in upstream:
                prepare(each)
        with torch.autocast(self._device.type, enabled=False):
            try:  # a backward pass that is first compiled without this would refuse it to the program
                return torch.autograd.grad(outputs, leaves, upstream, retain_graph=True, materialize_grads=True)
            except RuntimeError as error:
                if "donated buffer" not in str(error):
                    raise
            return torch.autograd.grad(outputs, leaves, upstream, materialize_grads=True)

    def items(self, results: Any, args: Sequence[Any], doubt_of: Callable[[Tensor], str | None]) -> Items:
        named = {f"result {number}": each for number, each in enumerate(tree_leaves(results))}
        named |= {f"argument {number}": args[number] for number in self._places}
        kinds = Tensor | int | float
        return {label: self._item(each, doubt_of) for label, each in named.items() if isinstance(each, kinds)}

    def _item(self, value: Tensor | float, doubt_of: Callable[[Tensor], str | None]) -> Item:
        with _DisableTorchDispatch(), torch.no_grad():
            tensor = value if isinstance(value, Tensor) else torch.tensor(value, device=HOST)
            require_dense(tensor)
            flat, width = tensor.detach().resolve_conj().reshape(-1), self._most // BLOCKS
            if is_sample := len(flat) > self._most:
                starts = [(len(flat) - width) * block // (BLOCKS - 1) for block in range(BLOCKS)]
                flat = torch.cat([flat[start : start + width] for start in starts])
            return Item(memory.to_host(flat), tuple(tensor.shape), tensor.dtype, is_sample, doubt_of(tensor))

    def position(self, item: Item, place: int) -> int:
        """Where an element of an item's values lies in the whole tensor."""
        if not item.is_sample:
            return place
        block, within = divmod(place, width := self._most // BLOCKS)
        return (torch.Size(item.shape).numel() - width) * block // (BLOCKS - 1) + within

    def _random_state(self) -> tuple[Tensor, Tensor]:
        with _DisableTorchDispatch():
            return torch.get_rng_state(), torch.get_device_module(self._device.type).get_rng_state(self._device)

    def _set(self, streams: tuple[Tensor, Tensor], settings: tuple[bool, bool, torch.dtype]) -> None:
        with _DisableTorchDispatch():
            if self._may_draw():  # otherwise another thread, such as one that loads data, would repeat its draws
                torch.set_rng_state(streams[0])
            torch.get_device_module(self._device.type).set_rng_state(streams[1], self._device)
        torch.set_grad_enabled(settings[0])
        torch.set_autocast_enabled(self._device.type, settings[1])
        torch.set_autocast_dtype(self._device.type, settings[2])

    @contextlib.contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        """Each run starts as the program's call does. Activation checkpointing must not count what it saves."""
        now = self._random_state(), _settings(self._device)
        caches = torch.is_autocast_cache_enabled()
        hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
        has_hooks = _top_saved_tensors_default_hooks(False) is not None  # torch.func refuses to run under any
        self._set(self._streams, self._settings)
        torch.set_autocast_cache_enabled(False)  # it would keep each run's copies of the weights
        try:
            with hooks if has_hooks else contextlib.nullcontext(), closing_on_failure(self._device):
                yield
        finally:
            torch.set_autocast_cache_enabled(caches)
            self._set(*now)


def _settings(device: torch.device) -> tuple[bool, bool, torch.dtype]:
    return torch.is_grad_enabled(), torch.is_autocast_enabled(device.type), torch.get_autocast_dtype(device.type)
