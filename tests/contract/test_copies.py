"""The faults of copies between the device and the host that `run` avoids, and the routes that it takes instead."""

import contextlib

import pytest
import torch

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))


def ones(size, dtype=torch.float32):
    return torch.ones(size, dtype=dtype, device="mps")


def test_a_download_into_a_double_is_never_right():
    host = torch.zeros(1 << 16, dtype=torch.float64)
    refusal = pytest.raises((TypeError, RuntimeError), match="float64|Undefined type Double")
    with contextlib.nullcontext() if RELEASE in ((2, 13), (2, 14)) else refusal:
        host.copy_(ones(1 << 16))
    assert not host.any()
    assert host.copy_(ones(1 << 16).cpu()).all()


def test_a_download_to_an_odd_address_is_refused_until_2_16():
    host = torch.zeros(10, dtype=torch.bool)
    with pytest.raises(RuntimeError, match="Unaligned blit") if RELEASE < (2, 16) else contextlib.nullcontext():
        host[5:].copy_(ones(5, torch.bool))
    assert host.sum() == (0 if RELEASE < (2, 16) else 5)


def test_a_download_from_an_odd_address_is_right():
    flags = (torch.arange(10) % 3 == 0).to("mps")
    assert flags[5:].cpu().tolist() == [False, True, False, False, True]


def test_a_non_blocking_download_has_arrived_after_synchronize():
    host = torch.zeros(4).copy_(ones(4) * 3, non_blocking=True)
    torch.mps.synchronize()
    assert host.tolist() == [3] * 4
