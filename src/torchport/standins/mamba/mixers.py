"""The layers `Mamba` and `Mamba2`. Parameters have mamba_ssm's names, and a seed gives them its values."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchport.core.errors import not_portable
from torchport.standins.causal_conv1d.interface import (
    causal_conv1d_fn,
    causal_conv1d_update,
    causal_conv1d_varlen_states,
)
from torchport.standins.mamba.chunk_scan import mamba_chunk_scan_combined, split_heads
from torchport.standins.mamba.gated_norms import RMSNorm
from torchport.standins.mamba.selective_scan import selective_scan_fn
from torchport.standins.mamba.state_update import selective_state_update
from torchport.standins.operands import wide

States = tuple[Tensor, Tensor]  # the convolution's last inputs, and the scan's state


@dataclasses.dataclass
class InferenceParams:
    max_seqlen: int
    max_batch_size: int
    seqlen_offset: int = 0
    batch_size_offset: int = 0
    key_value_memory_dict: dict[Any, Any] = dataclasses.field(default_factory=dict)
    lengths_per_sample: Tensor | None = None

    def reset(self, max_seqlen: int, max_batch_size: int) -> None:
        self.max_seqlen, self.max_batch_size, self.seqlen_offset = max_seqlen, max_batch_size, 0
        if self.lengths_per_sample is not None:
            self.lengths_per_sample.zero_()


def _marked(parameter: Any, mark: str) -> Any:
    """Training scripts read these marks."""
    setattr(parameter, mark, True)
    return parameter


def _step_bias(count: int, low: float, high: float, floor: float, place: dict[str, Any]) -> Tensor:
    """The values whose softplus is log-uniform between `low` and `high`."""
    steps = (torch.rand(count, **place) * (math.log(high) - math.log(low)) + math.log(low)).exp().clamp(min=floor)
    return steps + (-(-steps).expm1()).log()


class _Mixer(nn.Module):
    conv1d: nn.Conv1d
    A_log: nn.Parameter
    layer_idx: int | None
    activation = "silu"

    def _state_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def allocate_inference_cache(self, batch_size: int, max_seqlen: int, dtype: Any = None, **kwargs: Any) -> States:
        weight = self.conv1d.weight
        zeros = weight.new_zeros((), dtype=dtype).new_zeros
        return zeros(batch_size, len(weight), weight.shape[-1]), zeros(batch_size, *self._state_shape())

    def _cached_states(self, inference_params: Any, batch: int) -> States | None:
        if inference_params is None:
            return None
        if self.layer_idx is None:
            raise ValueError("a layer needs its layer_idx to use inference_params")
        cache = inference_params.key_value_memory_dict
        if self.layer_idx not in cache:
            cache[self.layer_idx] = self.allocate_inference_cache(batch, 1)
        return cache[self.layer_idx]

    def _convolve(self, x: Tensor, states: States | None, seq_idx: Tensor | None = None) -> Tensor:
        """Of (batch, time, channels). With `states`, it also leaves its last inputs there."""
        if states is not None:
            states[0].copy_(F.pad(x.detach().mT, (states[0].shape[-1] - x.shape[1], 0)))
        return causal_conv1d_fn(x.mT, self.conv1d.weight[:, 0], self.conv1d.bias, seq_idx, activation="silu").mT

    def _convolve_one(self, x: Tensor, conv_state: Tensor) -> Tensor:
        return causal_conv1d_update(x, conv_state, self.conv1d.weight[:, 0], self.conv1d.bias, "silu")

    def _rates(self) -> Tensor:
        return -wide(self.A_log).exp()


def _only_token(hidden_states: Tensor) -> Tensor:
    if hidden_states.shape[1] != 1:
        raise ValueError(f"decoding takes one token at a time, not {hidden_states.shape[1]}")
    return hidden_states[:, 0]


class Mamba(_Mixer):
    def __init__(
        self,
        d_model: int,
        d_state: int = 16,
        d_conv: int = 4,
        expand: int = 2,
        dt_rank: Any = "auto",
        dt_min: float = 0.001,
        dt_max: float = 0.1,
        dt_init: str = "random",
        dt_scale: float = 1.0,
        dt_init_floor: float = 1e-4,
        conv_bias: bool = True,
        bias: bool = False,
        use_fast_path: bool = True,  # it chooses between two ways to the same result
        layer_idx: int | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if dt_init not in ("random", "constant"):
            raise NotImplementedError(f"dt_init must be 'random' or 'constant', not {dt_init!r}")
        place: dict[str, Any] = {"device": device, "dtype": dtype}
        inner, rank = int(expand * d_model), math.ceil(d_model / 16) if dt_rank == "auto" else dt_rank
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.d_inner, self.dt_rank, self.use_fast_path, self.layer_idx = inner, rank, use_fast_path, layer_idx
        self.in_proj = nn.Linear(d_model, 2 * inner, bias, **place)
        self.conv1d = nn.Conv1d(inner, inner, d_conv, padding=d_conv - 1, groups=inner, bias=conv_bias, **place)
        self.act = nn.SiLU()
        self.x_proj = nn.Linear(inner, rank + 2 * d_state, False, **place)
        self.dt_proj = nn.Linear(rank, inner, **place)
        with torch.no_grad():
            bound, weight = dt_scale / math.sqrt(rank), self.dt_proj.weight
            weight.uniform_(-bound, bound) if dt_init == "random" else weight.fill_(bound)
            _marked(self.dt_proj.bias, "_no_reinit").copy_(_step_bias(inner, dt_min, dt_max, dt_init_floor, place))
        rates = torch.arange(1, d_state + 1, dtype=torch.float32, device=device).repeat(inner, 1)
        self.A_log = _marked(nn.Parameter(rates.log()), "_no_weight_decay")
        self.D = _marked(nn.Parameter(torch.ones(inner, device=device)), "_no_weight_decay")
        self.out_proj = nn.Linear(inner, d_model, bias, **place)

    def forward(self, hidden_states: Tensor, inference_params: Any = None) -> Tensor:
        states = self._cached_states(inference_params, len(hidden_states))
        if states is not None and inference_params.seqlen_offset > 0:
            return self.step(hidden_states, *states)[0]
        # mamba_ssm's fused path reads the projections' weights, so their hooks and adapters take no part.
        fused = self.use_fast_path and states is None
        x, z = F.linear(hidden_states, self.in_proj.weight, self.in_proj.bias).chunk(2, -1)
        x = self._convolve(x, states)
        dt, B, C = self._select(F.linear(x, self.x_proj.weight) if fused else self.x_proj(x))
        y, last = selective_scan_fn(x.mT, dt.mT, self._rates(), B.mT, C.mT, self.D, z.mT, self.dt_proj.bias, True, True)
        if states is not None:
            states[1].copy_(last.detach())
        return F.linear(y.mT, self.out_proj.weight, self.out_proj.bias) if fused else self.out_proj(y.mT)

    def step(self, hidden_states: Tensor, conv_state: Tensor, ssm_state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, z = self.in_proj(_only_token(hidden_states)).chunk(2, -1)
        x = self._convolve_one(x, conv_state)
        dt, B, C = self._select(self.x_proj(x))
        y = selective_state_update(ssm_state, x, dt, self._rates(), B, C, self.D, z, self.dt_proj.bias, True)
        return self.out_proj(y)[:, None], conv_state, ssm_state

    def _select(self, projected: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        dt, B, C = projected.split([self.dt_rank, self.d_state, self.d_state], -1)
        return F.linear(dt, self.dt_proj.weight), B, C

    def _state_shape(self) -> tuple[int, ...]:
        return self.d_inner, self.d_state


class Mamba2(_Mixer):
    def __init__(
        self,
        d_model: int,
        d_state: int = 128,
        d_conv: int = 4,
        conv_init: float | None = None,
        expand: int = 2,
        headdim: int = 64,
        d_ssm: int | None = None,
        ngroups: int = 1,
        A_init_range: tuple[float, float] = (1, 16),
        D_has_hdim: bool = False,
        rmsnorm: bool = True,
        norm_before_gate: bool = False,
        dt_min: float = 0.001,
        dt_max: float = 0.1,
        dt_init_floor: float = 1e-4,
        dt_limit: tuple[float, float] = (0.0, math.inf),
        bias: bool = False,
        conv_bias: bool = True,
        chunk_size: int = 256,
        use_mem_eff_path: bool = True,  # it chooses between two ways to the same result
        layer_idx: int | None = None,
        process_group: Any = None,
        sequence_parallel: bool = True,  # only with a process group
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if process_group is not None:
            raise not_portable("the stand-in for Mamba2 cannot be split over a process_group", "Pass None.")
        place: dict[str, Any] = {"device": device, "dtype": dtype}
        inner = expand * d_model
        d_ssm = inner if d_ssm is None else d_ssm
        if d_ssm % headdim or not 0 < A_init_range[0] <= A_init_range[1]:
            raise ValueError(f"headdim must divide {d_ssm}, and A_init_range must be positive and ascending")
        heads, mixed = d_ssm // headdim, d_ssm + 2 * ngroups * d_state
        self.d_model, self.d_state, self.d_conv, self.expand, self.d_inner = d_model, d_state, d_conv, expand, inner
        self.headdim, self.d_ssm, self.ngroups, self.nheads, self.layer_idx = headdim, d_ssm, ngroups, heads, layer_idx
        self.D_has_hdim, self.rmsnorm, self.norm_before_gate = D_has_hdim, rmsnorm, norm_before_gate
        self.dt_limit, self.chunk_size, self.use_mem_eff_path = dt_limit, chunk_size, use_mem_eff_path
        self.in_proj = nn.Linear(d_model, 2 * inner - d_ssm + mixed + heads, bias, **place)
        self.conv1d = nn.Conv1d(mixed, mixed, d_conv, padding=d_conv - 1, groups=mixed, bias=conv_bias, **place)
        if conv_init is not None:
            nn.init.uniform_(self.conv1d.weight, -conv_init, conv_init)
        self.act = nn.SiLU()
        steps = _step_bias(heads, dt_min, dt_max, dt_init_floor, place)
        rates = torch.empty(heads, dtype=torch.float32, device=device).uniform_(*A_init_range)
        skip = torch.ones(d_ssm if D_has_hdim else heads, device=device)
        self.dt_bias = _marked(nn.Parameter(steps), "_no_weight_decay")
        self.A_log = _marked(nn.Parameter(rates.log().to(dtype=dtype)), "_no_weight_decay")
        self.D = _marked(nn.Parameter(skip), "_no_weight_decay")
        if rmsnorm:
            self.norm = RMSNorm(d_ssm, 1e-5, d_ssm // ngroups, norm_before_gate, **place)
        self.out_proj = nn.Linear(inner, d_model, bias, **place)

    def forward(
        self,
        u: Tensor,
        seqlen: int | None = None,
        seq_idx: Tensor | None = None,
        cu_seqlens: Tensor | None = None,
        inference_params: Any = None,
    ) -> Tensor:
        rows = u if seqlen is None else u.unflatten(0, (-1, seqlen))
        states = self._cached_states(inference_params, len(rows) if cu_seqlens is None else len(cu_seqlens) - 1)
        if states is not None and inference_params.seqlen_offset > 0:
            return self.step(u, *states)[0]
        mlp, z, xBC, dt = self._project(rows)
        packed = states is not None and cu_seqlens is not None
        if states is not None and cu_seqlens is not None:
            states[0].copy_(causal_conv1d_varlen_states(xBC[0], cu_seqlens, self.d_conv))
        xBC = self._convolve(xBC, None if packed else states, seq_idx)
        x, B, C = split_heads(xBC, self.nheads, self.headdim, self.ngroups)
        operands = x, dt, self._rates(), B, C, self.chunk_size, self.D.view(self.nheads, -1).expand(-1, self.headdim)
        y, *last = mamba_chunk_scan_combined(
            *operands, None, self.dt_bias, None, seq_idx, cu_seqlens, True, self.dt_limit, True, packed
        )
        if states is not None:
            states[1].copy_(last[-1].detach())
        y = self._gate(y, z, mlp)
        # mamba_ssm's fused path reads this projection's weights, so its hooks and adapters take no part.
        fused = self.use_mem_eff_path and states is None
        out = F.linear(y, self.out_proj.weight, self.out_proj.bias) if fused else self.out_proj(y)
        return out if seqlen is None else out.flatten(0, 1)

    def step(self, hidden_states: Tensor, conv_state: Tensor, ssm_state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mlp, z, xBC, dt = self._project(_only_token(hidden_states))
        x, B, C = split_heads(self._convolve_one(xBC, conv_state), self.nheads, self.headdim, self.ngroups)
        A = self._rates()[:, None, None].expand(self._state_shape())
        D, bias = (each.view(self.nheads, -1).expand(-1, self.headdim) for each in (self.D, self.dt_bias))
        y = selective_state_update(ssm_state, x, dt[..., None].expand_as(x), A, B, C, D, None, bias, True)
        return self.out_proj(self._gate(y, z, mlp))[:, None], conv_state, ssm_state

    def _project(self, u: Tensor) -> tuple[Tensor, ...]:
        sizes = [2 * (self.d_inner - self.d_ssm), self.d_ssm, len(self.conv1d.weight), self.nheads]
        return self.in_proj(u).split(sizes, -1)

    def _gate(self, y: Tensor, z: Tensor, mlp: Tensor) -> Tensor:
        """The heads' gated output, after the channels that skip the scan."""
        y = self.norm(y.flatten(-2), z) if self.rmsnorm else y.flatten(-2) * F.silu(z)
        if not mlp.shape[-1]:
            return y
        gate, value = mlp.chunk(2, -1)
        return torch.cat([F.silu(gate) * value, y], -1)

    def _state_shape(self) -> tuple[int, ...]:
        return self.nheads, self.headdim, self.d_state
