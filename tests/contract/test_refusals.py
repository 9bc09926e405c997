import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel


def ones(*shape, **options):
    return torch.ones(*shape, device="mps", **options)


def attend(query, key, mask=None):
    return F.scaled_dot_product_attention(query, key, key, mask)


FLOAT64 = TypeError, "Cannot convert a MPS Tensor to float64 dtype"
FLOAT8 = (
    (RuntimeError, "Undefined type Float8_e4m3fn") if torch.__version__ >= "2.13" else (TypeError, "convert Float8")
)
NO_CUDA = AssertionError, "Torch not compiled with CUDA enabled"
MIXED_CONV = "but got weight is on cpu" if torch.__version__ >= "2.16" else r"Input type \(MPSFloatType\)"
REFUSALS = {
    "float64 factory": (lambda: ones(1, dtype=torch.float64), *FLOAT64),
    "float64 cast": (lambda: ones(1).double(), *FLOAT64),
    "float64 upload": (lambda: torch.ones(1).double().to("mps"), *FLOAT64),
    "float64 result": (lambda: ones(2).sum(dtype=torch.float64), *FLOAT64),
    "complex128": (lambda: ones(1, dtype=torch.complex128), TypeError, "float64|ComplexDouble"),
    "float8": (lambda: torch.ones(1).to(torch.float8_e4m3fn).to("mps").float(), *FLOAT8),
    "17 dimensions": (lambda: ones([1] * 17), RuntimeError, "dimensions <= 16, but got 17"),
    "missing op": (lambda: ones(2).mode(), NotImplementedError, "'aten::mode' is not currently implemented"),
    "missing structured op": (lambda: torch.special.ndtri(ones(2)), NotImplementedError, "'aten::special_ndtri.out'"),
    "missing overload": (lambda: torch.max(ones(2), out=ones([])), NotImplementedError, "'aten::max.unary_out'"),
    "heaviside": (lambda: ones(2).heaviside(ones(2)), NotImplementedError, "'aten::heaviside.out'"),
    "logit_": (lambda: ones(2).logit_(), NotImplementedError, "'aten::logit_'"),
    "sparse csr": (lambda: ones(2, 2).to_sparse_csr(), NotImplementedError, "'aten::_to_sparse_csr'"),
    "pooling down": (lambda: F.adaptive_avg_pool2d(ones(1, 5, 5), 2), RuntimeError, "input sizes must be divisible"),
    "pooling up": (lambda: F.adaptive_avg_pool2d(ones(1, 2, 2), 5), RuntimeError, "output sizes must be divisible"),
    "pooling both ways": (lambda: F.adaptive_avg_pool2d(ones(1, 4, 2), (2, 4)), RuntimeError, "must both be greater"),
    "lstm projection": (lambda: torch.nn.LSTM(2, 3, proj_size=1).to("mps")(ones(1, 2)), RuntimeError, "projections"),
    "integer linear": (lambda: F.linear(ones(2).long(), ones(2, 2).long()), RuntimeError, "non-float inputs"),
    "half conv_transpose3d": (lambda: F.conv_transpose3d(*[ones([1] * 5).half()] * 2), RuntimeError, "BF16 or FP16"),
    "mixed add": (lambda: ones(2) + torch.ones(2), RuntimeError, "at least two devices, mps:0 and cpu!"),
    "mixed mm": (lambda: ones(2, 2) @ torch.ones(2, 2), RuntimeError, "'mat2' is on CPU, but expected it to be on GPU"),
    "mixed linear": (lambda: F.linear(torch.ones(2), ones(2, 2)), RuntimeError, "input is on cpu but expected on mps"),
    "mixed dot": (lambda: ones(2).dot(torch.ones(2)), RuntimeError, "Found: mps:0, cpu"),
    "mixed embedding": (lambda: F.embedding(torch.tensor([0]), ones(2, 2)), RuntimeError, "Placeholder storage"),
    "mixed conv": (lambda: F.conv1d(ones(1, 1, 2), torch.ones(1, 1, 1)), RuntimeError, MIXED_CONV),
    "mixed index": (lambda: torch.ones(2)[ones(1).long()], RuntimeError, "indices should be either on cpu"),
    "mixed attention": (lambda: attend(ones(2, 2), torch.ones(2, 2)), RuntimeError, "to have the same device type"),
    "attention dtypes": (lambda: attend(ones(2, 2).half(), ones(2, 2)), RuntimeError, "to have the same dtype"),
    "attention mask": (lambda: attend(ones(2, 2), ones(2, 2), ones(2, 2).int()), RuntimeError, "attn_mask dtype"),
    "rms_norm shape": (lambda: F.rms_norm(ones(2, 3), [2]), RuntimeError, "normalized_shape"),
    "cpu generator": (lambda: ones(1).normal_(generator=torch.Generator()), RuntimeError, "'mps' device type"),
    "numpy": (lambda: ones(1).numpy(), TypeError, "can't convert mps:0 device type tensor to numpy"),
    "type name": (lambda: torch.ones(1).type(ones(1).type()), ValueError, "invalid type: 'torch.mps.FloatTensor'"),
    "huge buffer": (lambda: torch.empty(1 << 40, device="mps"), RuntimeError, "Invalid buffer size"),
    "cuda": (lambda: torch.ones(1).cuda(), *NO_CUDA),
    "cuda synchronize": (lambda: torch.cuda.synchronize(), *NO_CUDA),
    "cuda set_device": (lambda: torch.cuda.set_device(0), AttributeError, "_cuda_setDevice"),
    "cuda event": (lambda: torch.cuda.Event(), RuntimeError, "dummy base class Event"),
}
LIFTED_IN = {
    "float8": "2.15",
    "heaviside": "2.15",
    "logit_": "2.16",
    "pooling down": "2.16",
    "pooling up": "2.16",
    "pooling both ways": "2.16",
}


@pytest.mark.parametrize("name", REFUSALS)
def test_refused_until_lifted(name):
    action, exception, text = REFUSALS[name]
    if name in LIFTED_IN and torch.__version__ >= LIFTED_IN[name]:
        assert action().is_mps
        return
    with pytest.raises(exception, match=text) as caught:
        action()
    assert caught.type is exception


def test_things_that_look_refusable_but_work():
    assert (ones(2) * torch.tensor(0.5, dtype=torch.float64)).tolist() == [0.5, 0.5]
    assert ones(3)[torch.tensor([0, 2])].tolist() == [1, 1]
    assert ones(2).copy_(torch.full((2,), 3, dtype=torch.float64)).tolist() == [3, 3]
    assert torch.ones(1).double().to("mps", torch.float32).tolist() == [1]
    assert ones(1).logit().isinf().item() and ones(2).max().item() == 1
    assert F.adaptive_avg_pool2d(ones(1, 6, 4), (3, 2)).shape == (1, 3, 2)
    assert not torch.cuda.is_available() and torch.cuda.device_count() == 0 and torch.version.cuda is None


@pytest.mark.skipif(torch.__version__ < "2.13" or torch.__version__ >= "2.16", reason="refused in torch 2.13 to 2.15")
def test_attention_dropout_needs_gradients():
    with pytest.raises(NotImplementedError, match="does not support dropout"):
        F.scaled_dot_product_attention(*[ones(1, 1, 2, 8)] * 3, dropout_p=0.1)
    assert F.scaled_dot_product_attention(*[ones(1, 1, 2, 8, requires_grad=True)] * 3, dropout_p=0.1).is_mps


@pytest.mark.skipif(torch.__version__ < "2.16", reason="no choice of attention kernels before torch 2.16")
def test_attention_dropout_needs_the_math_backend():
    operands = [ones(1, 1, 2, 8)] * 3
    assert F.scaled_dot_product_attention(*operands, dropout_p=1).count_nonzero().item() == 0
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION), pytest.raises(RuntimeError, match="not support dropout. No avail"):
        F.scaled_dot_product_attention(*operands, dropout_p=0.1)


@pytest.mark.skipif(torch.__version__ < "2.15", reason="another error, or none, before torch 2.15")
@pytest.mark.parametrize("dtype, name", [(torch.float64, "Double"), (torch.complex128, "ComplexDouble")])
def test_a_download_cannot_widen(dtype, name):
    with pytest.raises(RuntimeError, match=f"Undefined type {name}"):
        ones(1).to("cpu", dtype)


@pytest.mark.skipif(not torch.distributed.is_available(), reason="built without torch.distributed")
def test_collectives_work_on_the_cpu_only():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        tensor = torch.ones(2)
        torch.distributed.all_reduce(tensor)
        assert tensor.tolist() == [1, 1]
        with pytest.raises(NotImplementedError, match="operator 'c10d::allreduce_' is not currently implemented"):
            torch.distributed.all_reduce(ones(2))
    finally:
        torch.distributed.destroy_process_group()


FALLBACK = """
import os, warnings
import torch
os.environ["PYTORCH_ENABLE_MPS_FALLBACK"] = "1"  # too late to matter
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    data = torch.tensor([1.0, 2, 2], device="mps")
    print(data.mode().values, torch.special.ndtri(data[:1] / 2))
print(*(warning.message for warning in caught))
"""


def test_the_fallback_variable_is_read_as_torch_loads():

    def run(value):
        environment = {**os.environ, "PYTORCH_ENABLE_MPS_FALLBACK": value}
        return subprocess.run([sys.executable, "-c", FALLBACK], env=environment, capture_output=True, text=True)

    assert "NotImplementedError: The operator 'aten::mode'" in run("0").stderr
    output = run("1").stdout
    assert output.startswith("tensor(2., device='mps:0') tensor([0.], device='mps:0')")
    assert output.count("will fall back to run on the CPU") == 1
