"""Packed 4-bit weights from elsewhere are read in the order that they were packed in, or the doubt is said."""

import io

import pytest
import torch
from torch.testing import assert_close

import torchport

aten = torch.ops.aten
DOUBT = "do not show whose order they were packed in"


def quantised(group=128, symmetric=False, rows=32, columns=512):
    """The bytes to pack, the scales and zeros, and the weights that they stand for."""
    weights = torch.randn(rows, columns // group, group, generator=torch.Generator().manual_seed(0))
    low, high = weights.amin(2, keepdim=True), weights.amax(2, keepdim=True)
    scales = (weights.abs().amax(2, keepdim=True) / 7 if symmetric else (high - low) / 15).half().float()
    zeros = (0 * low if symmetric else low + 8 * scales).half().float()
    levels = ((weights - zeros) / scales + 8).round().clamp(0, 15)
    pairs = levels.flatten(1).to(torch.uint8)
    both = torch.cat([scales, zeros], 2).transpose(0, 1).contiguous().half()
    return pairs[:, ::2] << 4 | pairs[:, 1::2], both, ((levels - 8) * scales + zeros).flatten(1)


def cuda_program(device="mps"):
    return torchport.enable(device, written_for="cuda", quiet=True)


def packed_by(kernel, pairs, tiles=8):
    if kernel == "mps":
        return aten._convert_weight_to_int4pack(pairs.to("mps"), tiles).cpu()
    with cuda_program():
        return aten._convert_weight_to_int4pack(pairs.cuda(), tiles).cpu()


def assert_reads(packed, scales, weights):
    x = torch.randn(3, weights.shape[1], generator=torch.Generator().manual_seed(1)).half()
    got = aten._weight_int4pack_mm(x.cuda(), packed.cuda(), weights.shape[1] // len(scales), scales.cuda())
    assert_close(got.cpu().float(), x.float() @ weights.T, atol=0.1, rtol=1e-2)


@pytest.mark.parametrize("tiles", [2, 4, 8])
@pytest.mark.parametrize("group", [32, 64, 128, 256])
def test_the_zero_points_show_the_order_also_after_weights_are_overwritten(tiles, group, capsys):
    pairs, scales, weights = quantised(group)
    checkpoints = [packed_by(kernel, pairs, tiles) for kernel in ("mps", "NVIDIA")]
    with cuda_program():
        buffer = torch.empty_like(checkpoints[0], device="cuda")
        for packed in checkpoints:
            assert_reads(buffer.copy_(packed), scales, weights)
    assert DOUBT not in capsys.readouterr().err


def test_the_cpu_reads_nvidias_order_and_refuses_that_of_mps():
    pairs, scales, weights = quantised()
    from_mac, from_nvidia = packed_by("mps", pairs), packed_by("NVIDIA", pairs)
    with cuda_program("cpu"):
        assert_reads(from_nvidia, scales, weights)
        with pytest.raises(NotImplementedError, match="packed by mps's kernel"):
            assert_reads(from_mac, scales, weights)


@pytest.mark.parametrize("options", [{"symmetric": True}, {"rows": 8}, {"rows": 128, "columns": 128}], ids=str)
def test_a_doubt_is_said_once_and_not_for_weights_packed_in_this_run(options, capsys):
    pairs, scales, weights = quantised(**options)
    packed = packed_by("NVIDIA", pairs)
    with cuda_program():
        assert_reads(aten._convert_weight_to_int4pack(pairs.cuda(), 8).cpu(), scales, weights)
    assert DOUBT not in capsys.readouterr().err
    with cuda_program():
        assert_reads(packed, scales, weights)
        assert_reads(packed, scales, weights)
    assert capsys.readouterr().err.count(f"{DOUBT}, and are read in NVIDIA's") == 1


def test_in_doubt_a_checkpoint_saved_from_mps_is_taken_to_have_its_order(capsys):
    pairs, scales, weights = quantised(symmetric=True)
    torch.save(packed_by("mps", pairs).to("mps"), file := io.BytesIO())
    with cuda_program():
        assert_reads(torch.load(io.BytesIO(file.getvalue()), map_location="cpu"), scales, weights)
    assert f"{DOUBT}, and are read in mps's" in capsys.readouterr().err
