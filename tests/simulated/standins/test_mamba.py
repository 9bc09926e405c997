"""Mamba's layers on the device, and a package with Mamba's own Python code but none of its kernels."""

import contextlib
import copy
import functools
import importlib
import sys
import textwrap

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import torchport
from torchport.standins.mamba import edits
from torchport.standins.mamba.block import Block
from torchport.standins.mamba.mixers import InferenceParams, Mamba, Mamba2
from torchport.standins.mamba.norms import RMSNorm

LAYERS = {
    "mamba": functools.partial(Mamba, d_state=4, layer_idx=0),
    "mamba2": functools.partial(Mamba2, d_state=4, headdim=2, d_ssm=8, ngroups=2, chunk_size=4, layer_idx=0),
    "without_norm": functools.partial(Mamba2, d_state=4, headdim=4, rmsnorm=False, D_has_hdim=True, layer_idx=0),
}
each_layer = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)


@each_layer
@pytest.mark.parametrize("prompt", [2, 6])
def test_decoding_token_by_token_gives_the_scan_of_the_whole(target, make, prompt):
    torch.manual_seed(0)
    layer, x, cache = make(8).cuda(), torch.randn(2, 9, 8, device="cuda"), InferenceParams(9, 2)
    outs = [layer(x[:, :prompt], inference_params=cache)]
    for cache.seqlen_offset in range(prompt, 9):
        outs.append(layer(x[:, cache.seqlen_offset, None], inference_params=cache))
    assert_close(torch.cat(outs, 1), layer(x))


@each_layer
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_gradients_in_each_precision_are_those_of_float64(on_mps, make, dtype):
    torch.manual_seed(0)
    exact, x = make(8).double(), torch.randn(2, 9, 8)
    layer = copy.deepcopy(exact).float().cuda()
    with torch.autocast("cuda", dtype) if dtype != torch.float32 else contextlib.nullcontext():
        out = layer(x.cuda())
    out.float().square().sum().backward()
    exact(x.double()).square().sum().backward()
    assert out.dtype == dtype
    got, want = (torch.cat([each.grad.cpu().flatten() for each in model.parameters()]) for model in (layer, exact))
    assert (got - want).norm() < 8 * torch.finfo(dtype).eps * want.norm()


def test_packed_sequences_get_their_own_outputs_and_states(target):
    layer, x = LAYERS["mamba2"](8).cuda(), torch.randn(1, 7, 8, device="cuda")
    packed, *alone = (InferenceParams(7, 2) for _ in range(3))
    seq_idx, cu_seqlens = torch.tensor([[0, 0, 1, 1, 1, 1, 1]]).cuda(), torch.tensor([0, 2, 7]).cuda()
    outs = [layer(part, inference_params=cache) for part, cache in zip(x.split([2, 5], 1), alone, strict=True)]
    assert_close(layer(x, None, seq_idx, cu_seqlens, packed), torch.cat(outs, 1))
    states = zip(*(each.key_value_memory_dict[0] for each in alone), strict=True)
    assert_close(packed.key_value_memory_dict[0], tuple(map(torch.cat, states)))


@pytest.mark.parametrize("fused", [False, True])
def test_a_block_adds_normalizes_and_mixes(target, fused):
    block = Block(8, LAYERS["mamba"], lambda width: nn.Linear(width, width), RMSNorm, fused).cuda()
    x, residual = torch.randn(2, 2, 5, 8, device="cuda")
    total = x + residual + block.mixer(F.rms_norm(x + residual, [8], eps=1e-5))
    assert_close(block(x, residual), (block.mlp(F.rms_norm(total, [8], eps=1e-5)), total))


@pytest.fixture
def clone(tmp_path, monkeypatch):
    files = {
        "__init__": "",
        "models/mixer_seq_simple": "RMSNorm = None",
        "ops/selective_scan_interface": """
            from mamba_ssm.ops.triton.layernorm import _layer_norm_fwd

            selective_scan_cuda, causal_conv1d_fn = None, "their own"

            def rms_norm_forward(x, weight):
                return 10 * _layer_norm_fwd(x, weight, None, 3.0, None, residual_dtype=None, is_rms_norm=True)[0]
            """,
        "ops/triton/softplus": "softplus = None\r\n",
        "ops/triton/layernorm": """
            import triton
            from mamba_ssm.ops.triton.softplus import softplus

            def _layer_norm_fwd(*args, **kwargs):
                raise RuntimeError("launched")

            @triton.autotune(configs=[triton.Config({"BLOCK": 8}, num_warps=warps) for warps in (2, 64)], key=[])
            @triton.jit
            def kernel(BLOCK):
                pass

            pruned = [each.kwargs for each in kernel.configs if each.num_warps <= 32]

            def rms_norm_fn(x, weight, bias, residual=None, prenorm=False, residual_in_fp32=False, eps=3.0):
                raise RuntimeError("launched")

            def layer_norm_fn(x, weight, bias, added_by_a_fork=None):
                raise RuntimeError("launched")
            """,
    }
    for name, text in files.items():
        (path := tmp_path / "mamba_ssm" / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
    monkeypatch.setattr(
        edits, "PUBLISHED", {edits._git_id(textwrap.dedent(text).replace("\r", "").encode()) for text in files.values()}
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda name: importlib.import_module(f"mamba_ssm.ops.{name}")
    for name in [name for name in sys.modules if name.startswith("mamba_ssm")]:
        del sys.modules[name]


def test_a_clone_gets_its_extension_and_torch_in_place_of_triton(target, clone):
    interface, norms, ones = clone("selective_scan_interface"), clone("triton.layernorm"), torch.ones(1, 1, 3).cuda()
    out, _ = interface.selective_scan_cuda.fwd(ones, ones, ones[0, :, :1] * 0, ones, ones, None, None, None, False)
    assert out.tolist() == [[[1, 2, 3]]] and interface.causal_conv1d_fn == "their own"
    assert importlib.import_module("mamba_ssm.models.mixer_seq_simple").RMSNorm is RMSNorm
    assert norms.pruned == [{"BLOCK": 8}]
    assert_close(norms.rms_norm_fn(ones, ones[0, 0], None, None, True), (ones / 2, ones))  # its order and its default
    with pytest.raises(RuntimeError, match="launched"):
        norms.layer_norm_fn(ones, ones[0, 0], None)
    assert_close(interface.rms_norm_forward(ones, ones[0, 0]), 5 * ones)


@pytest.mark.parametrize("edited", [[], ["softplus.py"], ["layernorm.py", "softplus.py"]])
def test_triton_code_that_was_edited_is_not_replaced(on_mps, clone, tmp_path, monkeypatch, edited):
    paths = (tmp_path / "mamba_ssm/ops/triton").glob("*.py")
    published = {edits._git_id(path.read_text().encode()) for path in paths if path.name not in edited}
    monkeypatch.setattr(edits, "PUBLISHED", published)
    norms, ones = clone("triton.layernorm"), torch.ones(1, 3).cuda()
    with pytest.raises(RuntimeError, match="launched") if edited else contextlib.nullcontext():
        assert_close(norms.rms_norm_fn(ones, ones[0], None), ones / 2)


def test_providing_triton_runs_a_clones_own_kernels(clone):
    with torchport.enable("mps", written_for="cuda", quiet=True, provide=["triton"]):
        ones = torch.ones(1, 3).cuda()
        with pytest.raises(RuntimeError, match="launched"):
            clone("triton.layernorm").rms_norm_fn(ones, ones[0], None)
