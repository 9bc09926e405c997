import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode


class Record(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.append(op.overloadpacket.__name__)
        return op(*args, **kwargs or {})


def train_step(layer, data, device):
    layer, data = copy.deepcopy(layer).to(device), data.detach().to(device).requires_grad_()
    output = layer(data)
    outputs = [output[0], *output[1]] if isinstance(layer, nn.LSTM) else [output]
    sum(output.sin().sum() for output in outputs).backward()
    return [*outputs, data.grad, *(parameter.grad for parameter in layer.parameters())]


IS_EFFICIENT = torch.__version__ >= "2.16"
EFFICIENT = "_scaled_dot_product_efficient_attention"
TRAINING_ATTENTION = {EFFICIENT, f"{EFFICIENT}_backward"} if IS_EFFICIENT else {"bmm"}
LSTM_OPS = {"_lstm_mps", "lstm_mps_backward"}
LAYERS = {
    "linear": (lambda: nn.Linear(4, 3), (2, 5, 4), {"linear", "linear_backward"}),
    "conv1d": (lambda: nn.Conv1d(4, 6, 3, groups=2), (2, 4, 7), {"convolution", "convolution_backward"}),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2, padding=1), (1, 2, 3, 3, 3), {"convolution"}),
    "conv_transpose2d": (lambda: nn.ConvTranspose2d(2, 3, 3, 2, 1, 1), (2, 2, 4, 4), {"convolution"}),
    "max_pool2d": (lambda: nn.MaxPool2d(3, 2, 1), (2, 2, 6, 6), {"max_pool2d", "max_pool2d_backward"}),
    "lstm": (lambda: nn.LSTM(3, 4, bias=False), (5, 2, 3), LSTM_OPS),
    "deep lstm": (lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), (2, 5, 3), LSTM_OPS),
    "batch norm": (lambda: nn.BatchNorm2d(2), (3, 2, 4, 4), {"native_batch_norm"}),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 8, dropout=0), (3, 2, 8), {*TRAINING_ATTENTION, "linear"}),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_match_the_cpu_through_a_macs_own_ops(name):
    make, shape, ops = LAYERS[name]
    layer, data = make(), torch.randn(shape)
    with Record() as record:
        actual = train_step(layer, data, "mps")
    assert ops <= set(record.names)
    torch.testing.assert_close(actual, train_step(layer, data, "cpu"), check_device=False, atol=1e-4, rtol=1e-3)


def test_fused_kernels_run_when_no_gradient_is_needed():
    host = torch.randn(1, 2, 3, 8)
    data = host.to("mps")
    weight = data[0, 0, 0].clone()
    with Record() as record:
        actual = F.scaled_dot_product_attention(data, data, data, is_causal=True), F.rms_norm(data, [8], weight)
    assert record.names == [
        EFFICIENT if IS_EFFICIENT else "_scaled_dot_product_attention_math_for_mps",
        "_fused_rms_norm",
    ]
    expected = F.scaled_dot_product_attention(host, host, host, is_causal=True), F.rms_norm(host, [8], weight.cpu())
    torch.testing.assert_close(actual, expected, check_device=False, atol=1e-4, rtol=1e-4)


ATTENTION_CASES = {  # the shapes of the query, the key and value, and the mask
    "plain": ((2, 2, 3, 8), (2, 2, 5, 8), None, {"scale": 0.2}),
    "causal": ((2, 2, 3, 8), (2, 2, 5, 8), None, {"is_causal": True}),
    "learnt mask": ((2, 2, 3, 8), (2, 2, 5, 8), (3, 5), {}),
    "grouped heads": ((2, 4, 3, 8), (2, 2, 5, 8), None, {"enable_gqa": True}),
    "broadcast": ((2, 4, 3, 8), (1, 1, 5, 8), (2, 1, 1, 5), {}),
    "no batch": ((2, 3, 8), (2, 5, 8), None, {}),
    "no heads": ((3, 8), (5, 8), None, {}),
    "two batches": ((2, 3, 2, 3, 8), (2, 3, 2, 5, 8), None, {}),
}


@pytest.mark.parametrize("name", ATTENTION_CASES)
def test_attention_and_its_gradients_match_the_cpu(name):
    query, key, mask, options = ATTENTION_CASES[name]
    hosts = [torch.randn(shape) for shape in (query, key, key, mask) if shape]

    def results(device):
        operands = [host.to(device, copy=True).requires_grad_() for host in hosts]
        output = F.scaled_dot_product_attention(*operands, **options)
        return [output, *torch.autograd.grad(output.sin().sum(), operands)]

    torch.testing.assert_close(results("mps"), results("cpu"), check_device=False, atol=1e-4, rtol=1e-3)


@pytest.mark.skipif(not IS_EFFICIENT, reason="no choice of attention kernels before torch 2.16")
@pytest.mark.filterwarnings("ignore:MPS does not implement FLASH_ATTENTION")
@pytest.mark.parametrize("backend", [SDPBackend.MATH, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION])
def test_the_attention_backend_can_be_chosen(backend):
    data = torch.ones(1, 1, 2, 8, device="mps")
    with sdpa_kernel(backend), Record() as record:
        F.scaled_dot_product_attention(data, data, data)
    assert (EFFICIENT in record.names) == (backend != SDPBackend.MATH)


@pytest.mark.parametrize(
    "function",
    [
        lambda data: F.avg_pool3d(data, 2),
        lambda data: torch.cdist(data, data + 1, p=1),
        lambda data: torch.view_as_real(torch.polar(data.abs(), data)),
        torch.special.bessel_j0,
    ],
)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_half_precision_ops_that_the_cpu_lacks(function):
    host = torch.randn(1, 2, 4, 4)
    actual = function(host.to("mps", torch.float16))
    assert actual.dtype == torch.float16
    torch.testing.assert_close(actual.cpu().float(), function(host), atol=0.02, rtol=0.02)


def test_ldexp_with_an_integer_exponent():
    data, exponent = torch.ones(2, device="mps"), torch.tensor([1, 3], device="mps")
    assert data.ldexp(exponent).tolist() == data.ldexp_(exponent).tolist() == [2, 8]


def test_registrations():
    registered = set(torch._C._dispatch_get_registrations_for_dispatch_key("MPS"))
    assert {"aten::linear", "aten::_mps_convolution", "aten::_lstm_mps", "aten::add.out"} <= registered
    assert not {"aten::mode", "aten::ormqr", "aten::convolution", "aten::rms_norm", "aten::clone"} & registered
    assert torch._C._dispatch_has_computed_kernel_for_dispatch_key("aten::mode", "MPS")  # the fallback that raises


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_a_kernel_can_be_wrapped_and_restored():
    image, calls = torch.ones(1, 1, 2, 2, device="mps"), []
    original = torch.library.get_kernel("aten::_mps_convolution", "MPS")

    def counted(keys, *args):
        calls.append(args)
        return original.call_boxed(keys, *args)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_mps_convolution", counted, "MPS", with_keyset=True)
        assert torch.conv2d(image, image).item() == 4
    assert torch.conv2d(image, image).item() == 4 and len(calls) == 1


def test_channels_last_survives_convolution():
    image = torch.ones(2, 3, 5, 5, device="mps").contiguous(memory_format=torch.channels_last)
    layer = nn.Conv2d(3, 4, 2).to("mps", memory_format=torch.channels_last)
    assert layer(image).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}])
def test_adam(options):
    weights = [torch.ones(3, device=device, requires_grad=True) for device in ("mps", "cpu")]
    for weight in weights:
        optimizer = torch.optim.Adam([weight], lr=0.1, **options)
        for _ in range(3):
            weight.square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(*weights, check_device=False)


def attend(data):
    return F.scaled_dot_product_attention(data, data, F.linear(data, data[0, 0]))


@pytest.mark.filterwarnings("ignore")
def test_vmap():
    host = torch.randn(3, 2, 2, 4, 4)
    torch.testing.assert_close(torch.vmap(attend)(host.to("mps")).cpu(), torch.vmap(attend)(host), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(
            lambda function: torch.jit.script(function),
            marks=pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="torch 2.16 has no TorchScript"),
        ),
        lambda function: torch.compile(function, backend="eager"),
        lambda function: torch.compile(function, backend="aot_eager"),
        torch.compile,
    ],
    ids=["script", "eager", "aot_eager", "inductor"],
)
@pytest.mark.filterwarnings("ignore")
def test_transforms(transform):
    host = torch.randn(2, 2, 4, 4, requires_grad=True)
    data = host.detach().to("mps").requires_grad_()
    try:
        actual, expected = transform(attend)(data), attend(host)
        actual.sum().backward()
        expected.sum().backward()
    finally:
        torch.compiler.reset()
    torch.testing.assert_close([actual, data.grad], [expected, host.grad], check_device=False, atol=1e-3, rtol=1e-3)


def test_coalesced_sparse_indices_can_be_validated():
    """torch.load does this from torch 2.16 on."""
    indices, values = torch.tensor([[0, 1], [1, 0]], device="mps"), torch.ones(2, device="mps")
    torch._validate_sparse_coo_tensor_args(indices, values, [2, 2], True)
    with pytest.raises(RuntimeError, match="cannot set is_coalesced to true"):
        torch._validate_sparse_coo_tensor_args(indices.flip(1), values, [2, 2], True)
