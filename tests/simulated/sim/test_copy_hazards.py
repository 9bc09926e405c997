"""What the simulator does to copies between the device and the host, with each hazard on and off."""

import pytest
import torch

F64, FLOAT8 = torch.float64, torch.float8_e4m3fn
mac = pytest.mark.sim_mps


def ones(size, dtype=torch.float32):
    return torch.ones(size, dtype=dtype, device="mps")


def downloaded(source, dtype=F64):
    return torch.full(source.shape, 2).to(dtype).copy_(source)


@mac(torch="2.14")
@pytest.mark.parametrize("dtype", [F64, torch.complex128, FLOAT8])
def test_a_download_that_casts_to_what_metal_lacks_writes_nothing(dtype):
    assert downloaded(ones(3), dtype).tolist() == [2, 2, 2]


@mac(torch="2.13")
def test_on_2_13_that_depends_on_where_the_target_is():
    assert downloaded(ones(20_000)).unique().tolist() == [2]
    with pytest.raises(TypeError, match="doesn't support float64"):
        downloaded(ones(20_001)[1:])
    assert downloaded(ones(2, torch.int64)).view(torch.int64).tolist() == [1, 1]


@mac(torch="2.14", no_hazards=["float64-download"])
def test_without_the_hazard_it_is_refused():
    with pytest.raises(TypeError, match="doesn't support float64"):
        downloaded(ones(3))


@pytest.mark.parametrize(
    "wait",
    [
        lambda: torch.mps.synchronize(),
        lambda: torch.accelerator.synchronize(),
        lambda: ones(1).item(),
        lambda: ones(1).cpu(),
        lambda: ones(1).nonzero(),
        lambda: [event := torch.mps.Event(), event.record(), event.synchronize()],
    ],
)
def test_a_download_arrives_when_the_host_waits_and_has_the_values_of_its_time(wait):
    source, host = ones(2), torch.zeros(2)
    assert host.copy_(source, non_blocking=True) is host
    source.add_(1)
    assert host.tolist() == [0, 0]
    wait()
    assert host.tolist() == [1, 1]


def test_an_upload_reads_its_source_late():
    buffer = torch.zeros(2)
    uploads = [buffer.fill_(value).to("mps", non_blocking=True) for value in (1, 2)]
    assert torch.stack(uploads).tolist() == [[2, 2], [2, 2]]


def test_an_upload_that_casts_has_a_source_of_its_own():
    buffer = torch.ones(2)
    uploaded = buffer.to("mps", torch.float16, non_blocking=True)
    buffer.zero_()
    assert uploaded.tolist() == [1, 1]


def test_late_copies_keep_their_order():
    there_and_back = (ones(2) * 3).to("cpu", non_blocking=True).to("mps", non_blocking=True)
    assert there_and_back.tolist() == [3, 3]


def test_a_late_copy_checks_its_shapes_at_once():
    with pytest.raises(RuntimeError, match="must match"):
        torch.zeros(2).copy_(ones(3), non_blocking=True)


@mac(no_hazards=["non-blocking"])
def test_without_the_hazard_copies_are_prompt():
    assert torch.zeros(2).copy_(ones(2), non_blocking=True).tolist() == [1, 1]


@mac(torch="2.15")
@pytest.mark.parametrize("dtype, offset", [(torch.bool, 5), (torch.uint8, 2), (torch.float16, 1)])
def test_a_download_must_be_aligned(dtype, offset):
    host = torch.zeros(16, dtype=dtype)
    with pytest.raises(RuntimeError, match="Unaligned blit request"):
        host[offset : offset + 2] = ones(2, dtype)
    host[4:6] = ones(2, dtype)
    host[9:13:2] = ones(2, dtype)  # by way of a temporary tensor
    assert host.nonzero().flatten().tolist() == [4, 5, 9, 11]


@pytest.mark.parametrize(
    "_", [pytest.param(0, marks=mac(torch="2.16")), pytest.param(1, marks=mac(no_hazards=["unaligned-download"]))]
)
def test_unless_the_limit_is_lifted(_):
    assert torch.zeros(3, dtype=torch.bool)[1:].copy_(ones(2, torch.bool)).tolist() == [True, True]


@pytest.mark.parametrize(
    "error, text",
    [
        pytest.param(RuntimeError, "^Undefined type Float8_e4m3fn", marks=mac(torch="2.13")),
        pytest.param(TypeError, "convert Float8_e4m3fn", marks=mac(torch="2.11")),
        pytest.param(TypeError, "convert Float8_e4m3fn", marks=mac(torch="2.13", no_hazards=["float8-cast"])),
    ],
)
def test_the_words_for_a_float8_cast(error, text):
    with pytest.raises(error, match=text):
        torch.ones(2).to(FLOAT8).to("mps").half()
