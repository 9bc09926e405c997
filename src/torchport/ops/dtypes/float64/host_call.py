"""Running one op on the host. Doubles stay there; everything else comes from the device and returns to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchport.compat.schemas import Op, Signature, signature_of, tensors_in
from torchport.core.events import Substitution
from torchport.host import HOST, RoundTrip
from torchport.host.run import call_cpu_kernel
from torchport.ops.dtypes import mirrors
from torchport.ops.dtypes.float64.doubles import SINGLE_OF
from torchport.ops.dtypes.float64.tensor import HostBacked, follow_host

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


class HostCalls:
    def __init__(
        self,
        device: torch.device,
        make_backed: Callable[[torch.Tensor], HostBacked],
        graph_mark: Callable[[], object],
        record: Substitution | None,
    ) -> None:
        self._device, self._make_backed, self._graph_mark, self._record = device, make_backed, graph_mark, record

    def run(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], demote: bool = False) -> Any:
        trip = RoundTrip(self._to_host)
        if op.is_view and isinstance(args[0], HostBacked):
            return self._view(trip, op, args, kwargs)
        signature = signature_of(op)
        named = signature.bind(args, kwargs)
        self._refuse_host_tensors(signature, named)
        target = named.get("device")
        leaves_device = target is not None and target.type != self._device.type
        on_host = trip.down(named)
        if target is not None and not leaves_device:
            on_host["device"] = HOST
        kernel = aten.zeros.default if op is aten._efficientzerotensor.default else op
        backed = (each.torchport_host for each in trip.arguments if isinstance(each, HostBacked))
        with mirrors.in_step(host for host in backed if host.layout == torch.strided):
            result = call_cpu_kernel(kernel, on_host, len(args), self._device)
        for written in tensors_in([named.get(name) for name in signature.written]):
            if isinstance(written, HostBacked):
                follow_host(written)
            else:
                trip.write_back(written)
        to_device = self._to_single if demote else self._to_device
        if op is aten._pack_padded_sequence.default:  # batch sizes are a host tensor on every device
            result = trip.up(result[0], to_device, same=trip.arguments), result[1]
        elif not leaves_device:
            result = trip.up(result, to_device, same=trip.arguments)
        if self._record is not None:
            trip.record(self._record)
        return result

    def _view(self, trip: RoundTrip, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A view stays on the host whatever its dtype, or writes to it would be lost."""
        result = op(*trip.down(args), **kwargs)
        if args[0].is_inference() == torch.is_inference_mode_enabled():
            return trip.up(result, self._make_backed, same=trip.arguments)
        with torch.inference_mode(args[0].is_inference()):  # a view is of the same kind as its base
            return trip.up(result, self._make_backed, same=trip.arguments)

    def _refuse_host_tensors(self, signature: Signature, named: dict[str, Any]) -> None:
        """Mixing devices must fail here too, or code that passes would fail on every real GPU."""
        allowed = _HOST_ARGUMENTS.get(signature.name, ())
        if named.get("device") is not None and len(signature.tensors) == 1:  # a move, or a `*_like`
            return
        for name, value in named.items():
            for tensor in () if name in allowed else tensors_in(value):
                if tensor.is_cpu and (tensor.dim() or name in signature.written):
                    raise RuntimeError(
                        "Expected all tensors to be on the same device, but found at least two devices, "
                        f"{self._device} and cpu! (when checking argument {name} of {signature.name})"
                    )

    def _to_host(self, tensor: torch.Tensor) -> torch.Tensor:
        if not isinstance(tensor, HostBacked):
            return tensor.to(HOST) if tensor.device.type == self._device.type else tensor
        if tensor.requires_grad:
            tensor.torchport_graph = self._graph_mark()
        return tensor.torchport_host

    def _to_device(self, host: torch.Tensor) -> torch.Tensor:
        return self._make_backed(host) if host.dtype in SINGLE_OF else host.to(self._device)

    def _to_single(self, host: torch.Tensor) -> torch.Tensor:
        return host.to(SINGLE_OF.get(host.dtype, host.dtype)).to(self._device)
