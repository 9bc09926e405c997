"""What torchport assumes of a Mac from the wheels' code and public reports, and a probe that tests each."""

from __future__ import annotations

import functools
import multiprocessing
import os
import platform
import socket
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from torchport.backends.heap import heap_bytes
from torchport.compat.private_attributes import plain_mode_base
from torchport.compat.schemas import tensors_in
from torchport.core.releases import NEWEST_TESTED_TORCH, OLDEST_TORCH, Release, release_of
from torchport.verification.doctor import isolated


class Assumption(NamedTuple):
    claim: str
    observe: Callable[[], bool]
    # The releases of torch on which the claim is expected to hold. On the others it is expected not to.
    first: Release = OLDEST_TORCH
    last: Release = NEWEST_TESTED_TORCH
    varies: bool = False  # it holds on some Macs, so nothing is expected
    needs_device: bool = True

    def expected(self) -> bool | None:
        release = release_of(torch.__version__)
        return None if self.varies or release > NEWEST_TESTED_TORCH else self.first <= release <= self.last


def judge(assumption: Assumption) -> dict[str, Any]:
    expected, seen = assumption.expected(), assumption.observe()
    status = "noted" if expected is None else "confirmed" if seen == expected else "refuted"
    return {"status": status, "expected": expected, "seen": seen}


def _refused(text: str, program: Callable[[], object]) -> Callable[[], bool]:
    """`run` knows a refusal by its text, so another error does not confirm it."""

    def observe() -> bool:
        try:
            program()
        except Exception as error:
            return text in str(error)
        return False

    return observe


def _ones(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.ones(shape, dtype=dtype).to("mps")


def _complex_identity() -> torch.Tensor:
    return torch.eye(2, dtype=torch.complex64).to("mps")


def _download_writes_nothing(size: int) -> bool:
    host = torch.full((size,), -1.0, dtype=torch.float64)
    try:
        host.copy_(_ones(size))
    except (RuntimeError, TypeError):
        return False
    return host[0].item() == -1


def _download_returns_early() -> bool:
    matrix, host = _ones(1024, 1024), torch.zeros(1024, 1024)
    torch.mps.synchronize()
    host.copy_(matrix @ matrix @ matrix, non_blocking=True)
    is_early = host[-1, -1].item() == 0
    torch.mps.synchronize()
    return is_early and host[-1, -1].item() != 0


def _build_shader(buffers: int) -> None:
    parameters = ", ".join(f"device float* b{number}" for number in range(buffers))
    body = " ".join(f"b{number}[0] = 1;" for number in range(buffers))
    torch.mps.compile_shader(f"kernel void fill({parameters}) {{ {body} }}")


def _allocates(share: float) -> bool:
    """No page of the buffer is touched."""
    size = int(share * torch.mps.recommended_max_memory())
    try:
        return not _refused("Invalid buffer size", lambda: torch.empty(size, dtype=torch.uint8, device="mps"))()
    finally:
        torch.mps.empty_cache()


def _holds_scores(head_size: int) -> bool:
    """Whether an op that torch picks for the call returns them all. They take 18 MiB."""
    query, key = _ones(1, 1, 2048, head_size), _ones(1, 1, 2304, head_size)
    shapes: set[tuple[int, ...]] = set()

    class Watch(plain_mode_base()):  # type: ignore[misc]
        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            results = op(*args, **kwargs or {})
            shapes.update(each.shape[-2:] for each in tensors_in(results))
            return results

    with Watch():
        F.scaled_dot_product_attention(query, key, key)
    return (2048, 2304) in shapes


def _growth_with_shapes(rows: int) -> int:
    """Of the heap, which is what `run` watches. bmm is compiled for each shape in every release."""

    def multiply(length: int) -> None:
        data = _ones(1, rows, length)
        torch.bmm(data, data.mT).cpu()

    multiply(1)
    before = heap_bytes()
    for length in range(2, 400):
        multiply(length)
    return heap_bytes() - before


def _empty_cache_frees_graphs() -> bool:
    _growth_with_shapes(rows=2)  # other shapes than the probe before it has left behind
    before = heap_bytes()
    torch.mps.empty_cache()
    return before - heap_bytes() >= 4 << 20


def _host_name_fails() -> bool:
    try:
        socket.getaddrinfo(socket.gethostname(), None)
    except socket.gaierror:
        return True
    return False


ASSUMPTIONS = {
    "platform": Assumption(
        "the platform module says Darwin on arm",
        lambda: (platform.system(), platform.machine(), platform.processor()) == ("Darwin", "arm64", "arm"),
        needs_device=False,
    ),
    "spawn": Assumption(
        "workers are spawned, and os has no sched_getaffinity",
        lambda: multiprocessing.get_start_method() == "spawn" and not hasattr(os, "sched_getaffinity"),
        needs_device=False,
    ),
    "unreachable-metal": Assumption(
        "Metal cannot be reached", lambda: not torch.backends.mps.is_available(), varies=True, needs_device=False
    ),
    "unresolved-host-name": Assumption(
        "the host name does not resolve", _host_name_fails, varies=True, needs_device=False
    ),
    "fork-host": Assumption("a forked child can compute on the CPU", isolated.host_works_in_a_forked_child),
    "fork-device": Assumption("a forked child cannot use a started device", isolated.device_ends_a_forked_child),
    "threads": Assumption("two threads on the device end the process", isolated.threads_end_the_process),
    "float64-download": Assumption(
        "a small copy into a host double writes nothing",
        functools.partial(_download_writes_nothing, 4),
        (2, 14),
        (2, 14),
    ),
    "float64-download-large": Assumption(
        "a large copy into a host double writes nothing",
        functools.partial(_download_writes_nothing, 1 << 16),
        (2, 13),
        (2, 14),
    ),
    "non-blocking": Assumption("a non_blocking download returns before its data", _download_returns_early),
    "unaligned-download": Assumption(
        "a download to an odd byte offset asserts",
        _refused("Unaligned blit", lambda: torch.zeros(10, dtype=torch.bool)[5:].copy_(_ones(5, dtype=torch.bool))),
        last=(2, 15),
    ),
    "float8-cast": Assumption(
        "a float8_e4m3fn cast says `Undefined type`",
        _refused("Undefined type Float8_e4m3fn", lambda: _ones(2, dtype=torch.float8_e4m3fn).half()),
        (2, 13),
        (2, 14),
    ),
    "metal-compiler": Assumption(
        "a Metal kernel with 32 buffers does not build",
        _refused("'buffer' resource location", functools.partial(_build_shader, 32)),
    ),
    "buffer-limit": Assumption(
        "one buffer can hold 0.6 of the working set, and not 0.85", lambda: _allocates(0.6) and not _allocates(0.85)
    ),
    "attention-scores": Assumption(
        "attention with head size 8 holds every score", functools.partial(_holds_scores, 8), last=(2, 15)
    ),
    "attention-scores-64": Assumption(
        "attention with head size 64 holds every score", functools.partial(_holds_scores, 64), last=(2, 12)
    ),
    "shape-memory": Assumption("memory grows with each new shape", lambda: _growth_with_shapes(rows=1) >= 8 << 20),
    "shape-memory-freed": Assumption("empty_cache frees that memory", _empty_cache_frees_graphs, (2, 13)),
    "complex-inv": Assumption("complex inv is refused", _refused("", lambda: torch.linalg.inv(_complex_identity()))),
    "complex-lu-factor": Assumption(
        "complex lu_factor is refused", _refused("", lambda: torch.linalg.lu_factor(_complex_identity())), last=(2, 14)
    ),
    "complex-solve-triangular": Assumption(
        "complex solve_triangular is refused",
        _refused("", lambda: torch.linalg.solve_triangular(_complex_identity(), _complex_identity(), upper=True)),
        last=(2, 14),
    ),
    "complex-gather": Assumption(
        "complex gather is refused",
        _refused("", lambda: _complex_identity().gather(0, _ones(1, 2, dtype=torch.int64))),
        last=(2, 11),
    ),
    "grid-sample-3d": Assumption(
        "grid_sample in 3D refuses the nearest mode",
        _refused("", lambda: F.grid_sample(_ones(1, 1, 2, 2, 2), _ones(1, 1, 1, 1, 3), "nearest", align_corners=True)),
        last=(2, 12),
    ),
    "integer-histc": Assumption(
        "integer histc is refused", _refused("", lambda: _ones(2, dtype=torch.int32).histc(4, 0, 3)), last=(2, 12)
    ),
    "integer-bincount": Assumption(
        "bincount takes integer weights",
        lambda: _ones(2, dtype=torch.int64).bincount(_ones(2, dtype=torch.int32)).tolist() == [0, 2],
    ),
    "integer-linear": Assumption(
        "linear refuses integer weights",
        _refused("non-float weights", lambda: F.linear(_ones(1, 2), _ones(2, 2, dtype=torch.int8))),
    ),
}


def names_for(device: str) -> list[str]:
    """Those about the machine are also tested on a Mac whose device is not the one examined, or cannot be reached."""
    is_a_mac = torch.backends.mps.is_built()
    return [name for name, each in ASSUMPTIONS.items() if device == "mps" or (is_a_mac and not each.needs_device)]
