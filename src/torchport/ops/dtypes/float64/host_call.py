"""Running one op on the host. Doubles stay there; everything else comes from the device and returns to it."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import torch

from torchport.compat.schemas import Op, map_tensors, signature_of, tensors_in
from torchport.host.mps_ops import cpu_version
from torchport.host.round_trip import store
from torchport.ops.dtypes.float64.randomness import generator_following, host_following
from torchport.ops.dtypes.float64.refusal import HOST, SINGLE_OF
from torchport.ops.dtypes.float64.tensor import HostBacked, backed_by, follow_host

if TYPE_CHECKING:
    from torchport.ops.dtypes.float64.emulator import Float64Emulator

aten = torch.ops.aten

# Arguments that CUDA takes from the host, beside 0-d inputs.
_HOST_ARGUMENTS = {
    "aten::copy_": ("self", "src"),
    "aten::copy": ("self", "src"),
    "aten::_foreach_copy_": ("self", "src"),
    "aten::is_same_size": ("self", "other"),
    "aten::is_set_to": ("self", "tensor"),
    "aten::resize_as_": ("self", "the_template"),
    "aten::index": ("indices",),
    "aten::index_put": ("indices",),
    "aten::index_put_": ("indices",),
    "aten::_index_put_impl_": ("indices",),
    "aten::_unsafe_index": ("indices",),
    "aten::_unsafe_index_put": ("indices",),
    "aten::_ctc_loss": ("targets", "input_lengths", "target_lengths"),
    "aten::_ctc_loss_backward": ("targets", "input_lengths", "target_lengths"),
    "aten::_pack_padded_sequence": ("lengths",),
    "aten::bernoulli_": ("p",),
    **{f"aten::_foreach_{name}": ("scalars",) for name in ("addcdiv", "addcdiv_", "addcmul", "addcmul_")},
}


class HostCall:
    def __init__(self, support: Float64Emulator, op: Op, demote: bool = False) -> None:
        self._support, self._op, self._demote = support, op, demote
        self._signature = signature_of(op)
        self._hosts: dict[int, torch.Tensor] = {}  # by the id of an argument
        self._arguments: dict[int, torch.Tensor] = {}  # by the id of its host tensor

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._op.is_view and isinstance(args[0], HostBacked):
            return self._view(args, kwargs)
        named = self._signature.bind(args, kwargs)
        self._refuse_host_tensors(named)
        start = time.perf_counter()
        target = named.get("device")
        leaves_device = target is not None and target.type != self._support.device.type
        lowered = {name: map_tensors(self._lower, value) for name, value in named.items()}
        if target is not None and not leaves_device:
            lowered["device"] = HOST
        result = self._compute(lowered, len(args))
        for written in tensors_in([named.get(name) for name in self._signature.written]):
            if isinstance(written, HostBacked):
                follow_host(written)
            else:
                store(written, self._hosts[id(written)])
        if self._op is aten._pack_padded_sequence.default:  # batch sizes are a host tensor on every device
            result = self._lift(result[0]), result[1]
        elif not leaves_device:
            result = map_tensors(self._lift, result)
        if self._support.runtime.settings.float64 == "exact":
            self._support.dispatcher.record.hit_line(time.perf_counter() - start)
        return result

    def _view(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A view stays on the host whatever its dtype, or writes to it would be lost."""
        result = self._op(*map_tensors(self._lower, args), **kwargs)
        if args[0].is_inference() == torch.is_inference_mode_enabled():
            return map_tensors(self._keep_on_host, result)
        with torch.inference_mode(args[0].is_inference()):  # a view is of the same kind as its base
            return map_tensors(self._keep_on_host, result)

    def _compute(self, lowered: dict[str, Any], positional: int) -> Any:
        op, device = self._op, self._support.device
        function = aten.zeros.default if op is aten._efficientzerotensor.default else cpu_version(op) or op
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        if is_random and "generator" in self._signature.arguments:
            lowered["generator"], is_random = generator_following(device, lowered.get("generator")), False
        args = [lowered.pop(name) for name in self._signature.arguments[:positional]]
        if not is_random:
            return function(*args, **lowered)
        with host_following(device):
            return function(*args, **lowered)

    def _refuse_host_tensors(self, named: dict[str, Any]) -> None:
        """Mixing devices must fail here too, or code that passes would fail on every real GPU."""
        allowed = _HOST_ARGUMENTS.get(self._signature.name, ())
        if named.get("device") is not None and len(self._signature.tensors) == 1:  # a move, or a `*_like`
            return
        for name, value in named.items():
            for tensor in () if name in allowed else tensors_in(value):
                if tensor.is_cpu and (tensor.dim() or name in self._signature.written):
                    raise RuntimeError(
                        "Expected all tensors to be on the same device, but found at least two devices, "
                        f"{self._support.device} and cpu! (when checking argument {name} of {self._signature.name})"
                    )

    def _lower(self, tensor: torch.Tensor) -> torch.Tensor:
        if (host := self._hosts.get(id(tensor))) is None:
            if isinstance(tensor, HostBacked):
                host = tensor.torchport_host
                if tensor.requires_grad:
                    tensor.torchport_graph = self._support.graph_mark()
            else:
                host = tensor.to(HOST) if tensor.device.type == self._support.device.type else tensor
            self._hosts[id(tensor)], self._arguments[id(host)] = host, tensor
        return host

    def _lift(self, host: torch.Tensor) -> torch.Tensor:
        if id(host) in self._arguments:
            return self._arguments[id(host)]
        if host.dtype not in SINGLE_OF:
            return host.to(self._support.device)
        if self._demote:
            return host.to(SINGLE_OF[host.dtype]).to(self._support.device)
        return backed_by(host, self._support)

    def _keep_on_host(self, host: torch.Tensor) -> torch.Tensor:
        return self._arguments[id(host)] if id(host) in self._arguments else backed_by(host, self._support)
