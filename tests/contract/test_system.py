"""What torchport assumes of macOS and Metal around the device."""

import multiprocessing
import os
import platform

import pytest
import torch
from torch.utils.data import DataLoader


def test_platform_names_a_mac():
    assert (platform.system(), platform.machine(), platform.processor()) == ("Darwin", "arm64", "arm")


def test_os_lacks_affinity():
    assert not hasattr(os, "sched_getaffinity")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_forked_after_the_device_has_started_can_feed_it():
    total = torch.ones(1, device="mps")
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    for batch in DataLoader(range(4), batch_size=2, collate_fn=lambda rows: torch.tensor(rows) * 2, **options):
        total += batch.to("mps").sum()
    assert total.item() == 13


def test_a_kernel_cannot_have_32_buffers():
    parameters = ", ".join(f"device float* b{index}" for index in range(32))
    body = "".join(f"b{index}[0] = 1;" for index in range(32))
    with pytest.raises(SyntaxError, match="no 'buffer' resource location available"):
        torch.mps.compile_shader(f"kernel void k({parameters}) {{ {body} }}")


def test_a_queue_cannot_tell_its_size():
    with pytest.raises(NotImplementedError):
        multiprocessing.get_context("spawn").Queue().qsize()
